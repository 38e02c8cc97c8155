"""Scores an input's samples with any stage, saving progress as a run does."""

import io
from collections.abc import Callable
from contextlib import nullcontext
from functools import partial

import numpy as np

from engine.io import Count, Journal, showing
from engine.model import unscored
from engine.predict.agreement.plan import Plan
from engine.predict.agreement.stages import Stage, Stages
from engine.predict.predictions import deciding
from engine.runtime import Meter
from engine.text import Premise, Premises
from export.identity import digest

INT8_ROWS = 100


class SampleScorer:
    def __init__(self, stages: Stages, journal: Journal, meter: Meter) -> None:
        self.stages, self.journal, self._meter = stages, journal, meter
        self.known: dict[bytes, np.ndarray] = {}  # exact logits by premise; they go into the output

    def exact(self, premises: list[Premise]) -> np.ndarray:
        new = [premise for premise in dict.fromkeys(premises) if premise.key() not in self.known]
        logits = self.score(Stage.PAIRS, new, np.ones((len(new), len(self.stages.task.labels)), bool), show=True)
        self.known.update(zip(map(Premise.key, new), logits, strict=True))
        return np.stack([self.known[premise.key()] for premise in premises])

    def plan(self, premises: list[Premise]) -> Plan:
        premises, stages, task = list(dict.fromkeys(premises)), self.stages, self.stages.task
        exact = self.exact(premises)
        logits = deciding(task, exact)
        shared, errors = logits[:0], logits[0, :0]
        if stages.shared:
            shared = deciding(task, self.score(Stage.SHARED, premises, np.ones(exact.shape, bool), show=True))
        if stages.int8:
            leading = np.arange(logits.shape[1]) == logits.argmax(1)[:, None]
            leading[INT8_ROWS:] = False
            errors = (deciding(task, self.score(Stage.INT8, premises, leading)) - logits)[leading]
        keys = np.frombuffer(b"".join(map(Premise.key, premises)), np.uint8).reshape(len(premises), -1)
        hypotheses = self.embed([Premise(hypothesis) for hypothesis in task.hypotheses])
        return Plan(
            keys,
            stages.lengths(Premises(premises)),
            exact,
            self.embed(premises),
            hypotheses,
            shared,
            errors,
            self.shifts(premises),
        )

    def shifts(self, premises: list[Premise]) -> np.ndarray:
        return self._saved(["shifts"], premises, partial(self.stages.shifts, Premises(premises)))

    def embed(self, premises: list[Premise]) -> np.ndarray:
        return self._saved(["embed"], premises, lambda meter: self.stages.embed(Premises(premises), meter))

    def score(self, stage: Stage, premises: list[Premise], wanted: np.ndarray, *, show: bool = False) -> np.ndarray:
        """In pieces that cost about as much as a chunk, each saved as it ends."""
        logits, rows, progress = unscored(*wanted.shape), np.flatnonzero(wanted.any(1)), Count()
        with showing(progress, len(rows)) if show else nullcontext():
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
