"""Draws an input's samples and scores them, saving progress as a run does."""

import hashlib
import io
from collections.abc import Callable, Container, Iterator
from contextlib import nullcontext
from functools import cached_property
from itertools import islice

import numpy as np

from engine import decide
from engine.agreement.plan import Plan
from engine.agreement.stages import Stage, Stages
from engine.chunks import Pace, cut
from engine.journal import Journal, digest
from engine.logits import unscored
from engine.premises import Premise, Renderer
from engine.progress import Count, showing
from engine.reading.source import Source
from engine.runner import Meter
from engine.sampling import sample_premises
from engine.scoring import Premises
from engine.tally import Tally

INT8_ROWS = 100


class Sampler:
    def __init__(
        self, stages: Stages, source: Source, renderer: Renderer, pace: Pace, journal: Journal, tally: Tally
    ) -> None:
        self.stages, self.journal, self._tally = stages, journal, tally
        self._source, self._renderer, self._pace = source, renderer, pace
        self.known: dict[bytes, np.ndarray] = {}  # exact logits by premise; they go into the output
        self.texts, content = 0, hashlib.sha256()
        for chunk in cut(source.batches(), renderer, Pace(np.inf, 1, 0, 0)):
            self.texts += sum(isinstance(row, int) for row in chunk.rows)
            content.update(chunk.digest())
        self.content = content.hexdigest()
        self._drawn: Iterator[Premise] = iter(())

    def shuffle(self, rows: int, seed: int) -> None:
        """Prepare for draws of `rows` in all. The input seeds it too, so a new input gets a new sample."""
        spare = 3 * rows * self._source.rows // self.texts  # for blank rows, and for repeats of fitted texts
        self._drawn = iter(sample_premises(self._source, self._renderer, spare, [seed, int(self.content, 16)]))

    def draw(self, rows: int, fitted: Container[bytes] = ()) -> list[Premise]:
        """A uniform sample of the rows not yet drawn whose premise is not among `fitted`."""
        return list(islice((premise for premise in self._drawn if premise.key() not in fitted), rows))

    def exact(self, premises: list[Premise]) -> np.ndarray:
        new = [premise for premise in dict.fromkeys(premises) if premise.key() not in self.known]
        logits = self.score(Stage.PAIRS, new, np.ones((len(new), len(self.stages.task.labels)), bool), show=True)
        self.known.update(zip(map(Premise.key, new), logits, strict=True))
        return np.stack([self.known[premise.key()] for premise in premises])

    def plan(self, premises: list[Premise]) -> Plan:
        premises, stages, task = list(dict.fromkeys(premises)), self.stages, self.stages.task
        exact = self.exact(premises)
        logits = decide.deciding(task, exact)
        shared, errors = logits[:0], logits[0, :0]
        if stages.shared:
            shared = decide.deciding(task, self.score(Stage.SHARED, premises, np.ones(exact.shape, bool), show=True))
        if stages.int8:
            leading = np.arange(logits.shape[1]) == logits.argmax(1)[:, None]
            leading[INT8_ROWS:] = False
            errors = (decide.deciding(task, self.score(Stage.INT8, premises, leading)) - logits)[leading]
        keys = np.frombuffer(b"".join(map(Premise.key, premises)), np.uint8).reshape(len(premises), -1)
        hypotheses = self.embed([Premise(hypothesis) for hypothesis in task.hypotheses])
        return Plan(keys, stages.lengths(Premises(premises)), exact, self.embed(premises), hypotheses, shared, errors)

    def embed(self, premises: list[Premise]) -> np.ndarray:
        return self._saved(["embed"], premises, lambda meter: self.stages.embed(Premises(premises), meter))

    def score(self, stage: Stage, premises: list[Premise], wanted: np.ndarray, *, show: bool = False) -> np.ndarray:
        """In pieces that cost about as much as a chunk, each saved as it ends."""
        logits, rows, progress = unscored(*wanted.shape), np.flatnonzero(wanted.any(1)), Count()
        costs = np.array([self._pace.cost(premises[row]) for row in rows]) * wanted[rows].mean(1)
        pieces = np.split(rows, np.flatnonzero(np.diff(np.cumsum(costs) // self._pace.budget)) + 1) if len(rows) else []
        with showing(progress, len(rows)) if show else nullcontext():
            for piece in pieces:
                logits[piece] = self._score_piece(stage, [premises[row] for row in piece], wanted[piece])
                progress.done += len(piece)
        return logits

    def _score_piece(self, stage: Stage, premises: list[Premise], wanted: np.ndarray) -> np.ndarray:
        what = [stage, np.flatnonzero(wanted).tolist()]
        return self._saved(what, premises, lambda meter: self.stages.score(stage, Premises(premises), wanted, meter))

    @cached_property
    def identity(self) -> bytes:
        """Of the models and the task."""
        return digest(self.stages.identity(), self.stages.task.to_dict())

    def _saved(self, what: object, premises: list[Premise], compute: Callable[[Meter], np.ndarray]) -> np.ndarray:
        def serialized() -> bytes:
            file, meter = io.BytesIO(), Meter()
            np.save(file, compute(meter), allow_pickle=False)
            self._tally.count(meter)
            return file.getvalue()

        return np.load(io.BytesIO(self.journal.remember(self.identity + digest(what, premises), serialized)))
