"""Fits premises into the model's window: context is cut first, then the text is split or truncated."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from engine.text.premises import Part
from engine.text.tokens import Tokens
from export.errors import UsageError

OVERLAP = 64
# Hypotheses of similar length get the same windows, so that the shared layout can use one trunk for them.
SIZE_STEP = 32


@dataclass(frozen=True)
class Windows:
    """What the model reads. A pair that fits has one reading; a longer one has one for each window."""

    tokens: list[np.ndarray]
    pair: np.ndarray  # [readings], ascending
    window: np.ndarray  # [readings], into `tokens`
    truncated: np.ndarray  # [pairs], whether some of the text goes unread

    def mean(self, values: np.ndarray) -> np.ndarray:
        """[readings, ...] -> [pairs, ...], weighted by the windows' lengths."""
        return np.add.reduceat(values.T * self.shares(), self._starts(), -1).T

    def shares(self) -> np.ndarray:
        """[readings]: each window's share of its pair's tokens."""
        lengths = np.array([max(len(ids), 1) for ids in self.tokens], np.float64)[self.window]
        return lengths / np.add.reduceat(lengths, self._starts())[self.pair]

    def highest(self, values: np.ndarray) -> np.ndarray:
        return np.maximum.reduceat(values, self._starts())

    def _starts(self) -> np.ndarray:
        return np.flatnonzero(np.diff(self.pair, prepend=-1))


def fit_windows(
    premises: Sequence[Tokens], premise: np.ndarray, room: np.ndarray, *, truncate: bool, exact_room: bool
) -> Windows:
    """`premise` and `room` are [pairs]: each pair's premise, and how many tokens its hypothesis leaves for it."""
    tokens = [item.ids for item in premises]
    first, count, truncated = premise.copy(), np.ones(len(premise), np.int64), np.zeros(len(premise), bool)
    long = np.flatnonzero(np.array([len(ids) for ids in tokens])[premise] > room)
    size = (
        room[long]
        if exact_room
        else np.where(room[long] > 2 * SIZE_STEP, room[long] // SIZE_STEP * SIZE_STEP, room[long])
    )
    cases, case = np.unique(np.stack([premise[long], size], 1), axis=0, return_inverse=True)
    outcomes = np.zeros((len(cases), 3), np.int64)
    for outcome, (index, case_size) in zip(outcomes, cases, strict=True):
        windows = _split(premises[index], int(case_size), truncate)
        outcome[:] = len(tokens), 1 if truncate else len(windows), truncate and len(windows) > 1
        tokens += windows[: outcome[1]]
    first[long], count[long], truncated[long] = outcomes[case].T
    return Windows(tokens, np.repeat(np.arange(len(premise)), count), ranges(first, count), truncated)


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The concatenation of arange(start, start + length) for each start and length."""
    return np.repeat(starts - (np.cumsum(lengths) - lengths), lengths) + np.arange(lengths.sum())


def _split(premise: Tokens, size: int, truncate: bool) -> list[np.ndarray]:
    """Windows of at most `size` tokens. Each keeps the template's own words."""
    parts = np.full(len(premise.ids), Part.TEXT) if premise.parts is None else premise.parts
    template, text, context = (np.flatnonzero(parts == part) for part in Part)
    size -= len(template)
    if size < 1:
        raise UsageError("The premise template and the hypothesis leave no room for the text. Shorten one of them.")
    if len(text) <= size:
        centre = text if len(text) else np.zeros(1)
        distance = np.maximum(centre[0] - context, context - centre[-1])
        spans = [np.concatenate([text, context[np.argsort(distance, kind="stable")[: size - len(text)]]])]
    elif truncate:
        spans = [text[:size], text[size : 2 * size]]
    else:
        overlap = min(OVERLAP, size // 4)
        count = math.ceil((len(text) - overlap) / (size - overlap))
        starts = np.linspace(0, len(text) - overlap, count + 1).astype(int)
        spans = [text[start : end + overlap] for start, end in pairwise(starts)]
    return [premise.ids[np.sort(np.concatenate([template, span]))] for span in spans]
