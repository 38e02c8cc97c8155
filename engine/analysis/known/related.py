"""Rows that must not straddle a split: those of one document, with one text, or of which one quotes the other."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cache

import numpy as np
from scipy import sparse
from scipy.sparse import csgraph

from engine.analysis.known.seen import normalized
from engine.text import Part, Premise

QUOTE_CHARACTERS = 16  # a shorter text, such as "Yes.", counts as quoted only where it is a whole context
BLOCKS = 20  # into which a chain of most of the rows is cut


def related_rows(premises: Sequence[Premise]) -> np.ndarray:
    """[pairs, 2]: a row, and the first row of a text that it repeats or has in its context."""
    first: dict[str, int] = {}
    pairs = [(row, first.setdefault(normalized(premise.text), row)) for row, premise in enumerate(premises)]
    by_start = defaultdict(list)
    for text in first:
        by_start[text[:QUOTE_CHARACTERS]].append(text)

    @cache
    def quoted(context: str) -> list[int]:
        starts = range(max(len(context) - QUOTE_CHARACTERS, 0) + 1)
        near = ((at, text) for at in starts for text in by_start.get(context[at : at + QUOTE_CHARACTERS], ()))
        return [first[text] for at, text in near if context.startswith(text, at)]

    for row, premise in enumerate(premises):
        pairs += [(row, other) for context in premise.pieces(Part.CONTEXT) for other in quoted(normalized(context))]
    return np.array(pairs, int).reshape(-1, 2)


def groups(documents: np.ndarray, related: np.ndarray) -> np.ndarray:
    """A number for each row, which the rows of related documents share.

    One chain can hold most rows, as when every sentence of a speech was coded. It could not be split whole, so it is
    cut into runs of neighbours, and `without_straddlers` then drops the rows at the cuts.
    """
    _, document, sizes = np.unique(documents, return_inverse=True, return_counts=True)
    graph = sparse.csr_array((np.ones(len(related)), document[related].T), (len(sizes), len(sizes)))
    _, group = csgraph.connected_components(graph, directed=False)
    if (rows := np.bincount(group, sizes)).max(initial=0) > len(documents) / 2:
        chain = csgraph.depth_first_order(graph, int(np.argmax(group == rows.argmax())), directed=False)[0]
        group[chain] = len(rows) + (np.cumsum(sizes[chain]) - sizes[chain]) * BLOCKS // rows.max()
    return group[document]


def without_straddlers(part: np.ndarray, related: np.ndarray) -> np.ndarray:
    """Of rows that are related and in different parts, only those in the earliest keep theirs. The others get -1."""
    earliest = part.copy()  # at a text's first row: among all the rows that have that text or quote it
    np.minimum.at(earliest, related[:, 1], part[related[:, 0]])
    kept = part.copy()
    kept[related[part[related[:, 0]] > earliest[related[:, 1]], 0]] = -1
    return kept
