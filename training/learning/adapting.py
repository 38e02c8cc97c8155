"""`--adapt`: masked-language-model training on the corpus, before the labels."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor
from torch.nn import functional
from transformers import AutoModelForMaskedLM

from engine.text import Premise, Premises
from export.errors import UsageError
from export.pretrained import load_model, load_tokenizer
from training.learning.loop import Schedule, fit
from training.model import Student
from training.settings import ScheduleOptions

log = logging.getLogger(__name__)

MASKED_SHARE = 0.15


def adapt(student: Student, premises: Sequence[Premise], seed: int, saved: Path | None) -> list[dict[str, float]]:
    model, missing = load_model(AutoModelForMaskedLM, student.start)
    mask = load_tokenizer(student.start).mask_token_id
    if missing or mask is None:
        raise UsageError(
            f"{student.start.source} has no masked-language-model head, which --adapt needs. Start from a "
            "pretrained encoder, such as distilbert/distilbert-base-multilingual-cased, with --method head."
        )
    model.get_output_embeddings().weight.requires_grad_(False)  # it is the frozen word table
    setattr(model, model.base_model_prefix, student.network.model.base_model)  # so that it is the student who learns
    objective = Unmasking(student, model.to(student.device.name), Premises(premises), mask)
    log.info(f"Adapting to {len(premises):,} unlabelled texts.")
    schedule = Schedule.of("adapt", ScheduleOptions(), student, len(premises), seed)
    return fit(student, objective, schedule, saved=saved, module=model, keep=True)


@dataclass(frozen=True)
class Unmasking:
    student: Student
    model: Any
    premises: Premises
    mask: int

    @cached_property
    def sizes(self) -> np.ndarray:
        return np.minimum(self.student.lengths(self.premises), self.student.manifest.max_tokens)

    def loss(self, rows: np.ndarray, random: np.random.Generator, progress: float) -> Tensor:
        feed = self.student.windows([self.premises.items[row] for row in rows], random)
        tensor = self.student.network.tensor
        ids, frame = feed["input_ids"], self.student.arranger.tokenizer.frame
        draw = np.where(np.isin(ids, [*frame.head, *frame.middle, *frame.tail, frame.pad]), 2, random.random(ids.shape))
        hidden, how = draw <= np.maximum(draw.min(1, keepdims=True), MASKED_SHARE), random.random(ids.shape)
        # As in BERT: mostly the mask, sometimes another token, sometimes the token itself.
        shown = np.where(how < 0.8, self.mask, np.where(how < 0.9, random.choice(ids[hidden], ids.shape), ids))

        def only_hidden(_: Any, __: Any, output: Any) -> None:
            """Scoring the whole vocabulary for every token would cost more than the encoder does."""
            output.last_hidden_state = output.last_hidden_state[tensor(hidden)][None]

        with self.model.base_model.register_forward_hook(only_hidden):
            logits = self.model(tensor(np.where(hidden, shown, ids)), tensor(feed["attention_mask"]).long()).logits
        return functional.cross_entropy(logits[0].float(), tensor(ids[hidden])) * len(rows)
