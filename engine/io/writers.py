"""Writes results as Parquet, CSV or JSON Lines."""

import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from engine.io.sizes import compact, decoded_bytes
from engine.io.source import JSON_TEXT
from engine.settings import Format
from export.errors import UsageError

log = logging.getLogger(__name__)

ROW_GROUP_ROWS = 32_768
ROW_GROUP_BYTES = 32 << 20
# The writer keeps about 1 kB for each column of each row group until the end, so a wide table needs larger groups.
COLUMN_BYTES = 20_000
WIDE = 1000  # columns
JOINED_BATCHES = 16
MAX_DEPTH = 40
FORMULA = r"^([\t\r]|\s*[=+\-@＝＋－＠])"
NUMBER = r"^\s*[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?%?\s*$"


@dataclass(frozen=True)
class Table:
    schema: pa.Schema
    batches: Iterable[pa.RecordBatch]
    scores: Sequence[str] = ()  # the columns that CSV spreads out
    escape_formulas: bool = True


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


def write_jsonl(table: Table, sink: pa.NativeFile) -> dict[str, Any]:
    carried = {item.name for item in table.schema if item.metadata == JSON_TEXT}

    def line(row: dict[str, Any]) -> bytes:
        if not carried:
            return _json(row)
        values = (value.encode() if value and name in carried else _json(value) for name, value in row.items())
        return b"{%b}" % b",".join(_json(name) + b":" + value for name, value in zip(row, values, strict=True))

    for batch in table.batches:
        # Arrow spells times itself: Python's own lose the nanoseconds.
        columns = [column.cast(pa.string()) if _is_time(column.type) else column for column in batch.columns]
        sink.write(b"".join(line(row) + b"\n" for row in pa.record_batch(columns, batch.schema.names).to_pylist()))
    return {}


def write_csv(table: Table, sink: pa.NativeFile) -> dict[str, Any]:
    import pyarrow.compute as pc
    from pyarrow import csv

    guarded = 0

    def guard(cells: pa.Array) -> pa.Array:
        nonlocal guarded
        if not table.escape_formulas:
            return cells
        risky = pc.and_not(pc.match_substring_regex(cells, FORMULA), pc.match_substring_regex(cells, NUMBER))
        guarded += risky.true_count
        return pc.if_else(risky, pc.binary_join_element_wise("'", cells, ""), cells)

    spread = {name: [f"{name}.{label.name}" for label in table.schema.field(name).type] for name in table.scores}
    names = [name for column in table.schema.names for name in spread.get(column, [column])]
    if taken := set(chain(*spread.values())) & set(table.schema.names):
        raise UsageError(f"The input already has a column {min(taken)!r}. Rename the new columns with --prefix.")
    schema = pa.schema([(name, pa.string()) for name in guard(pa.array(names)).to_pylist()])
    csv.write_csv(schema.empty_table(), sink)
    for batch in table.batches:
        columns = []
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if name in spread:
                columns += column.flatten()
            else:
                is_number = pa.types.is_integer(column.type) or column.type in (pa.float32(), pa.float64())
                columns.append(column if is_number else guard(_as_text(column)))
        csv.write_csv(pa.record_batch(columns, names), sink, csv.WriteOptions(include_header=False))
    if guarded:
        log.info(
            "Put ' before %d cells that a spreadsheet would run as formulas; --no-escape-formulas writes them raw.",
            guarded,
        )
    return {"cells_guarded": guarded}


WRITERS: dict[Format | None, Callable[[Table, pa.NativeFile], dict[str, Any]]] = {
    "parquet": write_parquet,
    "csv": write_csv,
    "jsonl": write_jsonl,
}


def _as_text(column: pa.Array) -> pa.Array:
    try:
        return column.cast(pa.string())
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):  # lists, structs and raw bytes
        return pa.array([None if value is None else _json(value) for value in column.to_pylist()], pa.string())


def _is_time(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_time(kind)


def _json(value: Any) -> bytes:
    from pydantic_core import to_json

    return to_json(value, bytes_mode="base64", inf_nan_mode="null", fallback=str)
