"""Uniform samples of an input's premises."""

from collections.abc import Sequence

import numpy as np

from engine.premises import Premise, Renderer
from engine.reading.source import Source


def sample_premises(source: Source, renderer: Renderer, rows: int, seed: int | Sequence[int]) -> list[Premise]:
    """The premises of up to `rows` rows drawn without replacement, in the order drawn. Blank rows give none."""
    drawn = np.random.default_rng(seed).choice(source.rows, min(rows, source.rows), replace=False)
    ascending, found, start = np.sort(drawn), {}, 0
    for batch in source.batches():
        here = ascending[slice(*np.searchsorted(ascending, [start, start + len(batch)]))].tolist()
        found.update({row: renderer.render(batch.slice(row - start, 1))[0] for row in here})
        start += len(batch)
    return [premise for row in drawn.tolist() if isinstance(premise := found[row], Premise)]
