"""Turns logits into scores and predictions."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any, Protocol

import numpy as np

from engine.io import Count, showing
from engine.model import ChunkBudget
from engine.predict.rules import Ruling
from engine.runtime import Meter
from engine.task import Task
from engine.text import Premise, Premises


@dataclass(frozen=True)
class Predictions:
    """The results for some premises."""

    scores: np.ndarray  # [premises, labels]; NaN where unscored
    chosen: np.ndarray  # [premises, labels]
    truncated: np.ndarray  # [premises]
    ruling: Ruling
    stages: np.ndarray  # what gave the scores: [premises], or [premises, labels] for multi-label

    @property
    def decided_by(self) -> np.ndarray:
        return np.where(self.ruling.names.astype(bool), self.ruling.names, self.stages)

    @property
    def ruled_scores(self) -> np.ndarray:
        return self.ruling.pin(self.scores)

    def take(self, rows: list[int]) -> "Predictions":
        return _joined([self], rows)


class Predictor(Protocol):
    @property
    def task(self) -> Task: ...

    @property
    def identity(self) -> bytes:
        """Of all that determines a premise's predictions. It is the same on any machine."""

    @property
    def budget(self) -> ChunkBudget: ...

    def predict(self, premises: Premises, meter: Meter) -> Predictions: ...


def decide(task: Task, logits: np.ndarray, ruling: Ruling, truncated: np.ndarray) -> Predictions:
    """From `deciding` logits. In a single-label task, only the labels that the rules left open share the scores."""
    scores = scores_of(task, logits if task.multi_label else np.where(ruling.open, logits, np.nan))
    stages = np.broadcast_to("model", ruling.names.shape)
    return Predictions(scores, choose(task, ruling.pin(scores)), truncated, ruling, stages)


def predict_all(predictor: Predictor, premises: Sequence[Premise], meter: Meter) -> Predictions:
    """For any number of premises, with progress on show. A repeated one is predicted once."""
    place = {premise: index for index, premise in enumerate(dict.fromkeys(premises))}
    distinct, parts = list(place), []
    with showing(done := Count(), len(distinct)):
        for piece in predictor.budget.pieces(distinct):
            parts.append(predictor.predict(Premises([distinct[row] for row in piece]), meter))
            done.done += len(piece)
    return _joined(parts, [place[premise] for premise in premises])


def _joined(parts: list[Any], rows: list[int]) -> Any:
    """Arrays, or dataclasses of arrays, end to end and in the order `rows`."""
    if isinstance(parts[0], np.ndarray):
        return np.concatenate(parts)[rows]
    return type(parts[0])(*(_joined([getattr(part, item.name) for part in parts], rows) for item in fields(parts[0])))


def deciding(task: Task, logits: np.ndarray) -> np.ndarray:
    """The field of LOGITS on which this task's scores rest."""
    return logits["margin" if task.judges_alone else "entailment"]


def scores_of(task: Task, logits: np.ndarray) -> np.ndarray:
    """[rows, labels] of float32, from `deciding` logits and any shifts; NaN where those are."""
    logits = logits.astype(np.float64) / (task.temperature or 1)
    if task.multi_label:
        return (1 / (1 + np.exp(np.minimum(-logits, 700)))).astype(np.float32)
    weights = np.exp(logits - np.fmax.reduce(logits, axis=1, keepdims=True))
    return (weights / np.nansum(weights, axis=1, keepdims=True)).astype(np.float32)


def near_ties(task: Task, logits: np.ndarray, margin: float) -> np.ndarray:
    """[rows, labels]: the pairs whose `deciding` logits could change a prediction by moving less than `margin`."""
    margin *= 2 if task.judges_alone else 1  # such a logit is the difference of two, whose errors are opposed
    if task.multi_label:
        return np.abs(logits - threshold_logits(task)) < margin
    leading = logits > np.fmax.reduce(logits, axis=1, keepdims=True) - margin
    return leading & (leading.sum(1, keepdims=True) > 1)


def threshold_logits(task: Task) -> np.ndarray:
    """[labels], of a multi-label task."""
    thresholds = np.array(task.thresholds, np.float64)
    with np.errstate(divide="ignore"):
        return (np.log(thresholds) - np.log1p(-thresholds)) * (task.temperature or 1)


def choose(task: Task, scores: np.ndarray) -> np.ndarray:
    """[rows, labels] of bool. Ties go to the earlier label, and an unscored label is never chosen."""
    if task.multi_label:
        return scores >= np.array(task.thresholds)
    best = np.nan_to_num(scores, nan=-1).argmax(1)
    return (np.arange(scores.shape[1]) == best[:, None]) & (scores >= 0)
