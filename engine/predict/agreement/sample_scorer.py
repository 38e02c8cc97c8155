"""Scores an input's samples with any stage, saving progress as a run does."""

import io
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import numpy as np

from engine.io import Count, Journal, showing
from engine.model import LOGITS, unscored
from engine.predict.agreement.plan import Plan
from engine.predict.agreement.stages import Stage, Stages
from engine.predict.predictions import deciding, near_ties
from engine.runtime import Meter
from engine.text import Premise, Premises
from export.identity import digest

INT8_ROWS = 50  # their best label is scored both ways, to measure int8
MAX_BRANCH_SHARE = 0.2  # of a pair. Beside a shorter text, the shared layout tells too little for its cost.


class SampleScorer:
    def __init__(self, stages: Stages, journal: Journal, meter: Meter) -> None:
        self.stages, self.journal, self._meter = stages, journal, meter
        self.known: dict[bytes, np.ndarray] = {}  # exact logits by premise; they go into the output

    def exact(self, premises: list[Premise]) -> np.ndarray:
        new = [premise for premise in dict.fromkeys(premises) if premise.key() not in self.known]
        logits = self.score(Stage.PAIRS, new, np.ones((len(new), len(self.stages.task.labels)), bool), show=True)
        self.known.update(zip(map(Premise.key, new), logits, strict=True))
        return np.array([self.known[premise.key()] for premise in premises], LOGITS).reshape(-1, logits.shape[1])

    def plan(self, premises: list[Premise], like: Plan | None) -> Plan:
        """Rows to fit on. They get the stages of `like`, which they will join.

        A row that is not known exactly is drafted: scored in int8, and only its near-ties exactly.
        """
        stages, task = self.stages, self.stages.task
        known = self.known if like else {}  # a new plan needs drafts, to measure int8 on
        drafted = np.array([bool(stages.int8) and premise.key() not in known for premise in premises], bool)
        logits, shifts = unscored(len(premises), len(task.labels)), self.shifts(premises)
        logits[~drafted] = self.exact([premises[row] for row in np.flatnonzero(~drafted)])
        errors = np.zeros(0, np.float32)
        if drafted.any():
            some = [premises[row] for row in np.flatnonzero(drafted)]
            logits[drafted], errors = self._drafts(some, shifts[drafted])
        lengths, shared = stages.lengths(Premises(premises)), np.zeros((len(premises), 0), np.float32)
        if like.shared.size if like else stages.shared and stages.prices().branch_share(lengths) <= MAX_BRANCH_SHARE:
            shared = deciding(task, self.score(Stage.SHARED, premises, np.ones(logits.shape, bool), show=True))
        keys = np.frombuffer(b"".join(map(Premise.key, premises)), np.uint8).reshape(len(premises), -1)
        hypotheses = self.embed([Premise(hypothesis) for hypothesis in task.hypotheses])
        return Plan(keys, lengths, logits, self.embed(premises), hypotheses, shared, errors, shifts, drafted)

    def _drafts(self, premises: list[Premise], shifts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Their logits, and int8's errors on those that were scored again."""
        task = self.stages.task
        logits = self.score(Stage.INT8, premises, np.ones(shifts.shape, bool), show=True)
        rough = deciding(task, logits).copy()
        again = near_ties(task, rough + shifts, self.stages.near_tie)
        again[np.arange(len(again))[:INT8_ROWS], rough.argmax(1)[:INT8_ROWS]] = True
        logits[again] = self.score(Stage.PAIRS, premises, again)[again]
        return logits, (rough - deciding(task, logits))[again & np.array(task.hypotheses, bool)]

    def shifts(self, premises: list[Premise]) -> np.ndarray:
        return self._saved(["shifts"], premises, partial(self.stages.shifts, Premises(premises)))

    def embed(self, premises: list[Premise]) -> np.ndarray:
        return self._saved(["embed"], premises, lambda meter: self.stages.embed(Premises(premises), meter))

    def score(self, stage: Stage, premises: list[Premise], wanted: np.ndarray, *, show: bool = False) -> np.ndarray:
        """In pieces that cost about as much as a chunk, each saved as it ends."""
        logits, rows, progress = unscored(*wanted.shape), np.flatnonzero(wanted.any(1)), Count()
        with showing(progress, len(rows)) if show and len(rows) else nullcontext():
            for piece in self.stages.budget.pieces([premises[row] for row in rows], wanted[rows].mean(1)):
                some, pairs = [premises[row] for row in rows[piece]], wanted[rows[piece]]
                compute = partial(self.stages.score, stage, Premises(some), pairs)
                logits[rows[piece]] = self._saved([stage, np.flatnonzero(pairs).tolist()], some, compute)
                progress.done += len(piece)
        return logits

    def _saved(self, what: object, premises: list[Premise], compute: Callable[[Meter], np.ndarray]) -> np.ndarray:
        def serialized() -> bytes:
            file = io.BytesIO()
            np.save(file, compute(self._meter), allow_pickle=False)
            return file.getvalue()

        return np.load(io.BytesIO(self.journal.remember(self.stages.identity() + digest(what, premises), serialized)))
