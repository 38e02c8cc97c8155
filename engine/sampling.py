"""Uniform samples of an input."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from engine.premises import Premise, Renderer
from engine.reading.source import Source


def sample_rows(source: Source, rows: int, seed: int | Sequence[int]) -> pa.Table:
    """Up to `rows` rows drawn without replacement, in the order drawn."""
    drawn = np.random.default_rng(seed).choice(source.rows, min(rows, source.rows), replace=False)
    ascending, found, start = np.sort(drawn), [take(source.schema.empty_table(), drawn[:0])], 0
    for batch in source.batches():
        here = ascending[slice(*np.searchsorted(ascending, [start, start + len(batch)]))]
        found += [take(pa.table(batch), here - start)] if len(here) else []
        start += len(batch)
    return pa.concat_tables(found).take(np.searchsorted(ascending, drawn))


def sample_premises(source: Source, renderer: Renderer, rows: int, seed: int | Sequence[int]) -> list[Premise]:
    """Blank rows give none."""
    narrow = replace(
        source,
        schema=pa.schema([source.schema.field(name) for name in renderer.columns]),
        batches=lambda: (batch.select(renderer.columns) for batch in source.batches()),
    )
    return [premise for premise in renderer.render(sample_rows(narrow, rows, seed)) if isinstance(premise, Premise)]


def take(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """Arrow cannot take rows of a view type, and a `string` column holds only 2 GiB."""
    plain = {pa.string_view(): pa.large_string(), pa.string(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    fields = [item.with_type(plain.get(item.type, item.type)) for item in table.schema]
    return table.cast(pa.schema(fields, table.schema.metadata)).take(rows)
