"""Rows in memory, from any library, as an Arrow table."""

from collections.abc import Mapping, Sized
from typing import Any

import numpy as np
import pyarrow as pa

from export.errors import UsageError


def as_table(rows: Any, text_column: str) -> pa.Table:
    """A mapping is a table if all its values are columns, and otherwise one row."""
    try:
        if isinstance(rows, Mapping):
            columns = {name: rows[name] for name in rows}
            is_row = any(
                isinstance(value, str | bytes | Mapping) or not isinstance(value, Sized) for value in columns.values()
            )
            return pa.Table.from_pylist([columns]) if is_row else pa.table(columns)
        if hasattr(rows, "iloc") and not hasattr(rows, "columns"):  # as a frame, a Series keeps its index
            is_rows = any(isinstance(value, Mapping) for value in rows.dropna().iloc[:1])
            rows = type(rows.to_frame())(rows.tolist(), rows.index) if is_rows else rows.to_frame(text_column)
        if hasattr(rows, "with_format"):  # a Hugging Face data set, whose own table ignores a filter or a shuffle
            return rows.with_format("arrow")[:]
        if hasattr(rows, "columns") or hasattr(rows, "schema"):
            return pa.table(rows)
        if hasattr(rows, "__arrow_c_stream__"):
            return pa.table({text_column: pa.chunked_array(rows)})
        if not hasattr(rows, "__array__"):
            rows = [rows] if isinstance(rows, str) else [dict(row) if isinstance(row, Mapping) else row for row in rows]
        texts = pa.array(rows, from_pandas=True) if len(rows) else pa.array([], pa.string())
        return pa.Table.from_struct_array(texts) if pa.types.is_struct(texts.type) else pa.table({text_column: texts})
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        raise UsageError(f"Expected strings or a table that Arrow can read: {error}") from error


def take(table: pa.Table, rows: np.ndarray) -> pa.Table:
    """Arrow cannot take rows of a view type, and a `string` column holds only 2 GiB."""
    plain = {pa.string_view(): pa.large_string(), pa.string(): pa.large_string(), pa.binary_view(): pa.large_binary()}
    fields = [item.with_type(plain.get(item.type, item.type)) for item in table.schema]
    return table.cast(pa.schema(fields, table.schema.metadata)).take(rows)
