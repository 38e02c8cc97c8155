"""The blend's weights without any known label.

A text is alike to a label if its embedding lies near that label's prototype. A prototype starts from the label's
hypothesis and from the texts that the NLI model gives it, and then moves to the corpus's texts around it. Likeness
counts for as much as it agrees with the NLI model beyond chance, so it is quiet on a task that embeddings cannot see.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

from engine.task import Task, unit

ROUNDS = 2
HYPOTHESIS_ROWS = 1.5  # a hypothesis counts for this many texts
SHARPNESS = 3.0  # of the corpus's shares in the prototypes
SAMPLE_SHARE = 0.5  # how much the NLI model's texts count in a prototype, against the corpus's


@dataclass(frozen=True)
class Recipe:
    """The defaults. `benchmarks.blend` checks them by leaving out each data set in turn."""

    strength: float = 3.0  # in logits, at full agreement
    whitening: float = 0.3  # how far the corpus's strongest directions are damped


@dataclass(frozen=True)
class Likeness:
    directions: np.ndarray  # [width, labels]; over the corpus, the products with them have deviation 1
    weight: float
    bias: np.ndarray  # [labels]


def fit_likeness(
    task: Task, corpus: np.ndarray, sample: np.ndarray, logits: np.ndarray, wordings: np.ndarray, recipe: Recipe
) -> Likeness:
    """`corpus` and `sample` are centred embeddings of length 1, and `logits` are the sample's.

    `wordings` is [2, labels, width]: the embeddings of the hypotheses and of the names, less a none label's.
    """
    labels, own = wordings.shape[1], logits[:, : wordings.shape[1]]
    hypotheses, names = (unit(part - part.mean(0) * (labels > 1)) for part in wordings)
    start = _scaled(unit(2 * hypotheses + names).T, corpus, task.multi_label)
    if task.multi_label:
        directions, agreement = start, _correlation(own, sample @ start)
    else:
        agreement = _kappa(own.argmax(1), (sample @ start).argmax(1), labels)
        shares = special.softmax(own + 2.5 * agreement * sample @ start, 1)
        if task.competes_with_none:
            shares *= 1 - special.softmax(logits, 1)[:, -1:]
        directions = _prototypes(
            corpus, shares.T @ sample + HYPOTHESIS_ROWS * unit(start.T), start, len(sample), recipe
        )
    directions, weight = np.pad(directions, [(0, 0), (0, len(task.labels) - labels)]), recipe.strength * agreement
    return Likeness(directions, weight, _level(task, logits, weight * sample @ directions))


def _prototypes(corpus: np.ndarray, sums: np.ndarray, start: np.ndarray, rows: int, recipe: Recipe) -> np.ndarray:
    """`sums` is [labels, width]: each label's part of the sample's `rows` embeddings."""
    width = corpus.shape[1]
    damping = np.linalg.inv(recipe.whitening * corpus.T @ corpus / len(corpus) + np.eye(width) / width)

    def towards(sums: np.ndarray) -> np.ndarray:
        directions = damping @ sums.T
        return _scaled(directions / np.sqrt((directions * sums.T).sum(0) + 1e-12), corpus, False)

    directions = towards(sums)
    for _ in range(ROUNDS):
        shares = special.softmax(SHARPNESS * corpus @ (directions + start), 1)
        directions = towards(shares.T @ corpus * rows / len(corpus) + SAMPLE_SHARE * sums)
    return directions


def _level(task: Task, logits: np.ndarray, shifts: np.ndarray) -> np.ndarray:
    """Likeness says which texts fit a label, and not how many. This bias keeps the number that pass a threshold."""
    bias = np.zeros(logits.shape[1])

    def root(excess: Callable[[float], float]) -> float:
        return optimize.brentq(excess, -100, 100) if excess(-100) < 0 < excess(100) else 0

    def keeping(before: np.ndarray, after: np.ndarray) -> float:
        return root(lambda offset: special.expit(after + offset).sum() - special.expit(before).sum())

    if task.multi_label:
        above = logits - special.logit(np.clip(task.thresholds, 1e-9, 1 - 1e-9))
        bias[:] = [keeping(own, own + shift) for own, shift in zip(above.T, shifts.T, strict=True)]
    elif task.competes_with_none:
        # Times 4, so that rows count nearly as predictions do.
        bias[-1] = keeping(*(4 * (side[:, -1] - side[:, :-1].max(1)) for side in (logits, logits + shifts))) / 4
    return bias


def _scaled(directions: np.ndarray, corpus: np.ndarray, multi_label: bool) -> np.ndarray:
    products = corpus @ directions
    spread = products.std(0) if multi_label else (products - products.mean(1, keepdims=True)).std()
    return directions / np.maximum(spread, 1e-3)


def _kappa(ours: np.ndarray, theirs: np.ndarray, labels: int) -> float:
    chance = np.bincount(ours, minlength=labels) @ np.bincount(theirs, minlength=labels) / len(ours) ** 2
    return max(float(((ours == theirs).mean() - chance) / (1 - chance + 1e-9)), 0)


def _correlation(ours: np.ndarray, theirs: np.ndarray) -> float:
    """The mean over the labels, and never below 0."""
    return max(float((unit((ours - ours.mean(0)).T) * unit((theirs - theirs.mean(0)).T)).sum(1).mean()), 0)
