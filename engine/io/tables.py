"""Rows in memory, from any library, as an Arrow table."""

from typing import Any

import numpy as np
import pyarrow as pa

from export.errors import UsageError


def as_table(rows: Any, text_column: str) -> pa.Table:
    try:
        if isinstance(rows, dict) or hasattr(rows, "columns") or hasattr(rows, "schema"):
            return pa.table(rows)
        if hasattr(rows, "__arrow_c_stream__") and not hasattr(rows, "iloc"):
            return pa.table({text_column: pa.chunked_array(rows)})
        rows = [rows] if isinstance(rows, str) else rows if hasattr(rows, "__array__") else list(rows)
        texts = pa.array(rows, from_pandas=True) if len(rows) else pa.array([], pa.string())
        return pa.Table.from_struct_array(texts) if pa.types.is_struct(texts.type) else pa.table({text_column: texts})
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        raise UsageError(f"Expected strings or a table that Arrow can read: {error}") from error


def take(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """Arrow cannot take rows of a view type, and a `string` column holds only 2 GiB."""
    plain = {pa.string_view(): pa.large_string(), pa.string(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    fields = [item.with_type(plain.get(item.type, item.type)) for item in table.schema]
    return table.cast(pa.schema(fields, table.schema.metadata)).take(rows)
