"""Excel workbooks. A worksheet is read whole; the format stops at a million rows."""

from typing import Any

import pyarrow as pa

from engine.io.readers.header import TOP_ROWS, find_header, first_row, name_columns
from engine.io.source import BATCH_ROWS, File, Source
from export.errors import UsageError


def read_workbook(file: File) -> Source:
    cells = _worksheet(file)
    top = _top(cells)
    skipped = find_header(top, file.expected)
    skipped = first_row(top, file) if skipped is None else skipped
    header = top[skipped]
    columns = [[_value(row[index]) for row in cells[skipped + 1 :]] for index in range(len(header))]
    used = {index for index, column in enumerate(columns) if any(value is not None for value in column)}
    table = pa.table(
        {name: _array(columns[index]) for index, name in name_columns(header, used, skipped, file).items()}
    )
    return Source(table.schema, len(table), lambda: iter(table.to_batches(BATCH_ROWS)))


def _worksheet(file: File) -> list[list[Any]]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with file.store.open() as stream:
            book = CalamineWorkbook.from_filelike(stream)
        names = [name for name in book.sheet_names if file.options.sheet in (None, name)]
        sheets = [book.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in names]
    except CalamineError as error:
        raise UsageError(
            f"{file.name} is not a readable workbook ({error}). Save it again as .xlsx, without a password."
        ) from error
    sheets = [cells for cells in sheets if cells]
    candidates = [cells for cells in sheets if find_header(_top(cells), file.expected) is not None] or sheets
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
