"""Finds the header of a table that a person saved: CSV or a worksheet."""

import logging
from collections import Counter
from collections.abc import Sequence

from engine.io.source import File
from export.errors import UsageError

log = logging.getLogger(__name__)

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
    if filled(top[index]) == 1:
        name = "".join(top[index]).strip()
        # Such a column would be taken as the only text column, and its first text lost.
        if (
            len(name.split()) > 2
            or name.endswith((".", "!", "?"))
            or find_header(top[index + 1 :], file.expected) is not None
        ):
            raise UsageError(
                f"{file.name}, line {index + 1}: {name[:60]!r} does not look like a header. Start the file "
                f"with the header {file.expected!r}, confirm this one with --text-column, or read one text a line "
                "with --format txt."
            )
    return index


def name_columns(header: Sequence[str], used: set[int], skipped: int, file: File) -> dict[int, str]:
    """Names by position. A column without a name stays only if it is `used`."""
    if skipped:
        log.info("%s: the header is row %d; the rows above it are left out.", file.name, skipped + 1)
    names = {
        i: name if name.strip() else f"column_{i + 1}" for i, name in enumerate(header) if name.strip() or i in used
    }
    name, count = Counter(names.values()).most_common(1)[0]
    if count > 1:
        raise UsageError(f"{file.name} has {count} columns called {name!r}. Rename all but one.")
    return names


def filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)
