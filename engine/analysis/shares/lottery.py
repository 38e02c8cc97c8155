"""Draws rows with known, unequal probabilities, in one pass and in bounded memory."""

import numpy as np

from export.errors import UsageError
from export.identity import digest

TRUST = 0.4  # the weight of a row's own scores against the corpus's mean. The rest protects against a poor model.
LEAST_IN_A_GROUP = 2


def telling(scores: np.ndarray, means: np.ndarray) -> np.ndarray:
    """[rows]: how much coding each row would tell. It is the spread of its labels, each against that label's own."""
    means = np.clip(means, 0.3 / len(means) * means.sum() + 1e-4, 0.999).astype(np.float32)
    chances = TRUST * np.clip(scores, 0, 1) + (1 - TRUST) * means
    return np.sqrt((chances * (1 - chances)) @ (1 / (means * (1 - means))))


def teaching(scores: np.ndarray, chosen: np.ndarray, predicted: np.ndarray, multi_label: bool) -> np.ndarray:
    """[rows]: doubtful rows weigh more, and so do those of labels that are seldom `predicted`."""
    if multi_label:
        doubt = 2 * np.minimum(scores, 1 - scores).max(1)
    else:
        second, best = np.partition(scores, -2, axis=1)[:, -2:].T
        doubt = second / np.maximum(best, 1e-6)
    counts = np.where(chosen, predicted, predicted.max() + 1).min(1)
    return (0.1 + doubt) / np.sqrt(counts + predicted.mean() / 10 + 1)


def allotted(sizes: np.ndarray, rows: int) -> np.ndarray:
    """How many rows each group gets: in proportion to its size, but no fewer than half of an equal part."""
    if rows >= sizes.sum():
        return sizes.copy()
    groups = int(np.count_nonzero(sizes))
    if rows < LEAST_IN_A_GROUP * groups:
        raise UsageError(f"-n is {rows}, too few for {groups:,} groups. Draw at least {LEAST_IN_A_GROUP * groups:,}.")
    least, low, high = max(rows // (2 * groups), LEAST_IN_A_GROUP), 0.0, 1.0
    for _ in range(60):
        rate = (low + high) / 2
        wanted = np.minimum(np.maximum(rate * sizes, least), sizes)
        low, high = (rate, high) if wanted.sum() <= rows else (low, rate)
    counts = np.floor(wanted + 1e-9).astype(int)
    counts[np.argsort(counts - wanted, kind="stable")[: rows - counts.sum()]] += 1
    return counts


class Lottery:
    """Priority sampling (Duffield, Lund and Thorup 2007), within each group.

    A row's priority is its weight over a uniform number. The highest win, and the best loser sets their probabilities.
    """

    def __init__(self, counts: np.ndarray, seed: object) -> None:
        # Hashed, since a corpus that was itself ordered with the same seed would match these numbers row by row.
        self._counts, self._random = counts, np.random.default_rng(list(digest("lottery", seed)))
        self._bars = np.zeros(len(counts))  # each group's best losing priority
        self._held = np.zeros(0, [("place", int), ("group", int), ("weight", float), ("priority", float)])

    def add(self, places: np.ndarray, groups: np.ndarray, weights: np.ndarray) -> None:
        priorities = weights / (1 - self._random.random(len(places)))
        new = np.rec.fromarrays([places, groups, weights, priorities], self._held.dtype)
        self._held = np.concatenate([self._held, new[priorities > self._bars[groups]]])
        if len(self._held) > 2 * self._counts.sum():
            self._drop_losers()

    def drawn(self) -> tuple[np.ndarray, np.ndarray]:
        """The winners' places and probabilities. They are shuffled, so that the first half is a sample too."""
        self._drop_losers()
        held = self._random.permutation(self._held)
        return held["place"], held["weight"] / np.maximum(self._bars[held["group"]], held["weight"])

    def ranked(self) -> np.ndarray:
        """The winners' places, each group's highest priority first."""
        self._drop_losers()
        return self._held["place"]

    def _drop_losers(self) -> None:
        held = self._held[np.lexsort((-self._held["priority"], self._held["group"]))]
        wins = np.arange(len(held)) - np.searchsorted(held["group"], held["group"]) < self._counts[held["group"]]
        np.maximum.at(self._bars, held["group"][~wins], held["priority"][~wins])
        self._held = held[wins]
