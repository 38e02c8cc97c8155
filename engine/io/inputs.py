"""Opens an input, of one file or many, as a single source."""

import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
from pyarrow.fs import LocalFileSystem

from engine.io.locate import is_uri, locate
from engine.io.readers.columnar import read_arrow, read_parquet
from engine.io.readers.delimited import read_delimited
from engine.io.readers.lines import read_jsonl, read_text
from engine.io.readers.workbook import read_workbook
from engine.io.source import File, Source
from engine.settings import Format, ReadOptions
from export.errors import UsageError

STANDARD_STREAM = "-"
READERS: dict[Format, Callable[[File], Source]] = {
    "parquet": read_parquet,
    "arrow": read_arrow,
    "csv": read_delimited,
    "tsv": read_delimited,
    "jsonl": read_jsonl,
    "txt": read_text,
    "xlsx": read_workbook,
}


@contextmanager
def open_input(
    name: str | Path, options: ReadOptions, expected: str | None = None, output: Path | None = None
) -> Iterator[Source]:
    """`expected` is a column that the input should have. A folder or glob leaves `output` out."""
    name, expected = str(name), expected or "text"
    with ExitStack() as stack:
        if name == STANDARD_STREAM:
            path = _spool(Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="nli-engine-"))))
            files = [File(LocalFileSystem(), str(path), "Standard input", options, expected)]
            format = options.format or _evident_format(files[0])
        else:
            with _reading("the input"):
                found = locate(name, options.format, output)
            single = len(found.partitions) == 1 and Path(name).is_file()
            files = [
                File(found.filesystem, path, name if single else path, options, expected, keys)
                for path, keys in found.partitions.items()
            ]
            format = found.format
        source = _combine(files, format)
        yield Source(
            source.schema,
            source.rows,
            source.batches,
            () if is_uri(name) and not name.startswith("file:") else tuple(Path(file.path) for file in files),
        )


def _spool(folder: Path) -> Path:
    """Standard input goes to disk first, because every reader passes over its file twice."""
    path = folder / "input"
    with path.open("w+b") as file:
        shutil.copyfileobj(sys.stdin.buffer, file)
        file.seek(0)
        gzipped = file.read(2) == b"\x1f\x8b"
    return path.rename(path.with_suffix(".gz")) if gzipped else path


def _evident_format(file: File) -> Format:
    with _reading(file.name), file.text() as lines:
        first = next(lines, "")
    if first.lstrip().startswith("{"):
        return "jsonl"
    if re.search(rf'(^|[,;\t|])[" ]*{re.escape(file.expected)}[" ]*($|[,;\t|])', first, re.IGNORECASE):
        return "csv"
    raise UsageError(
        "Standard input starts with neither a JSON object nor a header. "
        "Name its format, such as --format txt for one text a line."
    )


def _combine(files: list[File], format: Format) -> Source:
    sources = []
    for file in files:
        with _reading(f"{file.name} as {format}"):
            sources.append(READERS[format](file))
    keys = dict.fromkeys(key for file in files for key in file.partitions)
    try:
        schemas = [source.schema for source in sources]
        schema = pa.unify_schemas(schemas, promote_options="permissive") if len(files) > 1 else schemas[0]
    except pa.ArrowException as error:
        raise UsageError(f"The input's files do not fit together: {error}. Classify them one by one.") from error
    everywhere = set.intersection(*(set(source.schema.names) for source in sources))
    fields = [item if item.name in everywhere else item.with_nullable(True) for item in schema]
    schema = pa.schema(
        [*fields, *(pa.field(key, pa.string()) for key in keys if key not in schema.names)], schema.metadata
    )

    def batches() -> Iterator[pa.RecordBatch]:
        for file, source in zip(files, sources, strict=True):
            with _reading(f"{file.name} as {format}"):
                for batch in source.batches():
                    yield batch if batch.schema == schema else _conform(batch, schema, file)

    return replace(sources[0], schema=schema, rows=sum(source.rows for source in sources), batches=batches)


def _conform(batch: pa.RecordBatch, schema: pa.Schema, file: File) -> pa.RecordBatch:
    present = set(batch.schema.names)
    columns = [
        batch.column(item.name) if item.name in present else pa.repeat(file.partitions.get(item.name), len(batch))
        for item in schema
    ]
    return pa.RecordBatch.from_arrays(
        [column.cast(item.type) for column, item in zip(columns, schema, strict=True)], schema=schema
    )


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OSError) as error:
        raise UsageError(f"Cannot read {what}: {error}") from error
