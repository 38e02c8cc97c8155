"""Parquet, in row groups of bounded size."""

from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from engine.io.sizes import compact, decoded_bytes
from engine.io.writers.table import Table
from export.errors import UsageError

ROW_GROUP_ROWS = 32_768
ROW_GROUP_BYTES = 32 << 20
# The writer keeps about 1 kB for each column of each row group until the end, so a wide table needs larger groups.
COLUMN_BYTES = 20_000
WIDE = 1000  # columns
JOINED_BATCHES = 16
MAX_DEPTH = 40


def write_parquet(table: Table, sink: pa.NativeFile) -> dict[str, Any]:
    columns = sum(_leaves(item.name, item.type) for item in table.schema)
    wide = {"use_dictionary": table.schema.names, "write_statistics": table.schema.names} if columns > WIDE else {}
    try:
        writer = pq.ParquetWriter(sink, table.schema, **wide)
    except pa.ArrowNotImplementedError as error:
        raise UsageError(f"Parquet cannot hold one of the input's columns ({error}). Write .jsonl instead.") from error
    with writer:
        group, rows, size = [], 0, 0
        for batch in table.batches:
            group.append(compact(batch))
            rows, size = rows + len(batch), size + decoded_bytes(batch)
            if columns > WIDE and len(group) > 1 and len(group[-2]) <= len(batch) * JOINED_BATCHES:
                group[-2:] = [pa.concat_batches(group[-2:])]  # each array of a small batch weighs more than its values
            if rows >= ROW_GROUP_ROWS or size >= max(ROW_GROUP_BYTES, columns * COLUMN_BYTES):
                writer.write_table(pa.Table.from_batches(group))
                group, rows, size = [], 0, 0
        if group:
            writer.write_table(pa.Table.from_batches(group))
    return {}


def _leaves(name: str, kind: pa.DataType, depth: int = 0) -> int:
    """How many of Parquet's own columns it takes. Arrow would write one of any depth, and then refuse to read it."""
    if depth > MAX_DEPTH:
        raise UsageError(
            f"The column {name!r} is nested over {MAX_DEPTH} levels deep, too deep for Parquet. Write .jsonl."
        )
    return sum(_leaves(name, kind.field(index).type, depth + 1) for index in range(kind.num_fields)) or 1
