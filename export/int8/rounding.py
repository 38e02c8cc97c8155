"""Rounds a weight matrix to integers so that its products, not its entries, stay close (SmoothQuant and GPTQ)."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

# Without VNNI, x86 adds the products of inputs 2k and 2k + 1 in 16 bits (VPMADDUBSW), and 255 × 128 just fits.
# Limiting each such couple of weights, rather than each weight to half of that, nearly halves the rounding step.
MAX_COUPLE = 128
MAX_WEIGHT = 127
DAMPING = 0.05
BLOCK = 64
GROUP = 1024  # most inputs that make up for each other's errors; time and memory grow with its square


class Moments:
    """Running statistics of the rows that reach a matrix product. Only inputs of one group are compared."""

    def __init__(self, width: int) -> None:
        self.rows = 0
        self._sum = np.zeros(width)
        self.groups = [slice(start, min(start + GROUP, width)) for start in range(0, width, GROUP)]
        self._products = [np.zeros((own.stop - own.start,) * 2, np.float32) for own in self.groups]

    def add(self, x: np.ndarray) -> None:
        """`x` is [rows, width]."""
        self.rows += len(x)
        self._sum += x.sum(0, dtype=np.float64)
        for own, products in zip(self.groups, self._products, strict=True):
            products += x[:, own].T @ x[:, own]

    @property
    def mean(self) -> np.ndarray:
        return self._sum / self.rows

    @property
    def variance(self) -> np.ndarray:
        return np.concatenate(list(map(np.diag, self._products))) / self.rows - self.mean**2

    def covariances(self) -> Iterator[tuple[slice, np.ndarray]]:
        for own, products in zip(self.groups, self._products, strict=True):
            yield own, products / self.rows - np.outer(self.mean[own], self.mean[own])


@dataclass(frozen=True)
class Rounded:
    """x @ weight  ≈  (x - centre) * gain @ integers * scales + shift"""

    integers: np.ndarray  # [inputs, outputs]
    scales: np.ndarray  # [outputs]
    shift: np.ndarray  # [outputs]


def smoothing_gain(weight: np.ndarray, variance: np.ndarray) -> np.ndarray:
    """DeBERTa has a few channels far larger than the rest. This gain moves half of that imbalance into the weights."""
    spread = np.sqrt(np.maximum(variance, 0))
    spread = np.maximum(spread, 0.5 * np.median(spread) + 1e-8)  # a channel quiet in the sample may not stay so
    return np.sqrt((np.sqrt(np.square(weight).mean(1)) + 1e-8) / spread).astype(np.float32)


def round_weight(weight: np.ndarray, moments: Moments, centre: np.ndarray, gain: np.ndarray) -> Rounded:
    """`weight` is [inputs, outputs]; `moments` describe x. An input whose gain is 0 is left out."""
    smoothed = (weight / np.where(gain, gain, 1)[:, None]).astype(np.float32)
    couples = np.pad(smoothed, ((0, len(smoothed) % 2), (0, 0))).reshape(-1, 2, smoothed.shape[1])
    largest = np.maximum(np.abs(couples.sum(1)).max(0), np.abs(smoothed).max(0))
    scales = np.maximum(largest, 1e-12) / MAX_WEIGHT
    groups = ((smoothed[own] / scales, found * np.outer(gain[own], gain[own])) for own, found in moments.covariances())
    integers, mean = np.vstack([_compensate(*group) for group in groups]), moments.mean
    shift = mean @ weight - (mean - centre) * gain @ integers * scales  # exact for the average row
    return Rounded(integers, scales, shift.astype(np.float32))


def _compensate(weight: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """Round the loudest input's row first, and let the rows still to come make up for each error."""
    order = np.argsort(-np.diag(covariance))
    covariance = covariance[np.ix_(order, order)]
    covariance[np.diag_indices(len(order))] += DAMPING * np.diag(covariance).mean() + 1e-12
    # covariance = U D Uᵀ with U unit upper triangular; column i says how row i absorbs the earlier rows' errors.
    upper = np.linalg.cholesky(covariance[::-1, ::-1])[::-1, ::-1]
    absorbs = np.ascontiguousarray((upper / np.diag(upper)).T, np.float32)
    weight = weight[order]
    errors, integers = np.zeros_like(weight), np.zeros((len(weight) + 1, weight.shape[1]), np.float32)
    for start in range(0, len(order), BLOCK):
        targets = weight[start : start + BLOCK] + absorbs[start : start + BLOCK, :start] @ errors[:start]
        for row, target in enumerate(targets, start):
            partner = integers[order[row] ^ 1]  # 0 until its own turn
            low, high = np.maximum(-MAX_COUPLE - partner, -MAX_WEIGHT), np.minimum(MAX_COUPLE - partner, MAX_WEIGHT)
            rounded = np.clip(np.rint(target + absorbs[row, start:row] @ errors[start:row]), low, high)
            errors[row], integers[order[row]] = weight[row] - rounded, rounded
    return integers[:-1].astype(np.int8)
