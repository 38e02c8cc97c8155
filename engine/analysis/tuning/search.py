"""Picks one wording for each label, and its threshold, from scores that are already computed."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import ndimage, special

from engine.analysis.metrics import Counts, overall
from engine.analysis.tuning.evidence import Evidence
from engine.analysis.tuning.thresholds import MIN_ROWS, best_threshold
from engine.predict import decide, scores_of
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
    task = replace(task, labels=tuple(labels))
    return _with_none_threshold(task, evidence, picks, metric) if task.competes_with_none else task


def results_by_wording(task: Task, evidence: Evidence) -> list[dict[str, Any]]:
    """Each wording's F1 for its own label, on all labelled rows, with the other labels worded as in `task`."""
    picks, found = [own.index(chosen) for own, chosen in zip(evidence.wordings, task.hypotheses, strict=True)], []
    logits = evidence.picked(picks)
    for index, (label, wordings) in enumerate(zip(task.labels, evidence.wordings, strict=True)):
        own, truth = evidence.logits[index], evidence.truth[:, [index]]
        if task.multi_label:  # at the threshold that suits each wording
            own = evidence.ruling.pin(scores_of(task, own), [index])
            chosen = own >= [
                best_threshold(column, truth[:, 0], "macro_f1", task.thresholds[index])[0] for column in own.T
            ]
        else:
            rivals = np.delete(evidence.ruling.pin(logits), index, 1).max(1, keepdims=True)
            chosen = evidence.ruling.pin(own, [index]) > rivals
        values = 2 * (chosen & truth).sum(0) / np.maximum(chosen.sum(0) + truth.sum(), 1)
        found += [
            {"label": label.name, "wording": wording, "f1": float(value), "chosen": wording == label.hypothesis}
            for wording, value in zip(wordings, values, strict=True)
            if len(wordings) > 1
        ]
    return found


def _with_none_threshold(task: Task, evidence: Evidence, picks: list[int], metric: Metric) -> Task:
    logits, rows = evidence.picked(picks), evidence.truth[:, -1]
    if min(rows.sum(), (~rows).sum()) < MIN_ROWS:
        return task
    steps, last = np.arange(-6, 6.1, 0.5), np.arange(len(picks)) == len(picks) - 1
    predictions = (decide(task, logits + step * last, evidence.ruling, np.zeros_like(rows)).chosen for step in steps)
    values = np.array([overall(Counts.of(evidence.truth, chosen), False)[metric] for chosen in predictions])
    best = np.argmax(ndimage.gaussian_filter1d(values, 1, mode="nearest") - 1e-6 * np.abs(steps))
    threshold = float(f"{special.expit(task.none_logit + steps[best]):.4g}")
    return replace(task, none_threshold=min(threshold, 0.9999)) if values[best] > values[steps == 0][0] else task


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
