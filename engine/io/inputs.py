"""Opens an input, of one file or many, as a single source."""

import logging
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from engine.io.combining import combine
from engine.io.locate import is_uri, locate
from engine.io.readers.columnar import read_arrow, read_parquet
from engine.io.readers.delimited import read_delimited
from engine.io.readers.json_table import read_jsonl
from engine.io.readers.plain import read_document, read_text
from engine.io.readers.statistical import read_spss, read_stata
from engine.io.readers.workbook import read_workbook
from engine.io.records import read_beside
from engine.io.source import File, Source
from engine.io.stores import StandardInput, StoredFile
from engine.settings import Format, ReadOptions
from export.errors import UsageError
from export.identity import checksum

log = logging.getLogger(__name__)

STANDARD_STREAM = "-"
LONG_WINDOW = (
    ". It was compressed with a long window, as the Reddit dumps are. "
    "Pipe it in: zstd -dc --long=31 FILE | engine classify - -o out.parquet"
)
READERS: dict[Format, Callable[[File], Source]] = {
    "parquet": read_parquet,
    "arrow": read_arrow,
    "csv": read_delimited,
    "tsv": read_delimited,
    "jsonl": read_jsonl,
    "txt": read_text,
    "documents": read_document,
    "xlsx": read_workbook,
    "dta": read_stata,
    "sav": read_spss,
}


@contextmanager
def open_input(
    name: str | Path, options: ReadOptions, expected: str | None = None, output: Path | None = None
) -> Iterator[Source]:
    """`expected` is a column that the input should have. A folder or glob leaves `output` out."""
    name, expected, paths, keys = str(name), expected or "text", tuple[Path, ...](), tuple[str, ...]()
    with ExitStack() as stack:
        if name == STANDARD_STREAM:
            store = StandardInput(stack.enter_context(tempfile.TemporaryFile()))
            files = [File(store, "Standard input", options, expected)]
            format = options.format or _evident_format(files[0])
        else:
            with _reading("the input"):
                found = locate(name, options.format, output)
            single, format = len(found.partitions) == 1 and Path(name).is_file(), found.format
            files = [
                File(StoredFile(found.filesystem, path), name if single else path, options, expected, columns)
                for path, columns in found.partitions.items()
            ]
            if format == "txt" and not options.format and len(files) > 1:
                log.info("Each line of the %d files is a row. For one row a file, add --format documents.", len(files))
            if is_uri(name) and not name.startswith("file:"):
                keys = tuple(found.partitions)
            else:
                paths = tuple(map(Path, found.partitions))
        with _reading("the input"):
            versions = [file.store.version() for file in files]  # all of them, before any is read
        sources = [_read(file, format, version) for file, version in zip(files, versions, strict=True)]
        source = combine(files, sources)
        if records := paths and read_beside(paths[0]):
            source = replace(source, schema=source.schema.with_metadata(records))
        yield replace(source, paths=paths, keys=keys, checksum=lambda: _checksum(files))


def _evident_format(file: File) -> Format:
    with _reading(file.name), file.text() as lines:
        first = next(lines, "")
    if re.match(r"\s*(\{|\[\s*(\{|$))", first):
        return "jsonl"
    if re.search(rf'(^|[,;\t|])[" ]*{re.escape(file.expected)}[" ]*($|[,;\t|])', first, re.IGNORECASE):
        return "csv"
    raise UsageError(
        "Standard input starts with neither a JSON object nor a header. "
        "Name its format, such as --format txt for one text a line."
    )


def _read(file: File, format: Format, version: object) -> Source:
    """Every row that it gives is from that version of the file."""

    @contextmanager
    def unchanged() -> Iterator[None]:
        try:
            with _reading(f"{file.name} as {format}"):
                yield
        finally:  # also after an error, of which the change is then the cause
            if file.store.version() != version:
                raise UsageError(
                    f"{file.name} changed while it was being read. Run the command again when it is complete."
                )

    def batches() -> Iterator[pa.RecordBatch]:
        rest = source.batches()
        while True:
            with unchanged():
                batch = next(rest, None)
            if batch is None:
                return
            yield batch

    with unchanged():
        source = READERS[format](file)
    return replace(source, batches=batches)


def _checksum(files: list[File]) -> str:
    def pieces() -> Iterator[bytes]:
        for file in files:
            with _reading(file.name), file.store.open() as stream:
                yield repr((file.partitions, stream.size())).encode()
                yield from iter(partial(stream.read, 8 << 20), b"")

    return checksum(pieces())


@contextmanager
def _reading(what: str) -> Iterator[None]:
    try:
        yield
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError, OSError) as error:
        advice = LONG_WINDOW if "Frame requires too much memory" in str(error) else ""
        raise UsageError(f"Cannot read {what}: {error}{advice}") from error
