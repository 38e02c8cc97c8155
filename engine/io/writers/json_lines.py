"""JSON Lines."""

from typing import Any

import pyarrow as pa

from engine.io.source import JSON_TEXT
from engine.io.writers.table import Table, json_bytes


def write_jsonl(table: Table, sink: pa.NativeFile) -> dict[str, Any]:
    carried = {item.name for item in table.schema if item.metadata == JSON_TEXT}

    def line(row: dict[str, Any]) -> bytes:
        if not carried:
            return json_bytes(row)
        values = (value.encode() if value and name in carried else json_bytes(value) for name, value in row.items())
        return b"{%b}" % b",".join(json_bytes(name) + b":" + value for name, value in zip(row, values, strict=True))

    for batch in table.batches:
        # Arrow spells times itself: Python's own lose the nanoseconds.
        columns = [column.cast(pa.string()) if _is_time(column.type) else column for column in batch.columns]
        sink.write(b"".join(line(row) + b"\n" for row in pa.record_batch(columns, batch.schema.names).to_pylist()))
    return {}


def _is_time(kind: pa.DataType) -> bool:
    return pa.types.is_timestamp(kind) or pa.types.is_time(kind)
