"""Decides which sequences run together."""

import math
from collections.abc import Iterator

import numpy as np


def batches(lengths: np.ndarray, budget: int, step: int, limit: int) -> Iterator[tuple[np.ndarray, int]]:
    """Each batch's sequences and padded length. A batch holds at most `budget` tokens, or one sequence.

    A sequence is padded to the next multiple of `step` (but not past `limit`) and never to a neighbour's length,
    so its arithmetic is the same in any company. The longest go first, so that all workers finish together.
    """
    padded = np.minimum(-(-lengths // step) * step, np.maximum(lengths, limit))
    order = np.argsort(-padded, kind="stable")
    for equals in np.split(order, np.flatnonzero(np.diff(padded[order])) + 1):
        length = int(padded[equals[0]])
        for chosen in np.array_split(equals, math.ceil(len(equals) / max(budget // length, 1))):
            yield chosen, length
