"""CSV and TSV. Every value stays text, as typed.

Python's own parser reads them, because Arrow's swallows the rows after an unclosed quote and names no lines.
"""

import csv
from collections.abc import Callable, Iterable, Iterator
from itertools import islice
from typing import Any

import pyarrow as pa

from engine.io.readers.header import (
    TOP_ROWS,
    are_numbers,
    filled,
    find_header,
    first_row,
    name_columns,
    question_mark,
    survey_headers,
)
from engine.io.source import BARE_NA, MAX_CELL_CHARACTERS, NUMBERS, File, Source, blocks
from export.errors import UsageError

DELIMITERS = ",;\t|"
NO_DELIMITER = "\x1f"  # for one column, whose texts may hold any of the others unquoted
SURVEYED_ROWS = 200
SURVEYED_CHARACTERS = 4_000_000  # of a line that may be the header


def read_delimited(file: File) -> Source:
    csv.field_size_limit(max(csv.field_size_limit(), MAX_CELL_CHARACTERS))
    delimiter, skipped, header = _find_table(file)
    below = list(islice(_rows(file, delimiter, skipped, len(header)), SURVEYED_ROWS))
    survey = survey_headers(header, below, file)

    def body(edit: Callable[[str], str] | None = None) -> Iterator[list[str]]:
        return islice(_rows(file, delimiter, skipped, len(header), edit), len(survey), None)

    unnamed = {index for index, name in enumerate(header) if not name.strip()}
    used, with_na, rows = set[int](), set[int](), 0
    # A first pass finds a broken line before any work is spent, and where the spreadsheet's blank tail begins.
    # The parser does not tell which cells had quotes, so a quoted NA is hidden from it.
    for count, row in enumerate(body(lambda line: line.replace('"NA"', '"na"')), 1):
        if any(row) or row == [""]:
            rows = count
        if row and unnamed:
            used.update(index for index in unnamed if row[index])
        if "NA" in row:
            with_na.update(index for index, cell in enumerate(row) if cell == "NA")
    names = name_columns(header, used, skipped, file)

    def column(index: int) -> pa.Field:
        marks = question_mark(survey, index) | (BARE_NA if index in with_na else {})
        marks |= NUMBERS if are_numbers(row[index] for row in below[len(survey) :] if row) else {}
        return pa.field(names[index], pa.string(), metadata=marks or None)

    schema = pa.schema(map(column, names))

    def batches() -> Iterator[pa.RecordBatch]:
        for block in blocks((row or [""] for row in islice(body(), rows)), lambda row: sum(map(len, row))):
            columns = list(zip(*block, strict=True))
            yield pa.record_batch([columns[index] for index in names], schema)

    return Source(schema, rows, batches)


def _find_table(file: File) -> tuple[str, int, list[str]]:
    """The delimiter, the number of rows above the header (-1 if there is none), and the header."""
    with file.text(newline="") as lines:
        start = [line[:SURVEYED_CHARACTERS] for line in islice(lines, TOP_ROWS)]
    tops = {delimiter: list(_reader(file, start, delimiter)) for delimiter in DELIMITERS}
    if not file.options.header:
        # The last row may be cut off inside a quoted cell.
        widths = {key: {len(row) for row in top[: max(len(top) - 1, 2)] if row} or {1} for key, top in tops.items()}
        delimiter = max(widths, key=lambda key: (min(widths[key]) > 1, len(widths[key]) == 1, min(widths[key])))
        width = min(widths[delimiter])
        return delimiter if width > 1 else NO_DELIMITER, -1, [""] * width
    found = {
        delimiter: index for delimiter, top in tops.items() if (index := find_header(top, file.expected)) is not None
    }
    if not found:
        widest = max(tops, key=lambda delimiter: next(filter(None, map(filled, tops[delimiter])), 0))
        found = {widest: first_row(tops[widest], file)}
    delimiter = max(found, key=lambda delimiter: (-found[delimiter], len(tops[delimiter][found[delimiter]])))
    header = tops[delimiter][found[delimiter]]
    return delimiter if len(header) > 1 else NO_DELIMITER, found[delimiter], header


def _reader(file: File, lines: Iterable[str], delimiter: str, strict: bool = False) -> Any:
    return csv.reader(
        lines, delimiter=delimiter, strict=strict, quoting=csv.QUOTE_MINIMAL if file.options.quotes else csv.QUOTE_NONE
    )


def _rows(
    file: File, delimiter: str, skipped: int, width: int, edit: Callable[[str], str] | None = None
) -> Iterator[list[str]]:
    """The rows below the header. A blank line is a row, [], only in a table of one column."""
    with file.text(newline="") as lines:
        top = _reader(file, lines, delimiter)
        for _ in islice(top, skipped + 1):
            pass
        reader, line = _reader(file, map(edit, lines) if edit else lines, delimiter, strict=True), top.line_num + 1
        try:
            for row in reader:
                if len(row) == width or (width == 1 and not row):
                    yield row
                elif filled(row):
                    raise UsageError(
                        f"{file.name}, line {line}: {len(row)} cells, but the header has {width}. "
                        f"Put a text that holds {delimiter!r} or a line break in double quotes, and close every quote."
                    )
                line = top.line_num + reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise UsageError(
                    f"{file.name}, line {line}: a cell is over the limit of {MAX_CELL_CHARACTERS:,} characters. "
                    "Split it, or close its quote."
                ) from error
            raise UsageError(
                f"{file.name}, line {line}: a quote is not closed where its cell ends ({error}). "
                'Inside a quoted cell write "" for a quote. If this file quotes nothing, add --no-quotes.'
            ) from error
