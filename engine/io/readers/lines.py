"""JSON Lines, and plain text with one text a line."""

import json
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from engine.io.readers.header import find_header
from engine.io.source import File, Source, blocks
from export.errors import UsageError

TEXT_SCHEMA = pa.schema([("text", pa.string())])
MISFITS = (pa.ArrowInvalid, pa.ArrowTypeError, OverflowError, UnicodeEncodeError)


def read_text(file: File) -> Source:
    def batches() -> Iterator[pa.RecordBatch]:
        with file.text() as lines:
            for block in blocks(lines, len):
                yield pa.record_batch([[line.removesuffix("\n") for line in block]], TEXT_SCHEMA)

    with file.text() as lines:
        cells = next(lines, "").split("\t")
    if not file.options.format and len(cells) > 1 and find_header([cells], file.expected) is not None:
        raise UsageError(
            f"{file.name} starts with the header of a table. Add --format tsv, or --format txt if it is a text."
        )
    return Source(TEXT_SCHEMA, sum(map(len, batches())), batches)


def read_jsonl(file: File) -> Source:
    """The schema comes from every line, since a field may first appear in the last."""

    def records() -> Iterator[dict[int, Any]]:
        with file.text() as lines:
            for block in blocks(enumerate(lines, 1), lambda line: len(line[1])):
                yield {number: _parse(file, number, line) for number, line in block if line.strip()}

    schema, rows = pa.schema([]), 0
    for block in filter(None, records()):
        rows += len(block)
        try:
            schema = _widen(schema, list(block.values()))
        except MISFITS as error:
            for number, record in block.items():  # again, one at a time, to name the line
                try:
                    schema = _widen(schema, [record])
                except MISFITS as cause:
                    raise UsageError(
                        f"{file.name}, line {number}: {cause}. Give each field one type in all lines."
                    ) from cause
            raise UsageError(
                f"{file.name}, lines {min(block)} to {max(block)}: {error}. Give each field one type."
            ) from error

    schema = schema if rows else TEXT_SCHEMA
    return Source(
        schema, rows, lambda: (pa.RecordBatch.from_pylist(list(block.values()), schema) for block in records())
    )


def _widen(schema: pa.Schema, records: list[Any]) -> pa.Schema:
    return pa.unify_schemas([schema, pa.schema(pa.array(records).type)], promote_options="permissive")


def _parse(file: File, number: int, line: str) -> dict[str, Any]:
    try:
        record = json.loads(line)
        problem = "it is not an object"
    except (ValueError, RecursionError) as error:
        record, problem = None, getattr(error, "msg", str(error))
    if not isinstance(record, dict):
        raise UsageError(
            f'{file.name}, line {number}: {problem}. JSON Lines has one object a line, such as {{"text": "…"}}.'
        )
    return record
