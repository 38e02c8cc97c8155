"""95% intervals for every metric, by a Bayesian bootstrap over documents.

A plain bootstrap of 12 right answers never draws a wrong one. So lower bounds are drawn with one more document that is
wrong, and upper bounds with one more that is right. For a share of rows, that gives Clopper and Pearson's interval.
"""

import warnings
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse

from engine.analysis.metrics import Counts, by_label, indicators, overall, plain
from engine.task import Task

RESAMPLES = 1000
RESAMPLE_CELLS = 4_000_000  # of the weights drawn at a time
# These pool the labels' counts. The other metrics average over the labels.
POOLED = {False: ("micro_f1", "accuracy", "kappa", "mcc"), True: ("micro_f1", "accuracy")}  # by multi_label


def measure(task: Task, truth: Any, chosen: Any, documents: np.ndarray, seed: int) -> dict[str, Any]:
    """Every metric with its interval, ready for JSON."""
    counts, (draws,) = Counts.of(truth, chosen), resampled(truth, [chosen], documents, seed)
    used, random = counts.actual + counts.predicted > 0, np.random.default_rng([seed, 1])
    size, share = len(documents) / len(np.unique(documents)), 1 / max(used.sum(), 1)

    def extra(weight: float) -> np.ndarray:
        """[2, resamples, labels]: rows of the added document, with this weight on each label."""
        return size * random.gamma(weight, size=(2, *draws.hits.shape)) * used

    each = _bounds(by_label, _with_label_rows(draws, extra(1)), values := by_label(counts))
    totals = partial(overall, multi_label=task.multi_label)
    # In a mean the labels' errors partly cancel, so each gets less.
    means = _bounds(totals, _with_label_rows(draws, extra(share**0.5)), summary := totals(counts))
    pooled = _bounds(totals, _with_rows(draws, extra(share)[0]), summary)
    labels = {
        name: {
            "support": int(counts.actual[index]),
            "predicted": int(counts.predicted[index]),
            **{metric: plain(values[metric][index]) for metric in values},
            "intervals": {metric: plain(each[metric][:, index]) for metric in values},
        }
        for index, name in enumerate(task.names)
    }
    return {
        **{name: plain(value) for name, value in summary.items()},
        "intervals": {name: plain((pooled if name in POOLED[task.multi_label] else means)[name]) for name in summary},
        "labels": labels,
    }


def gain_interval(
    task: Task, metric: str, truth: Any, before: Any, after: Any, documents: np.ndarray, seed: int
) -> Any:
    """For the difference of two predictions. Only the first, or only the second, gets the added document right."""
    old, new = resampled(truth, [before, after], documents, seed)
    used = old.actual.sum(0) > 0
    extra = np.random.default_rng([seed, 1]).gamma(1 / max(used.sum(), 1), size=old.hits.shape) * used
    (old_low, old_high), (new_low, new_high) = (
        [
            overall(side, task.multi_label)[metric]
            for side in _with_rows(draws, extra * len(documents) / len(np.unique(documents)))
        ]
        for draws in (old, new)
    )
    return plain(np.array([_percentiles(new_low - old_high)[0], _percentiles(new_high - old_low)[1]]))


def resampled(truth: Any, predictions: list[Any], documents: np.ndarray, seed: int) -> list[Counts]:
    """[resamples, labels] for each of the predictions, under the same random weights of the documents."""
    _, document = np.unique(documents, return_inverse=True)
    random, rows = np.random.default_rng(seed), np.arange(len(document))
    membership = sparse.csr_array((np.ones(len(document)), (document, rows)))
    by_document = membership @ sparse.hstack([indicators(truth, chosen) for chosen in predictions], "csr")
    # Documents with the same counts are drawn as one, so a million single-label rows cost what labels² would.
    signatures = by_document.astype(np.int64) @ random.integers(1 << 62, size=by_document.shape[1])
    _, first, repeats = np.unique(signatures, return_index=True, return_counts=True)
    pieces = np.array_split(range(RESAMPLES), min(1 + RESAMPLES * len(first) // RESAMPLE_CELLS, RESAMPLES))
    distinct = by_document[first]
    totals = np.vstack([random.gamma(repeats, size=(len(piece), len(first))) @ distinct for piece in pieces])
    return [Counts.unpack(part) for part in np.split(totals, len(predictions), axis=1)]


def _with_label_rows(draws: Counts, extra: np.ndarray) -> tuple[Counts, Counts]:
    """Each label alone gains a miss and a false alarm; or else a hit and a right rejection."""
    yes, no = extra
    wrong = replace(draws, actual=draws.actual + yes, predicted=draws.predicted + no, rows=draws.rows + yes + no)
    return wrong, replace(wrong, hits=draws.hits + yes, predicted=draws.predicted + yes)


def _with_rows(draws: Counts, extra: np.ndarray) -> tuple[Counts, Counts]:
    """All labels together gain one document that is wrong; or else one that is right."""
    rows = extra.sum(-1, keepdims=True)
    wrong = replace(draws, actual=draws.actual + extra, predicted=draws.predicted + extra, rows=draws.rows + rows)
    return wrong, replace(wrong, hits=draws.hits + extra, exact=draws.exact + rows)


def _bounds(
    metrics: Callable[[Counts], dict[str, np.ndarray]], sides: tuple[Counts, Counts], values: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """[2, ...] for each metric. They always hold its value."""
    wrong, right = map(metrics, sides)
    ends = {name: np.stack([*_percentiles(wrong[name]), *_percentiles(right[name]), values[name]]) for name in values}
    return {name: np.stack([found.min(0), found.max(0)]) for name, found in ends.items()}


def _percentiles(draws: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all NaN gives NaN
        return np.nanpercentile(draws, [2.5, 97.5], axis=0)
