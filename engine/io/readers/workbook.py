"""Excel workbooks. A worksheet is read whole; the format stops at a million rows."""

import logging
from typing import Any

import pyarrow as pa

from engine.io.readers.header import TOP_ROWS, find_header, first_row, name_columns, question_mark, survey_headers
from engine.io.source import BATCH_ROWS, File, Source
from export.errors import UsageError

log = logging.getLogger(__name__)


def read_workbook(file: File) -> Source:
    cells = _worksheet(file)
    top = _top(cells)
    skipped = find_header(top, file.expected) if file.options.header else -1
    skipped = first_row(top, file) if skipped is None else skipped
    header = top[skipped] if file.options.header else [""] * len(top[0])
    survey = survey_headers(header, top[skipped + 1 :], file)
    body = cells[skipped + 1 + len(survey) :]
    columns = [[_value(row[index]) for row in body] for index in range(len(header))]
    used = {index for index, column in enumerate(columns) if any(value is not None for value in column)}
    names = name_columns(header, used, skipped, file)
    arrays = {index: _array(columns[index]) for index in names}
    fields = [pa.field(names[i], array.type, metadata=question_mark(survey, i) or None) for i, array in arrays.items()]
    table = pa.table(list(arrays.values()), pa.schema(fields))
    return Source(table.schema, len(table), lambda: iter(table.to_batches(BATCH_ROWS)))


def _worksheet(file: File) -> list[list[Any]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with file.store.open() as stream:
            book = CalamineWorkbook.from_filelike(stream)
    except CalamineError as error:
        raise UsageError(
            f"{file.name} is not a readable workbook ({error}). Save it again as .xlsx, without a password."
        ) from error
    sheets, unreadable = list[list[list[Any]]](), {}
    for name in (name for name in book.sheet_names if file.options.sheet in (None, name)):
        try:
            sheets += filter(None, [book.get_sheet_by_name(name, load_merged_cells=False).to_python()])
        except CalamineError as error:  # as when one stray cell makes a sheet billions of cells large
            unreadable[name] = error
    candidates = [cells for cells in sheets if find_header(_top(cells), file.expected) is not None]
    for name, cause in unreadable.items():
        if not candidates:
            raise UsageError(
                f"The sheet {name!r} of {file.name} cannot be read ({cause}). If Ctrl+End in Excel leads to a stray "
                "cell, delete that. Or name another sheet with --sheet."
            )
        log.warning("%s: the sheet %r is left out, because it cannot be read (%s).", file.name, name, cause)
    candidates = candidates or sheets
    if len(candidates) != 1:
        problem = "several sheets that could hold the texts" if candidates else "no such sheet with any cells"
        raise UsageError(f"{file.name} has {problem}. Name one with --sheet: {', '.join(book.sheet_names)}.")
    return candidates[0]


def _top(cells: list[list[Any]]) -> list[list[str]]:
    return [["" if cell == "" else str(_value(cell)) for cell in row] for row in cells[:TOP_ROWS]]


def _value(cell: Any) -> Any:
    """Excel stores 7 as 7.0."""
    if isinstance(cell, float) and cell.is_integer() and abs(cell) < 2**53:
        return int(cell)
    return None if cell == "" else cell


def _array(values: list[Any]) -> pa.Array:
    """A column of one type keeps it; a mixed one becomes text."""
    kinds = {type(value) for value in values if value is not None}
    if len(kinds) > 1 and kinds != {int, float}:
        values = [None if value is None else str(value) for value in values]
    return pa.array(values)
