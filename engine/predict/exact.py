"""The exact predictor: the rules first, then the model for every label that they leave open."""

from copy import copy
from functools import cached_property

import numpy as np

from engine.model import ChunkBudget, ScoreCache, Scorer, any_truncated, unscored
from engine.predict.blending import Blender
from engine.predict.predictions import Predictions, decide, deciding, near_ties
from engine.predict.rules import apply_rules
from engine.runtime import Meter
from engine.settings import Settings
from engine.task import Task
from engine.text import Premises
from export.identity import digest


class ExactPredictor:
    def __init__(self, task: Task, scorer: Scorer, settings: Settings | None = None) -> None:
        """`settings` say where a blend's embedding model runs."""
        self.task, self.scorer = task, scorer.for_task(task)
        self._blender = Blender(task, scorer, settings or Settings()) if task.blend else None
        self.embedder = self._blender.embedder if self._blender else None

    @cached_property
    def identity(self) -> bytes:
        sets = filter(None, (self.task.hypotheses, self.task.rule_hypotheses))
        return digest(
            self.task.to_dict(), *map(self.scorer.identity, sets), *["near-ties"] * bool(self.scorer.near_tie)
        )

    @cached_property
    def budget(self) -> ChunkBudget:
        return ChunkBudget.of(self.scorer, self.task.hypotheses)

    def remembering(self, memory: ScoreCache | None) -> "ExactPredictor":
        other = copy(self)
        vars(other).update(identity=self.identity, budget=self.budget, scorer=self.scorer.remembering(memory))
        return other

    def predict(self, premises: Premises, meter: Meter) -> Predictions:
        logits = unscored(len(premises), len(self.task.labels))
        ruling = apply_rules(self.task, self.scorer, premises, logits, meter)
        self.scorer.fill(logits, premises, self.task.hypotheses, ruling.open, meter)
        shifts = self.shifts(premises, meter)
        if margin := self.scorer.near_tie:
            close = near_ties(self.task, np.where(ruling.open, deciding(self.task, logits) + shifts, np.nan), margin)
            self.scorer.rescore(logits, premises, self.task.hypotheses, close, meter)
        return decide(self.task, deciding(self.task, logits) + shifts, ruling, any_truncated(logits))

    def shifts(self, premises: Premises, meter: Meter) -> np.ndarray:
        """[premises, labels]: what the blend adds to the logits."""
        if self._blender:
            return self._blender.shifts(premises, meter, self.scorer.cache)
        return np.zeros((len(premises), len(self.task.labels)), np.float32)
