"""Every metric, from each label's four counts, so that a bootstrap's resamples are all computed at once."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from engine.settings import Metric
from engine.task import Task

RESAMPLES = 1000
RESAMPLE_CELLS = 4_000_000  # of the weights drawn at a time


@dataclass(frozen=True)
class Counts:
    """The arrays are [..., labels], except `rows` and `exact`, which are [..., 1]."""

    hits: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray
    rows: np.ndarray
    exact: np.ndarray  # rows whose whole set of labels is right

    @classmethod
    def of(cls, truth: np.ndarray, chosen: np.ndarray, weights: np.ndarray | None = None) -> "Counts":
        """`truth` and `chosen` are [rows, labels]; `chosen` may hold shares. `weights` is [rows]."""
        return cls._unpack((np.ones(len(truth)) if weights is None else weights) @ _indicators(truth, chosen))

    @classmethod
    def resampled(cls, truth: np.ndarray, chosen: np.ndarray, documents: np.ndarray, seed: int) -> "Counts":
        """[resamples, labels]. Whole documents are drawn, with replacement."""
        _, document = np.unique(documents, return_inverse=True)
        count, random = document.max() + 1, np.random.default_rng(seed)
        membership = sparse.csr_array((np.ones(len(document)), (document, np.arange(len(document)))))
        by_document = membership @ sparse.csr_array(_indicators(truth, chosen))
        totals = [
            np.stack([np.bincount(random.integers(count, size=count), minlength=count) for _ in some]) @ by_document
            for some in np.array_split(range(RESAMPLES), min(1 + RESAMPLES * count // RESAMPLE_CELLS, RESAMPLES))
        ]
        return cls._unpack(np.vstack(totals))

    @classmethod
    def _unpack(cls, totals: np.ndarray) -> "Counts":
        hits, actual, predicted = np.split(totals[..., :-2], 3, axis=-1)
        return cls(hits, actual, predicted, totals[..., -2:-1], totals[..., -1:])


def by_label(counts: Counts) -> dict[str, np.ndarray]:
    """Each label against the rest: [..., labels]. NaN for a label that no row has and none is given."""
    hits, actual, predicted, rows = counts.hits, counts.actual, counts.predicted, counts.rows
    rejections = rows - actual - predicted + hits
    yes, no = _rates(hits, actual, predicted), _rates(rejections, rows - actual, rows - predicted)
    precision, recall, f1 = (_mean(np.stack(pair, -1)) for pair in zip(yes, no, strict=True))
    both = [np.stack([side, rows - side], -1) for side in (actual, predicted)]
    kappa, mcc = _beyond_chance(hits + rejections, both[0], both[1], rows)
    metrics = {
        **dict(zip(("precision", "recall", "f1"), yes, strict=True)),
        "binary_macro_f1": f1,
        "harmonic_macro_f1": _ratio(2 * precision * recall, precision + recall),
        "accuracy": (hits + rejections) / rows,
        "balanced_accuracy": _mean(np.where(both[0] > 0, np.stack([yes[1], no[1]], -1), np.nan)),
        "kappa": kappa,
        "mcc": mcc,
    }
    return {name: np.where(actual + predicted > 0, values, np.nan) for name, values in metrics.items()}


def overall(counts: Counts, multi_label: bool) -> dict[str, np.ndarray]:
    labels, rows, hits = by_label(counts), counts.rows[..., 0], counts.hits.sum(-1)
    precision, recall, f1 = _mean(labels["precision"]), _mean(labels["recall"]), labels["f1"]
    if multi_label:
        balanced, kappa, mcc = (_mean(labels[name]) for name in ("balanced_accuracy", "kappa", "mcc"))
    else:
        balanced = _mean(np.where(counts.actual > 0, labels["recall"], np.nan))
        kappa, mcc = _beyond_chance(hits, counts.actual, counts.predicted, rows)
    rank = np.argsort(np.argsort(-counts.actual, -1, kind="stable"), -1)
    largest = rank < np.ceil((counts.actual > 0).sum(-1, keepdims=True) / 4)
    return {
        "macro_f1": _mean(f1),
        "micro_f1": _ratio(2 * hits, (counts.actual + counts.predicted).sum(-1)),
        "accuracy": counts.exact[..., 0] / rows,
        "balanced_accuracy": balanced,
        "macro_precision": precision,
        "macro_recall": recall,
        "harmonic_macro_f1": _ratio(2 * precision * recall, precision + recall),
        "binary_macro_f1": _mean(labels["binary_macro_f1"]),
        "kappa": kappa,
        "mcc": mcc,
        "f1_spread": np.sqrt(_mean((f1 - _mean(f1)[..., None]) ** 2)),
        "largest_quarter_f1": _mean(np.where(largest, f1, np.nan)),
        "other_labels_f1": _mean(np.where(largest, np.nan, f1)),
    }


def aim(task: Task, metric: Metric | None) -> Metric:
    """The yes-class F1 of a weak multi-label classifier is highest when it says yes to nearly everything."""
    return metric or ("binary_macro_f1" if task.multi_label else "macro_f1")


def measure(task: Task, truth: np.ndarray, chosen: np.ndarray, documents: np.ndarray, seed: int) -> dict[str, Any]:
    """Every metric with its 95% interval, ready for JSON."""
    counts, resamples = Counts.of(truth, chosen), Counts.resampled(truth, chosen, documents, seed)
    values, bounds = by_label(counts), {name: interval(drawn) for name, drawn in by_label(resamples).items()}
    labels = {
        name: {
            "support": int(counts.actual[index]),
            "predicted": int(counts.predicted[index]),
            **{metric: plain(values[metric][index]) for metric in values},
            "intervals": {metric: plain(bounds[metric][:, index]) for metric in values},
        }
        for index, name in enumerate(task.names)
    }
    return {
        **{name: plain(value) for name, value in overall(counts, task.multi_label).items()},
        "intervals": {name: plain(interval(drawn)) for name, drawn in overall(resamples, task.multi_label).items()},
        "labels": labels,
    }


def interval(resamples: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # all NaN gives NaN
        return np.nanpercentile(resamples, [2.5, 97.5], axis=0)


def plain(values: np.ndarray) -> Any:
    """A number or a list for JSON, which has no NaN."""
    return None if np.isnan(values).any() else np.asarray(values).tolist()


def _indicators(truth: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    return np.column_stack([truth * chosen, truth, chosen, np.ones(len(truth), bool), (truth == chosen).all(1)])


def _rates(hits: np.ndarray, actual: np.ndarray, predicted: np.ndarray) -> list[np.ndarray]:
    rates = _ratio(hits, predicted), _ratio(hits, actual), _ratio(2 * hits, actual + predicted)
    return [np.where(actual + predicted > 0, rate, np.nan) for rate in rates]


def _beyond_chance(
    right: np.ndarray, actual: np.ndarray, predicted: np.ndarray, rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Cohen's kappa and the Matthews correlation. `actual` and `predicted` have one more axis, for the classes."""
    chance, square = (actual * predicted).sum(-1), rows**2
    unlabelled = rows - predicted.sum(-1)  # rules may leave a row without a prediction, which is a class of its own
    spreads = (square - (actual**2).sum(-1)) * (square - (predicted**2).sum(-1) - unlabelled**2)
    return _ratio(right * rows - chance, square - chance), _ratio(right * rows - chance, np.sqrt(np.abs(spreads)))


def _ratio(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """0 where nothing is counted, as in scikit-learn."""
    return numerator / np.where(denominator == 0, np.inf, denominator)


def _mean(values: np.ndarray) -> np.ndarray:
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):
        return np.nanmean(values, -1)
