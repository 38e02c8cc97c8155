"""What the writers take, and its flat form for those whose cells hold one value."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa

from export.errors import UsageError


@dataclass(frozen=True)
class Choices:
    """A column for a person to fill in."""

    column: str
    values: Sequence[str]
    strict: bool  # whether nothing else may be typed


@dataclass(frozen=True)
class Table:
    schema: pa.Schema
    batches: Iterable[pa.RecordBatch]
    scores: Sequence[str] = ()  # the columns that a flat format spreads out
    escape_formulas: bool = True
    choices: Choices | None = None  # a workbook offers them in a drop-down

    def flat_names(self) -> list[str]:
        spread = {name: [f"{name}.{label.name}" for label in self.schema.field(name).type] for name in self.scores}
        if taken := set(chain(*spread.values())) & set(self.schema.names):
            raise UsageError(f"The input already has a column {min(taken)!r}. Rename the new columns with --prefix.")
        return [name for column in self.schema.names for name in spread.get(column, [column])]

    def flat_columns(self, batch: pa.RecordBatch) -> list[pa.Array]:
        columns = zip(batch.schema.names, batch.columns, strict=True)
        return [part for name, column in columns for part in (column.flatten() if name in self.scores else [column])]


def is_number(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or kind in (pa.float32(), pa.float64())


def fits_a_double(column: pa.Array | pa.ChunkedArray) -> bool:
    """Excel and Stata keep every number as one, and would round a long id. Excel shows 15 digits."""
    import pyarrow.compute as pc

    if not pa.types.is_integer(column.type):
        return is_number(column.type)
    return all(abs(value or 0) < 10**15 for value in pc.min_max(column).as_py().values())


def as_text(column: pa.Array) -> pa.Array:
    try:
        return column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, structs and raw bytes
        return pa.array([None if value is None else json_bytes(value) for value in column.to_pylist()], pa.string())


def json_bytes(value: Any) -> bytes:
    from pydantic_core import to_json

    return to_json(value, bytes_mode="base64", inf_nan_mode="null", fallback=str)
