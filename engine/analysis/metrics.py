"""Every metric, from each label's four counts, so that a bootstrap's resamples are all computed at once."""

import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from engine.settings import Metric
from engine.task import Task


@dataclass(frozen=True)
class Counts:
    """The arrays are [..., labels]; `rows` and `exact` may be [..., 1]."""

    hits: np.ndarray
    actual: np.ndarray
    predicted: np.ndarray
    rows: np.ndarray
    exact: np.ndarray  # rows whose whole set of labels is right

    @classmethod
    def of(cls, truth: Any, chosen: Any, weights: np.ndarray | None = None) -> "Counts":
        """`truth` and `chosen` are [rows, labels], dense or sparse; `chosen` may hold shares. `weights` is [rows]."""
        return cls.unpack((np.ones(truth.shape[0]) if weights is None else weights) @ indicators(truth, chosen))

    @classmethod
    def unpack(cls, totals: np.ndarray) -> "Counts":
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


def plain(values: np.ndarray) -> Any:
    """A number or a list for JSON, which has no NaN."""
    return None if np.isnan(values).any() else np.asarray(values).tolist()


def indicators(truth: Any, chosen: Any) -> sparse.csr_array:
    """Each row's part in the counts. It is sparse, so memory does not grow with rows × labels."""
    truth, chosen = (sparse.csr_array(part, dtype=float) for part in (truth, chosen))
    whole = np.column_stack([np.ones(truth.shape[0]), abs(truth - chosen).sum(1) == 0])
    return sparse.hstack([truth * chosen, truth, chosen, sparse.csr_array(whole)], "csr")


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
