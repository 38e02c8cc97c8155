"""Picks one wording for each label, and its threshold, from scores that are already computed."""

from dataclasses import replace

import numpy as np

from engine.analysis.metrics import Counts, overall
from engine.analysis.tuning.evidence import Evidence
from engine.analysis.tuning.thresholds import MIN_ROWS, best_threshold
from engine.predict import scores_of
from engine.settings import Metric
from engine.task import Task

PASSES = 3


def search(task: Task, evidence: Evidence, metric: Metric) -> Task:
    thresholds: list[float | None] = [None] * len(task.labels)
    if task.multi_label:
        picks, thresholds = map(
            list, zip(*(_alone(task, evidence, i, metric) for i in range(len(thresholds))), strict=True)
        )
    else:
        picks = _together(evidence, metric)
    labels = []
    for label, wordings, pick, threshold in zip(task.labels, evidence.wordings, picks, thresholds, strict=True):
        others = tuple(wording for wording in (label.hypothesis, *label.alternatives) if wording != wordings[pick])
        labels.append(replace(label, hypothesis=wordings[pick], alternatives=others, threshold=threshold))
    return replace(task, labels=tuple(labels))


def _alone(task: Task, evidence: Evidence, label: int, metric: Metric) -> tuple[int, float]:
    truth, current = evidence.truth[:, label], task.thresholds[label]
    if min(truth.sum(), (~truth).sum()) < MIN_ROWS:
        return 0, current
    scores = evidence.ruling.pin(scores_of(task, evidence.logits[label]), [label])
    found = [best_threshold(column, truth, metric, current) for column in scores.T]
    best = int(np.argmax([value for _, value in found]))
    return best, found[best][0]


def _together(evidence: Evidence, metric: Metric) -> list[int]:
    """Labels compete, so: first one template for all, then one label at a time."""
    rows, labels = evidence.truth.shape
    known, actual = evidence.truth.argmax(1), evidence.truth.sum(0)

    def value(predicted: np.ndarray) -> float:
        hits = np.bincount(predicted[predicted == known], minlength=labels)
        counts = Counts(
            hits, actual, np.bincount(predicted, minlength=labels), np.array([rows]), hits.sum(keepdims=True)
        )
        return float(overall(counts, False)[metric])

    sizes = [len(wordings) for wordings in evidence.wordings]
    starts = [[index if index < size else 0 for size in sizes] for index in range(max(sizes))]
    picks = max(starts, key=lambda start: value(evidence.ruling.pin(evidence.picked(start)).argmax(1)))
    logits = evidence.ruling.pin(evidence.picked(picks))
    # A label without examples would only ever be worded so that it is never predicted.
    for label in [*np.flatnonzero((actual > 0) & (np.array(sizes) > 1))] * PASSES:
        logits[:, label] = -np.inf
        rival, height, own = logits.argmax(1), logits.max(1), evidence.ruling.pin(evidence.logits[label], [label])
        wins = (own > height[:, None]) | ((own == height[:, None]) & (label < rival[:, None]))
        values = [value(np.where(column, label, rival)) for column in wins.T]
        picks[label] = int(np.argmax(values)) if max(values) > values[picks[label]] else picks[label]
        logits[:, label] = own[:, picks[label]]
    return picks
