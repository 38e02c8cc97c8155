"""JSON Lines, and plain text with one text a line."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from engine.io.columns import loose_name
from engine.io.readers.header import find_header
from engine.io.readers.shapes import Shape, by_field, json_column
from engine.io.source import File, Source, blocks
from export.errors import UsageError

MAX_SPARSE_FIELDS = 2000
MAX_LINE_CHARACTERS = 500_000_000  # an Arrow string holds 2 GB
# One half of a surrogate pair without the other, as is left when a text is cut in the middle of an emoji.
HALF_EMOJI = re.compile(r"\\ud[89ab]..(?!\\ud[c-f])|\\ud[c-f](?<!\\ud[89ab]..\\ud.)", re.IGNORECASE)
TEXT_SCHEMA = pa.schema([("text", pa.string())])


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

    shapes, spellings, rows = dict[str, Shape](), Counter[str](), 0
    for block in filter(None, records()):
        rows += len(block)
        for name, values in by_field(block.values()).items():
            shapes.setdefault(name, Shape()).add(values)
            if loose_name(name) == loose_name(file.expected):
                spellings[name] += len(values)
                _require_one_type(file, name, shapes[name], block)
        if len(shapes) > max(MAX_SPARSE_FIELDS, 2 * max(map(len, block.values()))):
            raise UsageError(
                f"{file.name} has over {MAX_SPARSE_FIELDS:,} different fields, of which each line has only some. "
                "Put them inside one field, as an object."
            )
    # `text` in some lines and `Text` in others is one column.
    main, *others = list(spellings) if 0 < spellings.total() <= rows else [""]
    schema = (
        pa.schema([shape.field(name) for name, shape in shapes.items() if name not in others]) if rows else TEXT_SCHEMA
    )
    if others:
        schema = schema.set(schema.get_field_index(main), pa.field(main, pa.string()))

    def batches() -> Iterator[pa.RecordBatch]:
        for block in filter(None, records()):
            for record in block.values() if others else ():
                record.update((main, record[name]) for name in others if record.get(name) is not None)
            yield pa.record_batch(
                [json_column([record.get(item.name) for record in block.values()], item) for item in schema], schema
            )

    return Source(schema, rows, batches)


def _require_one_type(file: File, name: str, shape: Shape, block: dict[int, Any]) -> None:
    if str in shape.kinds and len(shape.kinds) > 1:
        odd = (number for number, record in block.items() if not isinstance(record.get(name), str | None))
        raise UsageError(
            f"{file.name}, line {next(odd, min(block))}: {name!r} is text only in some lines. Give it one type."
        )


def _parse(file: File, number: int, line: str) -> dict[str, Any]:
    if len(line) > MAX_LINE_CHARACTERS:
        raise UsageError(
            f"{file.name}, line {number} is over the limit of {MAX_LINE_CHARACTERS:,} characters. Split it."
        )
    try:
        record = json.loads(line)
        if "\\u" in line and HALF_EMOJI.search(line):
            record = json.loads(
                json.dumps(record, ensure_ascii=False).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
            )
        problem = "it is not an object"
    except (ValueError, RecursionError) as error:
        record, problem = None, getattr(error, "msg", str(error))
    if not isinstance(record, dict):
        raise UsageError(
            f'{file.name}, line {number}: {problem}. JSON Lines has one object a line, such as {{"text": "…"}}.'
        )
    return record
