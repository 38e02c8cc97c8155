"""The one training loop."""

import logging
import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from engine.io import Count, showing
from training.learning.objectives import Objective
from training.learning.resuming import State
from training.model import Student, by_size, half_type, last_layer
from training.settings import ScheduleOptions

log = logging.getLogger(__name__)

SAVE_SECONDS = 120
POOL_STEPS = 4  # rows are sorted by length within this many steps' worth, which saves most of the padding
FEW_ROWS = 256
MAX_EPOCHS = 20
# At the encoder's rate, a new multi-label head would end before any rare label's score had reached 0.5.
MULTI_LABEL_HEAD_RATE, MAX_HEAD_RATE = 100, 1e-2


@dataclass(frozen=True)
class Defaults:
    """A method's defaults."""

    epochs: int
    min_steps: int
    learning_rate: float  # at a width of 768; a narrower model takes a higher one


RECIPES = {
    "nli": Defaults(3, 40, 3e-5),
    "head": Defaults(5, 100, 5e-5),
    "mixtext": Defaults(5, 150, 5e-5),  # for each round of guesses
    "pairs": Defaults(2, 40, 2e-5),
    "adapt": Defaults(1, 100, 5e-5),
    "distill": Defaults(5, 100, 5e-5),
}


@dataclass(frozen=True)
class Schedule:
    epochs: int
    batch_size: int
    learning_rate: float
    seed: int

    @classmethod
    def of(cls, method: str, options: ScheduleOptions, student: Student, rows: int, seed: int) -> "Schedule":
        recipe, size = RECIPES[method], options.batch_size or (8 if rows < FEW_ROWS else 16)
        epochs = options.epochs or min(
            max(recipe.epochs, math.ceil(recipe.min_steps / math.ceil(rows / size))), MAX_EPOCHS
        )
        rate = options.learning_rate or recipe.learning_rate * 768 / max(student.manifest.width, 192)
        return cls(epochs, size, rate, seed)

    def steps(self, sizes: np.ndarray, epoch: int) -> list[np.ndarray]:
        random, count = np.random.default_rng([self.seed, epoch]), math.ceil(len(sizes) / self.batch_size)
        order = random.permutation(len(sizes))
        pool = np.arange(len(sizes)) // (POOL_STEPS * self.batch_size)
        steps = np.array_split(
            order[np.lexsort((sizes[order], pool))], range(self.batch_size, len(sizes), self.batch_size)
        )
        return [steps[index] for index in random.permutation(count)]

    def rate(self, step: int, steps: int) -> float:
        """Up for a tenth of the steps, then down to nothing."""
        return self.learning_rate * min((step + 1) / math.ceil(steps / 10), (steps - step) / (0.9 * steps), 1)


def fit(
    student: Student,
    objective: Objective,
    schedule: Schedule,
    *,
    validate: Callable[[], float] | None = None,
    validation_rows: int = 0,
    saved: Path | None = None,
    module: Any = None,
    keep: bool = False,
) -> list[dict[str, float]]:
    """Trains `module`, by default the student's network, and leaves it at the epoch that validated best.

    Returns each epoch's loss and validation score. Progress is kept in the file `saved`, and with `keep` so is
    the end. Every random choice follows from the seed and the step, so a resumed run ends as an unbroken one would.
    """
    module, sizes, kind = module or student.network, objective.sizes, student.device.kind
    weights = {name: parameter for name, parameter in module.named_parameters() if parameter.requires_grad}
    head = (
        {*last_layer(module).parameters()} if student.manifest.head == "multi" and module is student.network else set()
    )
    groups = [[weight for weight in weights.values() if (weight in head) == is_head] for is_head in (False, True)]
    optimizer = torch.optim.AdamW([{"params": group} for group in groups], weight_decay=0.01, fused=True)
    half = half_type(kind)
    scaler = torch.amp.GradScaler("cuda", enabled=half == torch.float16)
    state = State(weights, optimizer, scaler, saved)
    each = math.ceil(len(sizes) / schedule.batch_size)
    total, saved_at = schedule.epochs * each, time.monotonic()
    if state.step:
        log.info(f"Resuming at step {state.step:,} of {total:,}.")

    def advance(rows: np.ndarray) -> float:
        random, total_loss = np.random.default_rng([schedule.seed, state.step, 1]), 0.0
        torch.manual_seed(int(random.integers(2**62)))
        for some in by_size(sizes[rows], student.budget):
            module.train()
            with torch.autocast(kind, half) if half else nullcontext():
                loss = objective.loss(rows[some], random, state.step / total)
            scaler.scale(loss / min(schedule.batch_size, len(sizes))).backward()
            total_loss += loss.item()
        if not math.isfinite(total_loss):
            raise FloatingPointError("Training diverged. Try a lower --learning-rate.")
        for group, factor in zip(optimizer.param_groups, (1, MULTI_LABEL_HEAD_RATE), strict=True):
            group["lr"] = min(factor * (rate := schedule.rate(state.step, total)), max(rate, MAX_HEAD_RATE))
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(weights.values(), 1.0)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        return total_loss

    with showing(done := Count(state.step, state.step), total, "steps"):
        for epoch in range(len(state.history), schedule.epochs):
            for rows in schedule.steps(sizes, epoch)[state.step - epoch * each :]:
                state.loss += advance(rows) / len(sizes)
                done.done = state.step = state.step + 1
                if time.monotonic() - saved_at > SAVE_SECONDS:
                    state.save()
                    saved_at = time.monotonic()
            module.eval()
            state.end_epoch(validate() if validate and validation_rows else None, validation_rows)
            figures = ", ".join(f"{name} {value:.3f}" for name, value in state.history[-1].items())
            log.info("Epoch %d of %d: %s", epoch + 1, schedule.epochs, figures)
    module.eval()
    state.restore_best()
    if keep:
        state.save()
    return state.history
