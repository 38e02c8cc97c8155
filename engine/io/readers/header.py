"""Finds the header of a table that a person saved: CSV or a worksheet."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence

from engine.io.source import QUESTION, File
from export.errors import UsageError

log = logging.getLogger(__name__)

QUALTRICS_HEADERS = {("StartDate", "Start Date"), ("ResponseId", "Response ID")}
TOP_ROWS = 30  # how far down a header may be


def find_header(top: Sequence[Sequence[str]], expected: str) -> int | None:
    """The row that names the expected column, if all that stands above it looks like a title."""
    widest = 0
    for index, row in enumerate(top):
        if expected.strip().casefold() in (cell.strip().casefold() for cell in row):
            # Otherwise this may be a row of data with that word in a cell, below a header that lacks it.
            set_apart = index > 0 and not filled(top[index - 1]) and all(map(filled, top[index + 1 : index + 2]))
            return index if set_apart or filled(row) > widest + (widest > 1) else None
        widest = max(widest, filled(row))
    return None


def first_row(top: Sequence[Sequence[str]], file: File) -> int:
    """The header of a table without the expected column."""
    index = next((index for index, row in enumerate(top) if filled(row)), None)
    if index is None:
        raise UsageError(f"{file.name} is empty. A table needs at least a header.")
    if _is_data(top[index], top[index + 1 :], file.expected):  # its text would be lost as a column's name
        raise UsageError(
            f"{file.name}, line {index + 1}: {max(top[index], key=len).strip()[:60]!r} does not look like a header. "
            "Add --no-header if it is data, or --format txt for one text a line. If it is the header, "
            "confirm it with --text-column."
        )
    return index


def _is_data(row: Sequence[str], below: Sequence[Sequence[str]], expected: str) -> bool:
    if filled(row) == 1:
        name = "".join(row).strip()
        return len(name.split()) > 2 or name.endswith((".", "!", "?")) or find_header(below, expected) is not None
    columns = zip(row, *(other for other in below if len(other) == len(row)), strict=True)
    above_numbers = [name for name, *cells in columns if name.strip() and are_numbers(cells)]
    return bool(above_numbers) and are_numbers(above_numbers)


def are_numbers(cells: Iterable[str]) -> bool:
    """Or dates, or ids without letters."""
    joined = "".join(cell for cell in cells if cell != "NA")
    return bool(joined) and not any(map(str.isalpha, joined))


def survey_headers(header: Sequence[str], below: Sequence[Sequence[str]], file: File) -> Sequence[Sequence[str]]:
    """The further header rows of a Qualtrics export: the questions, and in CSV the import ids."""
    has_ids = len(below) > 1 and filled(below[1]) and all("ImportId" in cell[:12] for cell in below[1] if cell)
    has_questions = below and QUALTRICS_HEADERS & set(zip(header, below[0], strict=False))
    if rows := below[: 2 if has_ids else 1 if has_questions else 0]:
        what = "the rows of questions and import ids are" if has_ids else "the row of questions is"
        log.info("%s is a Qualtrics export; %s left out.", file.name, what)
    return rows


def question_mark(survey: Sequence[Sequence[str]], index: int) -> dict[bytes, bytes]:
    return {QUESTION: survey[0][index].encode()} if survey else {}


def name_columns(header: Sequence[str], used: set[int], skipped: int, file: File) -> dict[int, str]:
    """Names by position. A column without a name stays only if it is `used`."""
    if skipped > 0:
        log.info("%s: the header is row %d; the rows above it are left out.", file.name, skipped + 1)
    names = {
        i: name if name.strip() else f"column_{i + 1}" for i, name in enumerate(header) if name.strip() or i in used
    }
    if not names:
        raise UsageError(f"{file.name} is empty.")
    name, count = Counter(names.values()).most_common(1)[0]
    if count > 1:
        raise UsageError(f"{file.name} has {count} columns called {name!r}. Rename all but one.")
    return names


def filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)
