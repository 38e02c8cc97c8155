"""The blend's weights from known labels: a logistic regression, shrunk towards the weights without any."""

from dataclasses import astuple, dataclass

import numpy as np
from scipy import optimize, special

from engine.analysis.metrics import Counts, by_label
from engine.analysis.tuning.likeness import Likeness
from engine.settings import Metric
from engine.task import DEFAULT_THRESHOLD, Task

MIN_SCALE = 0.05  # the blend is stored relative to the NLI logit, which therefore has to count


@dataclass(frozen=True)
class Penalties:
    """Each is the inverse of the prior's variance."""

    scale: float
    likeness: float
    level: float  # for one bias that all labels share
    bias: float
    embedding: float


PENALTIES = {False: Penalties(2, 1, 1, 1, 0.1), True: Penalties(2, 2, 0.1, 1, 0.5)}  # by multi_label


def regress(
    task: Task, logits: np.ndarray, embeddings: np.ndarray, truth: np.ndarray, likeness: Likeness
) -> tuple[np.ndarray, np.ndarray, float]:
    """The blend's weights and bias, and its temperature. `logits` are NaN where a rule decided."""
    open, labels, penalties = ~np.isnan(logits), logits.shape[1], PENALTIES[task.multi_label]
    features = np.stack([np.nan_to_num(logits), embeddings @ likeness.directions, np.ones(logits.shape)], -1)
    sizes = [1, 1, 1, labels, embeddings.shape[1] * labels]
    start = np.concatenate([[1, likeness.weight, 0], likeness.bias, np.zeros(sizes[-1])])
    spread = np.repeat(astuple(penalties), sizes) ** -0.5
    weights = open if task.multi_label else _row_weights(truth, open)

    def parts(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        shared, bias, own = np.split(start + spread * steps, [3, 3 + labels])
        return shared, bias, own.reshape(-1, labels)

    def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
        shared, bias, own = parts(steps)
        losses, scores = _log_loss(task, np.where(open, features @ shared + bias + embeddings @ own, -50), truth)
        errors = (scores - truth) * weights
        gradient = np.concatenate(
            [np.einsum("rl,rlf->f", errors, features), errors.sum(0), (embeddings.T @ errors).ravel()]
        )
        return (losses * weights).sum() + steps @ steps / 2, gradient * spread + steps

    found = optimize.minimize(
        loss, np.zeros(len(start)), jac=True, method="L-BFGS-B", options={"maxiter": 200, "ftol": 1e-6}
    )
    (scale, weight, level), bias, own = parts(found.x)
    scale = max(scale, MIN_SCALE)
    return (weight * likeness.directions + own) / scale, (level + bias) / scale, 1 / scale


def calibrating_temperature(scores: np.ndarray, truth: np.ndarray) -> float:
    """By which single-label `scores` of held-out rows make `confidence` the chance of being right."""
    usable = ~np.isnan(scores).all(1)
    logits = np.log(np.nan_to_num(scores[usable]).astype(float) + 1e-38)
    right = truth[usable][np.arange(len(logits)), logits.argmax(1)]

    def loss(exponent: float) -> float:
        confidence = special.softmax(logits / np.exp(exponent), 1).max(1).clip(1e-6, 1 - 1e-6)
        return exponent**2 - np.log(np.where(right, confidence, 1 - confidence)).sum()  # the square keeps few rows sane

    return float(np.exp(optimize.minimize_scalar(loss, bounds=(-3, 3), method="bounded").x))


def multi_label_temperature(logits: np.ndarray, truth: np.ndarray) -> float:
    """By which held-out `logits`, NaN where a rule decided, give each score its chance of being true."""
    signed = np.where(truth, logits, -logits)[~np.isnan(logits)]

    def loss(exponent: float) -> float:
        return exponent**2 + np.logaddexp(0, -signed / np.exp(exponent)).sum()

    return round(float(np.exp(optimize.minimize_scalar(loss, bounds=(-3, 3), method="bounded").x)), 4)


def expected_thresholds(scores: np.ndarray, metric: Metric) -> list[float]:
    """Each label's best threshold in expectation, for calibrated multi-label `scores`. It needs no known labels."""
    ranked = -np.sort(-scores.astype(float), axis=0)
    hits, rows = np.cumsum(ranked, 0), np.array([len(ranked)])
    predicted = np.broadcast_to(np.arange(1, len(ranked) + 1)[:, None], hits.shape)
    values = by_label(Counts(hits, np.broadcast_to(hits[-1], hits.shape), predicted, rows, rows))[
        "f1" if metric == "macro_f1" else metric
    ]
    best, labels = np.nan_to_num(values).argmax(0), np.arange(scores.shape[1])
    between = (ranked[best, labels] + ranked[np.minimum(best + 1, len(ranked) - 1), labels]) / 2
    return [float(f"{threshold:.4g}") for threshold in between.clip(1e-4, DEFAULT_THRESHOLD)]


def _row_weights(truth: np.ndarray, open: np.ndarray) -> np.ndarray:
    """[rows, 1]. Rows of a rare label count for more, halfway to level, because macro-F1 counts each label alike."""
    weights = (truth @ truth.sum(0) + 1.0) ** -0.5
    return (weights / weights.mean() * (truth & open).any(1))[:, None]


def _log_loss(task: Task, values: np.ndarray, truth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each pair's loss, and its score."""
    if task.multi_label:
        return np.logaddexp(0, values) - values * truth, special.expit(values)
    logs = special.log_softmax(values, 1)
    return -logs * truth, np.exp(logs)
