"""Decides which sequences run together, and in what shape."""

import math
from collections.abc import Iterator

import numpy as np

from engine.text import Batch

ALIGNMENT = 8  # a GPU's fused attention needs lengths that are multiples of this
SHORT = 48  # tokens. Padding to this length costs attention next to nothing.


def batches(
    lengths: np.ndarray, budget: int, step: int, limit: int, *, coarse: bool = False
) -> Iterator[tuple[np.ndarray, int]]:
    """Each batch's sequences and padded length. A batch holds at most `budget` tokens, or one sequence.

    A sequence is padded to the next multiple of `step` (but not past `limit`) and never to a neighbour's length,
    so its arithmetic is the same in any company. The longest go first, so that all workers finish together.
    `coarse` keeps the shapes few, because a GPU plans for each new one.
    """
    padded = -(-lengths // step) * step
    padded = np.minimum(bucket(padded) if coarse else padded, np.maximum(lengths, limit))
    order = np.argsort(-padded, kind="stable")
    for equals in np.split(order, np.flatnonzero(np.diff(padded[order])) + 1):
        length = int(padded[equals[0]])
        most = max(budget // length, 1)
        most = most >> _dropped_bits(most) << _dropped_bits(most) if coarse else most
        edges = list(range(most, len(equals), most)) if coarse else math.ceil(len(equals) / most)
        for chosen in np.array_split(equals, edges):
            yield chosen, length


def packed_batches(lengths: np.ndarray, budget: int, workers: int) -> Iterator[tuple[np.ndarray, int]]:
    """Like `batches`, for a graph that drops the padding: lengths may differ, so a small call shares out evenly."""
    order = np.argsort(-lengths, kind="stable")
    ends = np.cumsum(lengths[order])
    count = -(-int(ends[-1]) // (budget * workers)) * workers
    share = (ends - lengths[order] // 2) * count // (ends[-1] + 1)
    for chosen in np.split(order, np.flatnonzero(np.diff(share)) + 1):
        while len(chosen):  # attention is still padded, so a long sequence keeps far shorter ones out of its batch
            longest = int(lengths[chosen[0]])
            alike = int((lengths[chosen] > (longest - SHORT) / 2).sum())
            yield chosen[:alike], longest
            chosen = chosen[alike:]


def bucket(sizes: np.ndarray) -> np.ndarray:
    """Rounds up to three significant bits: four sizes for each doubling."""
    step = 1 << _dropped_bits(sizes)
    return -(-sizes // step) * step


def bucketed(batch: Batch) -> Batch:
    """With its sequences and its readouts repeated up to a bucket's size."""
    shape = np.array(batch.feed["readout"].shape)
    rows, queries = ((0, int(more)) for more in bucket(shape) - shape)
    feed = {name: np.pad(values, [rows] + [(0, 0)] * (values.ndim - 1), "edge") for name, values in batch.feed.items()}
    readings = np.pad(batch.readings.reshape(shape), [rows, queries], constant_values=-1)
    return Batch(feed | {"readout": np.pad(feed["readout"], [(0, 0), queries], "edge")}, readings.ravel())


def _dropped_bits(sizes: np.ndarray | int) -> np.ndarray:
    return np.maximum(np.frexp(sizes)[1] - 3, 0)
