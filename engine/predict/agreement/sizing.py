"""How many rows to fit on and to certify on: as many as this corpus repays. Costs are in exactly scored rows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import special

from engine.predict.agreement.cascade import Cascade

MIN_FIT_ROWS = 100
MINORITY_ROWS = 40  # a sample should hold this many rows of labels other than the majority's, to test their recall
SURPRISES = 0.04  # of the allowed disagreement: mistakes that a fit on few rows does not foresee


@dataclass(frozen=True)
class Rung:
    cascade: Cascade
    cost: float  # of a row
    wrong: float  # the share of rows that it is expected to get wrong


def fit_rows(texts: int) -> int:
    """A cascade's cost falls with about the fourth root of the rows that it was fitted to."""
    return max(round((texts / 5) ** 0.8), MIN_FIT_ROWS)


def smallest_sample(target: float, risk: float) -> int:
    """It passes only if every row agrees."""
    return math.ceil(math.log(risk) / math.log(target))


def largest_sample(target: float, texts: int) -> int:
    return math.ceil(max(125 / math.sqrt(1 - target), 12 / (1 - target), (texts / 3) ** (2 / 3)))


def sample_size(rungs: Sequence[Rung], texts: int, minority: float, target: float, risk: float) -> int:
    """The size at which the whole run is cheapest: a larger sample costs more, and lets a cheaper rung pass.

    `minority` is the share of rows with another label than the majority's.
    """
    most = largest_sample(target, texts)
    least = max(smallest_sample(target, risk), int(min(MINORITY_ROWS / (minority + 1e-9), most, texts / 4)))
    sizes = np.unique(np.geomspace(least, max(most, least), 200).round().astype(int))[:, None]
    allowed = (special.bdtr(np.minimum(np.arange(sizes.max() * (1 - target)), sizes), sizes, 1 - target) <= risk).sum(1)
    costs, wrong = np.array([rung.cost for rung in rungs]), np.maximum.accumulate([rung.wrong for rung in rungs])
    passing = special.bdtr(allowed[:, None] - 1, sizes, wrong + SURPRISES * (1 - target))  # [sizes, rungs]
    left = texts * np.exp(-sizes[:, 0] / texts)  # rows are drawn with replacement
    totals = (texts - left) * (1 + costs[0]) + left * (1 + passing @ np.diff(costs, prepend=1))
    return int(sizes[np.argmin(totals), 0])
