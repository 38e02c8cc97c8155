"""Shares from the model's scores, corrected by a coded probability sample.

A share is the corpus's mean score times a slope, plus the coded rows' weighted mean of what that leaves unexplained.
That holds for any model, since a useless one gets a slope near 0.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

Z = 1.96
RIDGE_ROWS = 2.0  # how many typical rows pull a label's slope towards that of all labels
UNSEEN_ROWS = 0.5  # mistakes that the sample may have missed, on each side


@dataclass(frozen=True)
class Coded:
    truth: np.ndarray  # [rows, labels]
    scores: np.ndarray  # [rows, labels]
    probabilities: np.ndarray  # [rows]: of being drawn and coded
    groups: np.ndarray  # [rows]
    documents: np.ndarray | None = None  # [rows]


class Correction:
    def __init__(self, coded: Coded, single_label: bool) -> None:
        self._coded, self._single_label = coded, single_label
        weights = 1 / coded.probabilities
        weights /= weights.sum()
        scores, truth = (part - weights @ part for part in (coded.scores, coded.truth))
        influence = weights[:, None] ** 2 * scores  # the slope that makes a weighted mean vary least
        spread, joint = (influence * scores).sum(0), (influence * truth).sum(0)
        ridge = RIDGE_ROWS * (influence * scores).max(1).mean() + 1e-12
        common = max(joint.sum(), 0) / (spread.sum() + ridge)
        self._slopes = np.maximum(joint + ridge * common, 0) / (spread + ridge)
        self._residuals = coded.truth - self._slopes * coded.scores
        self._leverage = np.minimum(influence * scores / (spread + ridge), 0.9)  # a row shrinks its own residual
        self._offsets = weights @ self._residuals

    def shares(self, mean_scores: np.ndarray, rows: int, group: int | None = None) -> np.ndarray:
        """[3, labels]: the shares of `rows` rows with these mean scores, and the ends of their 95% intervals."""
        coded = self._coded
        own = np.arange(len(coded.groups)) if group is None else np.flatnonzero(coded.groups == group)
        # What the coded rows alone prove.
        least, most = coded.truth[own].sum(0) / rows, 1 - (len(own) - coded.truth[own].sum(0)) / rows
        weights = 1 / coded.probabilities[own]
        weights /= weights.sum() or 1
        offsets = weights @ self._residuals[own] if len(own) else self._offsets
        shares = np.clip(self._slopes * mean_scores + offsets, least, most)
        below, above = self._margins(own, weights, offsets) if len(own) > 1 else (1, 1)
        low, high = np.maximum(shares - below, least), np.minimum(shares + above, most)
        if self._single_label and (free := (shares - least).sum()):
            shares = np.clip(least + (shares - least) * (1 - least.sum()) / free, least, most)
        return np.stack([shares, np.minimum(low, shares), np.maximum(high, shares)])

    def _margins(self, own: np.ndarray, weights: np.ndarray, offsets: np.ndarray) -> list[np.ndarray]:
        """Wilson's interval, for any residuals: the variance is taken to change with the share as their skew says.

        Unseen mistakes are added on each side, so a sample without any still gets a wide interval.
        """
        unsure, documents = np.sqrt(1 - self._coded.probabilities[own]), self._coded.documents
        sizes = (weights * unsure)[:, None]
        errors = sizes * (self._residuals[own] - offsets) / np.sqrt((1 - self._leverage[own]) * (1 - weights[:, None]))
        variance, unit = (errors**2).sum(0), (sizes**2).sum()
        if documents is not None:
            _, document = np.unique(documents[own], return_inverse=True)
            members = sparse.csr_array((np.ones(len(own)), (document, np.arange(len(own)))))
            errors, count = members @ errors, members.shape[0]
            variance = np.maximum(variance, (errors**2).sum(0) * count / max(count - 1, 1))
            unit = ((members @ sizes) ** 2).sum()
        skew, margins = (errors**3).sum(0), []
        for side in (-1, 1):
            growth = (side * skew + UNSEEN_ROWS * unit**3) / (variance + UNSEEN_ROWS * unit**2 + 1e-30)
            half, bound = Z**2 * growth / 2, 1 + Z**2 * unit
            margins.append((half + np.sqrt(half**2 + bound * Z**2 * variance)) / bound)
        return margins
