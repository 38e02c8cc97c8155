"""JSON objects as a table."""

from collections import Counter
from collections.abc import Iterator

import pyarrow as pa

from engine.io.columns import loose_name
from engine.io.readers.json_objects import JsonObject, json_objects
from engine.io.readers.plain import TEXT_SCHEMA
from engine.io.readers.shapes import Shape, by_field, json_column
from engine.io.source import File, Source, blocks
from export.errors import UsageError

MAX_SPARSE_FIELDS = 2000


def read_jsonl(file: File) -> Source:
    """The schema comes from every line, since a field may first appear in the last."""

    def records() -> Iterator[list[JsonObject]]:
        return blocks(json_objects(file), lambda item: item.characters)

    shapes, spellings, rows = dict[str, Shape](), Counter[str](), 0
    for block in records():
        rows += len(block)
        for name, values in by_field(item.fields for item in block).items():
            shapes.setdefault(name, Shape()).add(values)
            if loose_name(name) == loose_name(file.expected):
                spellings[name] += len(values)
                _require_one_type(file, name, shapes[name], block)
        if len(shapes) > max(MAX_SPARSE_FIELDS, 2 * max(len(item.fields) for item in block)):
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
        for block in records():
            objects = [item.fields for item in block]
            for record in objects if others else ():
                record.update((main, record[name]) for name in others if record.get(name) is not None)
            yield pa.record_batch(
                [json_column([record.get(item.name) for record in objects], item) for item in schema], schema
            )

    return Source(schema, rows, batches)


def _require_one_type(file: File, name: str, shape: Shape, block: list[JsonObject]) -> None:
    if str in shape.kinds and len(shape.kinds) > 1:
        odd = (item.line for item in block if not isinstance(item.fields.get(name), str | None))
        raise UsageError(
            f"{file.name}, line {next(odd, block[0].line)}: {name!r} is text only in some lines. Give it one type."
        )
