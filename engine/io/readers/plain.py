"""Plain text: one text a line, or one a file."""

from collections.abc import Iterator

import pyarrow as pa

from engine.io.readers.header import find_header
from engine.io.source import File, Source, blocks
from export.errors import UsageError

FILE = "file"  # the column that tells which file a row is from
TEXT_SCHEMA = pa.schema([("text", pa.string())])
DOCUMENT_SCHEMA = TEXT_SCHEMA.insert(0, pa.field(FILE, pa.string()))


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


def read_document(file: File) -> Source:
    def text() -> str:
        with file.text() as lines:
            return "".join(lines)

    def batches() -> Iterator[pa.RecordBatch]:
        yield pa.record_batch([[file.partitions.get(FILE, file.name)], [text()]], DOCUMENT_SCHEMA)

    text()  # so that a wrong encoding is refused before any scoring
    return Source(DOCUMENT_SCHEMA, 1, batches)
