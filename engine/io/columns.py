"""Finds a table's columns by name, and reads them as text."""

import pyarrow as pa

from engine.io.source import JSON_TEXT, NUMBERS
from export.errors import UsageError


def find_column(schema: pa.Schema, name: str) -> str:
    """The column called `name`; failing that, the one that differs only in case or outer spaces."""
    found = named(schema, name)
    if len(found) != 1:
        problem = f"{len(found)} columns called" if found else "no column"
        raise UsageError(f"The input has {problem} {name!r}. Its columns are: {_listing(schema.names)}.")
    return found[0]


def find_text_column(schema: pa.Schema, name: str | None) -> str:
    if name is None and not named(schema, "text"):
        candidates = [
            column.name for column in schema if _is_text(column.type) and column.metadata not in (NUMBERS, JSON_TEXT)
        ]
        if len(candidates) != 1:
            raise UsageError(
                f"The input has no column 'text'. Name the right one with --text-column: {_listing(schema.names)}."
            )
        return candidates[0]
    column = schema.field(find_column(schema, name or "text"))
    if not (_is_text(column.type) or column.type in (pa.null(), pa.binary(), pa.large_binary())):
        raise UsageError(
            f"The column {column.name!r} holds {column.type}, not text. Choose another with --text-column."
        )
    return column.name


def named(schema: pa.Schema, name: str) -> list[str]:
    exact = [column for column in schema.names if column == name]
    return exact or [column for column in schema.names if loose_name(column) == loose_name(name)]


def loose_name(name: str) -> str:
    return name.strip().casefold()


def _listing(names: list[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:30]) + (", …" if len(names) > 30 else "")


def _is_text(kind: pa.DataType) -> bool:
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
    )


def strings(batch: pa.RecordBatch | pa.Table, name: str) -> list[str]:
    column = batch.column(name)
    if batch.schema.field(name).metadata == JSON_TEXT:
        raise UsageError(
            f"The field {name!r} cannot be read as text: it holds several types. Give it one in all lines."
        )
    try:
        values = (column if _is_text(column.type) else column.cast(pa.large_string())).to_pylist()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeDecodeError) as error:
        raise UsageError(f"The column {name!r} ({column.type}) cannot be read as UTF-8 text: {error}") from error
    return [value or "" for value in values]
