"""Several coders for each text: their majority, and how far they agree."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from engine.analysis.metrics import plain

ALPHA_DRAWS = 1000


@dataclass(frozen=True)
class Votes:
    """For each text, how many of its coders gave each label."""

    counts: sparse.csr_array  # [texts, labels]
    coders: np.ndarray  # [texts]
    codings: list[Counter[tuple[int, ...]]]  # [texts]: how many coders gave each set of labels
    places: np.ndarray  # [texts]: of each one's first row, ascending
    documents: np.ndarray  # [texts]
    people: int

    @staticmethod
    def of(
        labels: sparse.csr_array,
        keys: Sequence[object],
        coders: Sequence[str],
        places: np.ndarray,
        documents: np.ndarray,
    ) -> "Votes":
        """The arguments are by row. If a coder has a text twice, the first counts."""
        first: dict[object, int] = {}
        seen: dict[tuple[int, str], int] = {}
        for row, (key, coder) in enumerate(zip(keys, coders, strict=True)):
            seen.setdefault((first.setdefault(key, row), coder), row)
        starts, rows = np.array(list(first.values())), np.array(list(seen.values()))
        texts = np.searchsorted(starts, [start for start, _ in seen])
        members = sparse.csr_array((np.ones(len(rows)), (texts, rows)), (len(starts), len(keys)))
        codings = [Counter[tuple[int, ...]]() for _ in starts]
        for text, row in zip(texts.tolist(), rows.tolist(), strict=True):
            codings[text][_given(labels, row)] += 1
        return Votes(
            members @ labels.astype(float), members.sum(1), codings, places[starts], documents[starts], len(set(coders))
        )

    def majority(self, multi_label: bool) -> tuple[sparse.csr_array, np.ndarray]:
        """Each text's labels, and whether it has a tie. A single label needs only more votes than any other."""
        counts = self.counts.tocoo()
        bar = (self.coders / 2 if multi_label else self.counts.max(1).toarray().ravel())[counts.row]
        wins, level = counts.data >= bar, np.bincount(counts.row[counts.data == bar], minlength=len(self.coders))
        return sparse.csr_array((wins[wins], (counts.row[wins], counts.col[wins])), counts.shape), level > (
            not multi_label
        )

    def alpha(self, seed: int) -> tuple[float | None, Any]:
        """Krippendorff's nominal alpha, and a bootstrap over documents. Multi-label pools each label's yes or no."""
        twice = np.flatnonzero(self.coders > 1)
        if not len(twice):
            return None, None
        counts, coders = self.counts[twice], self.coders[twice]
        clashes = (counts.sum(1) * coders - counts.power(2).sum(1)) / (coders - 1)
        _, document = np.unique(self.documents[twice], return_inverse=True)

        def value(weights: np.ndarray) -> float:
            totals, size = weights @ counts, weights @ coders
            expected = totals @ (size - totals) / (size - 1)
            return float(1 - weights @ clashes / expected) if expected > 0 else np.nan

        random, size = np.random.default_rng(seed), document.max() + 1
        draws = [
            value(np.bincount(random.integers(size, size=size), minlength=size)[document]) for _ in range(ALPHA_DRAWS)
        ]
        interval = np.nanpercentile(draws, [2.5, 97.5]) if np.isfinite(draws).any() else np.array(np.nan)
        return plain(np.array(value(np.ones(len(twice))))), plain(interval)

    def beside(self, places: np.ndarray, chosen: sparse.csr_array) -> dict[str, Any]:
        """How often two coders of a text agree, and how often the model agrees with one. Both are on the same texts."""
        among, model = [], []
        for row, text in enumerate(np.searchsorted(self.places, places).tolist()):
            if (coders := (codings := self.codings[text]).total()) > 1:
                among.append(sum(count * (count - 1) for count in codings.values()) / (coders * (coders - 1)))
                model.append(codings[_given(chosen, row)] / coders)
        sides = {"among_coders": among, "model": model}
        return {name: {"agreement": float(np.mean(side))} for name, side in sides.items() if side}


def _given(labels: sparse.csr_array, row: int) -> tuple[int, ...]:
    own = slice(labels.indptr[row], labels.indptr[row + 1])
    return tuple(sorted(labels.indices[own][labels.data[own] > 0].tolist()))
