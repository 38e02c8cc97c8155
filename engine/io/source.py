"""What the readers take and give."""

import codecs
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from typing import TextIO, TypeVar

import pyarrow as pa

from engine.io.stores import Store
from engine.settings import ReadOptions
from export.errors import UsageError

BATCH_ROWS = 4096
BATCH_BYTES = 16 << 20
NUMBERS = {b"holds": b"numbers"}  # marks a column of ids or dates that is kept as text, but is not one to classify
JSON_TEXT = {b"holds": b"json"}  # marks a column that has no Arrow type, and is carried as JSON text
BARE_NA = {b"missing": b"NA"}  # marks a column in which NA stands without quotes, as R writes a missing value
QUESTION = b"question"  # a survey column's wording, by which it may be named too
VALUE_LABELS = b"value_labels"  # a coded column's names by their codes, as JSON
MAX_CELL_CHARACTERS = 200_000_000

Row = TypeVar("Row")


@dataclass(frozen=True)
class Source:
    """Rows that can be read any number of times."""

    schema: pa.Schema
    rows: int
    batches: Callable[[], Iterator[pa.RecordBatch]]
    paths: tuple[Path, ...] = ()  # its local files
    keys: tuple[str, ...] = ()  # its files in an object store
    checksum: Callable[[], str] = str  # reads its files to compute one

    @staticmethod
    def of(table: pa.Table) -> "Source":
        return Source(table.schema, len(table), lambda: iter(table.to_batches()))

    def select(self, names: list[str]) -> "Source":
        schema = pa.schema([self.schema.field(name) for name in names], self.schema.metadata)
        return replace(self, schema=schema, batches=lambda: (batch.select(names) for batch in self.batches()))

    def head(self, rows: int) -> "Source":
        def batches() -> Iterator[pa.RecordBatch]:
            left = rows
            for batch in self.batches():
                yield batch[:left]
                if (left := left - len(batch)) <= 0:
                    return

        return replace(self, rows=min(rows, self.rows), batches=batches)


@dataclass(frozen=True)
class File:
    store: Store
    name: str  # for messages
    options: ReadOptions
    expected: str  # a column by which the header of a table is recognised
    partitions: dict[str, str | None] = field(default_factory=dict)

    @contextmanager
    def characters(self, newline: str | None = None) -> Iterator[TextIO]:
        """A byte that does not fit the encoding is an error, never a guess."""
        encoding = self.options.encoding
        try:
            codec = "utf-8-sig" if codecs.lookup(encoding).name == "utf-8" else encoding
        except LookupError as error:
            raise UsageError(f"--encoding {encoding} is unknown. Usual ones are utf-8, cp1252 and utf-16.") from error
        try:
            with io.TextIOWrapper(self.store.stream(), codec, newline=newline) as stream:
                yield stream
        except UnicodeError as error:
            raise UsageError(
                f"{self.name} is not {encoding} text. "
                "Name its encoding with --encoding: Excel writes cp1252, or utf-16 for Unicode Text."
            ) from error

    @contextmanager
    def text(self, newline: str | None = None) -> Iterator[Iterator[str]]:
        """The file's lines."""
        with self.characters(newline) as stream:
            first = stream.readline()
            if "\0" in first:  # UTF-16 without a byte-order mark is valid UTF-8
                raise UnicodeError
            yield chain(filter(None, [first]), stream)


def blocks(rows: Iterable[Row], size: Callable[[Row], int]) -> Iterator[list[Row]]:
    """Rows in lists that are bounded in both count and size."""
    block, total = list[Row](), 0
    for row in rows:
        block.append(row)
        total += size(row)
        if len(block) >= BATCH_ROWS or total >= BATCH_BYTES:
            yield block
            block, total = [], 0
    if block:
        yield block


def is_marked(column: pa.Field, mark: dict[bytes, bytes]) -> bool:
    return mark.items() <= (column.metadata or {}).items()
