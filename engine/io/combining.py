"""Joins the files of a folder or a glob into one source, with one column for each name."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import chain

import pyarrow as pa

from engine.io.columns import loose_name, named, value_labels
from engine.io.readers.shapes import json_texts
from engine.io.sizes import slices
from engine.io.source import BARE_NA, BATCH_ROWS, JSON_TEXT, File, Source, is_marked
from export.errors import UsageError

PLAIN = {pa.string_view(): pa.large_string(), pa.binary_view(): pa.large_binary()}


def combine(files: list[File], sources: list[Source]) -> Source:
    names = _common_names([source.schema.names for source in sources])
    schemas = [
        pa.schema([item.with_name(names[item.name]) for item in source.schema], source.schema.metadata)
        for source in sources
    ]
    _require_expected(files, sources, schemas)
    _require_same_codes(files, schemas)
    schema = _unified(schemas) if len(files) > 1 else schemas[0]
    for key in dict.fromkeys(key for file in files for key in file.partitions if key not in schema.names):
        schema = schema.append(pa.field(key, pa.string()))

    def batches() -> Iterator[pa.RecordBatch]:
        for file, source, own in zip(files, sources, schemas, strict=True):
            for batch in source.batches():
                if batch.schema == schema:
                    yield batch
                else:
                    yield from (
                        _conform(some, schema, file) for some in slices(batch.rename_columns(own.names), BATCH_ROWS)
                    )

    return Source(schema, sum(source.rows for source in sources), batches)


def _common_names(headers: list[list[str]]) -> dict[str, str]:
    """Names that differ only in case or outer spaces get the first spelling, unless some file has both."""
    apart = {key for header in headers for key, count in Counter(map(loose_name, header)).items() if count > 1}
    first: dict[str, str] = {}
    return {
        name: name if loose_name(name) in apart else first.setdefault(loose_name(name), name)
        for name in dict.fromkeys(chain(*headers))
    }


def _require_expected(files: list[File], sources: list[Source], schemas: list[pa.Schema]) -> None:
    """Otherwise the texts of a file that calls their column something else would pass as empty."""
    has = [bool(named(schema, files[0].expected)) for schema in schemas]
    for file, source, found in zip(files, sources, has, strict=True):
        if source.rows and any(has) and not found:
            raise UsageError(
                f"{file.name} has no column {file.expected!r}, and {files[has.index(True)].name} has. "
                "Give the column one name in all files, or leave that file out with a glob."
            )


def _require_same_codes(files: list[File], schemas: list[pa.Schema]) -> None:
    """The first file's value labels serve for all."""
    first: dict[str, dict[str, str]] = {}
    for file, schema in zip(files, schemas, strict=True):
        for item in schema:
            if pa.types.is_string(item.type) or not (own := value_labels(schema, item.name)):
                continue
            if first.setdefault(item.name, own) != own:
                raise UsageError(
                    f"The codes in {item.name!r} have other names in {file.name} than in the files before it. "
                    "Give the files one by one."
                )


def _unified(schemas: list[pa.Schema]) -> pa.Schema:
    kinds, counts = defaultdict(set), Counter(name for schema in schemas for name in schema.names)
    for item in chain(*schemas):
        kinds[item.name].add(item.type)
    carried = {item.name for item in chain(*schemas) if item.metadata == JSON_TEXT}

    with_na = {item.name for item in chain(*schemas) if is_marked(item, BARE_NA)}

    def comparable(item: pa.Field) -> pa.Field:
        kind = item.type
        if item.name in with_na:
            item = item.with_metadata((item.metadata or {}) | BARE_NA)
        if item.name in carried:
            return pa.field(item.name, pa.string(), metadata=JSON_TEXT)
        if len(kinds[item.name]) > 1:
            kind = kind.value_type if pa.types.is_dictionary(kind) else kind
            kind = PLAIN.get(kind, kind)
        return item.with_type(kind).with_nullable(item.nullable or counts[item.name] < len(schemas))

    try:
        plain = [pa.schema(map(comparable, schema), schema.metadata) for schema in schemas]
        return pa.unify_schemas(plain, promote_options="permissive")
    except pa.ArrowException as error:
        raise UsageError(f"The input's files do not fit together: {error}. Classify them one by one.") from error


def _conform(batch: pa.RecordBatch, schema: pa.Schema, file: File) -> pa.RecordBatch:
    own, columns = {item.name: item for item in batch.schema}, []
    for item in schema:
        column = batch.column(item.name) if item.name in own else pa.repeat(file.partitions.get(item.name), len(batch))
        if item.metadata == JSON_TEXT and item.name in own and own[item.name].metadata != JSON_TEXT:
            column = json_texts(column.to_pylist())
        try:
            columns.append(column.cast(item.type))
        except pa.ArrowException as error:
            raise UsageError(
                f"The column {item.name!r} of {file.name} does not fit the other files: {error}"
            ) from error
    return pa.RecordBatch.from_arrays(columns, schema=schema)
