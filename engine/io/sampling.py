"""Uniform samples of an input."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from engine.io.source import Source
from engine.io.tables import take


def sample_rows(source: Source, rows: int, seed: int | Sequence[int]) -> pa.Table:
    """Up to `rows` rows drawn without replacement, in the order drawn."""
    return rows_at(source, np.random.default_rng(seed).choice(source.rows, min(rows, source.rows), replace=False))


def rows_at(source: Source, places: np.ndarray) -> pa.Table:
    ascending, found, start = np.sort(places), [take(source.schema.empty_table(), places[:0])], 0
    for batch in source.batches():
        here = ascending[slice(*np.searchsorted(ascending, [start, start + len(batch)]))]
        found += [take(pa.table(batch), here - start)] if len(here) else []
        start += len(batch)
    return pa.concat_tables(found).take(np.searchsorted(ascending, places))
