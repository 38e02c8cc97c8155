"""Chooses a multi-label task's thresholds from known labels."""

from dataclasses import replace

import numpy as np
from scipy import ndimage, special

from engine.analysis.metrics import Counts, by_label
from engine.settings import Metric
from engine.task import DEFAULT_THRESHOLD, Task

# Even steps in the logit, because a confident model's scores crowd at both ends.
STEP = 0.1
GRID = np.array([float(f"{value:.5f}") for value in special.expit(np.arange(-9, 9.01, STEP))])
MIN_ROWS = 4  # of yes and of no, below which a label keeps its threshold
HALF_TRUSTED_ROWS = 40


def best_threshold(scores: np.ndarray, truth: np.ndarray, metric: Metric, current: float) -> tuple[float, float]:
    """The threshold and the metric there, for one label. A row that a rule decided has the score ±inf."""
    grid = np.append(GRID, current)
    above = [len(some) - np.searchsorted(np.sort(some), grid) for some in (scores[truth], scores)]
    rows = np.array([len(truth)])
    counts = Counts(above[0], np.full(len(grid), truth.sum()), above[1], rows, rows)
    values = np.nan_to_num(by_label(counts)["f1" if metric == "macro_f1" else metric])
    logits = special.logit(scores[np.isfinite(scores)].clip(GRID[0], GRID[-1]))
    if min(truth.sum(), (~truth).sum(), len(logits)) < MIN_ROWS:
        return current, float(values[-1])
    # The highest point of a few rows' jagged curve is mostly luck, so the curve is smoothed as a density would be.
    bandwidth = 0.6 * logits.std() * len(logits) ** -0.2 / STEP
    smooth = ndimage.gaussian_filter1d(values[:-1], max(bandwidth, 0.1), mode="nearest")
    best = int(np.argmax(smooth - 1e-6 * np.abs(GRID - current)))
    threshold = float(GRID[best]) if values[best] > values[-1] else current
    return threshold, float(np.interp(threshold, GRID, smooth))


def retuned(task: Task, trained: np.ndarray, scores: np.ndarray, truth: np.ndarray, metric: Metric) -> Task:
    """New thresholds for the labels marked in `trained`, from validation rows: `scores` and `truth`, [rows, labels].

    Training fits a label's scores to the default threshold, whatever suited them before. The best threshold of a few
    rows is often worse than that, so it is followed only part of the way.
    """
    labels, trust = list(task.labels), len(truth) / (len(truth) + HALF_TRUSTED_ROWS)
    for index in np.flatnonzero(trained):
        best = DEFAULT_THRESHOLD
        if len(truth):
            best, _ = best_threshold(scores[:, index], truth[:, index], metric, best)
        logit = np.average(special.logit([best, DEFAULT_THRESHOLD]), weights=[trust, 1 - trust])
        labels[index] = replace(labels[index], threshold=round(float(special.expit(logit)), 5))
    return replace(task, labels=tuple(labels))


def rescaled(task: Task, temperature: float) -> Task:
    """With the thresholds that keep every prediction once the logits are divided by `temperature`."""

    def moved(logit: float) -> float:
        return float(f"{special.expit(logit / temperature):.6g}")

    if not task.multi_label:
        return replace(task, none_threshold=moved(task.none_logit)) if task.competes_with_none else task
    logits = special.logit(task.thresholds)
    return replace(
        task, labels=tuple(replace(own, threshold=moved(at)) for own, at in zip(task.labels, logits, strict=True))
    )
