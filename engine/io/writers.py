"""Writes results as Parquet, CSV or JSON Lines."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from engine.settings import Format
from export.errors import UsageError

log = logging.getLogger(__name__)

ROW_GROUP_ROWS = 32_768
ROW_GROUP_BYTES = 32 << 20
FORMULA = r"^([\t\r]|\s*[=+\-@＝＋－＠])"
NUMBER = r"^\s*[+-]?(\d[\d.,]*|[.,]\d+)([eE][+-]?\d+)?%?\s*$"


@dataclass(frozen=True)
class Table:
    schema: pa.Schema
    batches: Iterable[pa.RecordBatch]
    scores: str = "scores"  # the column that CSV spreads out
    escape_formulas: bool = True


def write_parquet(table: Table, sink: pa.NativeFile) -> dict[str, Any]:
    try:
        writer = pq.ParquetWriter(sink, table.schema)
    except pa.ArrowNotImplementedError as error:
        raise UsageError(f"Parquet cannot hold one of the input's columns ({error}). Write .jsonl instead.") from error
    with writer:
        group, rows, size = [], 0, 0
        for batch in table.batches:
            group.append(batch)
            rows, size = rows + len(batch), size + batch.nbytes
            if rows >= ROW_GROUP_ROWS or size >= ROW_GROUP_BYTES:
                writer.write_table(pa.Table.from_batches(group))
                group, rows, size = [], 0, 0
        if group:
            writer.write_table(pa.Table.from_batches(group))
    return {}


def write_jsonl(table: Table, sink: pa.NativeFile) -> dict[str, Any]:
    for batch in table.batches:
        # Arrow spells times itself: Python's own lose the nanoseconds.
        columns = [column.cast(pa.string()) if _is_time(column.type) else column for column in batch.columns]
        sink.write(b"".join(_json(row) + b"\n" for row in pa.record_batch(columns, batch.schema.names).to_pylist()))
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

    labels = [f"{table.scores}.{label.name}" for label in table.schema.field(table.scores).type]
    names = [name for item in table.schema for name in (labels if item.name == table.scores else [item.name])]
    if taken := set(labels) & set(table.schema.names):
        raise UsageError(f"The input already has a column {min(taken)!r}. Rename the new columns with --prefix.")
    schema = pa.schema([(name, pa.string()) for name in guard(pa.array(names)).to_pylist()])
    csv.write_csv(schema.empty_table(), sink)
    for batch in table.batches:
        columns = []
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if name == table.scores:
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
