"""The tests that a cascade must pass on a sample."""

from dataclasses import dataclass

import numpy as np
from scipy import special

RISK = 0.05  # of a run's output falling short of the promise
LABEL_ALARM = 0.01


def lower_bound(agreeing: int, rows: int, risk: float) -> float:
    """The exact one-sided binomial (Clopper-Pearson) bound on the rate of agreement."""
    return float(special.betaincinv(agreeing, rows - agreeing + 1, risk)) if agreeing else 0.0


@dataclass(frozen=True)
class Comparison:
    """A cascade's predictions beside exact scoring's. Both are [rows, labels] of bool."""

    ours: np.ndarray
    exact: np.ndarray

    @property
    def agreeing(self) -> int:
        return int((self.ours == self.exact).all(1).sum())

    @property
    def found(self) -> np.ndarray:
        return (self.ours & self.exact).sum(0)

    def keeps_rare_labels(self, target: float) -> bool:
        """Agreement alone would let a cascade ignore labels that few rows have."""
        found, held, floor = self.found, self.exact.sum(0), target**2
        minority = held <= len(self.exact) / 2
        together = found[minority].sum() >= floor * held[minority].sum()
        return bool(together and special.bdtr(found, held, floor).min() >= LABEL_ALARM)
