"""Cuts a batch's attention into blocks, for the graph that a CPU runs.

A block is some queries with the keys that they may see. A pair is one block. In the shared layout a block holds a few
branches and a share of the trunk, and its keys are the trunk and those branches, so other branches cost it nothing.
"""

from collections.abc import Mapping

import numpy as np

KEY_COST = 13  # copying one key into a block costs about as much as this many scores
KEY_STEP = 8  # with keys in multiples of this, masked ones at the end change no bit of the result


def block_feed(feed: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The inputs of `BlockAttention`. A token's row is its place among the batch's real tokens."""
    real, readout = feed["attention_mask"], feed["readout"]
    rows, lengths = np.cumsum(real).reshape(real.shape) - 1, real.sum(1)
    if readout.any():
        found = [_blocks(int(length), own[own > 0]) for length, own in zip(lengths, readout, strict=True)]
        sequence = np.repeat(np.arange(len(found)), list(map(len, found)))[:, None]
        queries, keys = (_padded([block[side] for own in found for block in own]) for side in (0, 1))
    else:
        sequence = np.arange(len(real))[:, None]
        queries = keys = np.where(real, np.arange(real.shape[1]), -1)
    keys = np.pad(keys, [(0, 0), (0, -keys.shape[1] % KEY_STEP)], constant_values=-1)
    query_rows, used = rows[sequence, queries], queries >= 0
    slots = np.empty(lengths.sum(), np.int64)
    slots[query_rows[used]] = np.flatnonzero(used)
    sees = (keys >= 0)[:, None, :]
    if readout.any():
        sees = sees & feed["attends"][sequence[:, None], queries[:, :, None], keys[:, None, :]]
    return {
        "tokens": np.flatnonzero(real),
        "rows": rows,
        "query_rows": query_rows,
        "key_rows": rows[sequence, keys],
        "sees": sees,
        "slots": slots,
    }


def _blocks(length: int, starts: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Each block's queries and keys, in a sequence whose branches begin at `starts`."""
    trunk, edges = np.arange(starts[0]), np.append(starts, length)
    count = max(round((length * (length - len(trunk)) / (KEY_COST * len(trunk))) ** 0.5), 1)
    edges = np.unique(edges[np.abs(edges - np.linspace(len(trunk), length, count + 1)[:, None]).argmin(1)])
    branches = np.split(np.arange(length), edges)[1:-1]
    size = max(-(-length // len(branches)), np.diff(edges).max())
    shares = np.split(trunk, np.cumsum(size - np.diff(edges))[:-1])
    return [(np.append(share, own), np.append(trunk, own)) for share, own in zip(shares, branches, strict=True)]


def _padded(pieces: list[np.ndarray]) -> np.ndarray:
    sizes = np.array(list(map(len, pieces)))
    table = np.full((len(pieces), sizes.max()), -1)
    table[np.arange(sizes.max()) < sizes[:, None]] = np.concatenate(pieces)
    return table
