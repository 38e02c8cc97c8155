"""Excel workbooks. A text is stored as a text, so none runs as a formula."""

import datetime
import math
import shutil
import tempfile
from itertools import chain
from pathlib import Path
from typing import Any

import pyarrow as pa

from engine.io.source import Source
from engine.io.writers.table import Choices, Table, as_text, fits_a_double, is_number
from export.errors import UsageError

EXCEL_ROWS, EXCEL_COLUMNS, EXCEL_CHARACTERS = 1_048_575, 16_384, 32_767  # below the header; in a sheet; in a cell
OTHER_FORMATS = "Write .parquet or .csv instead"


def check_xlsx(source: Source, new_columns: int) -> None:
    import pyarrow.compute as pc

    sizes = {"rows": (source.rows, EXCEL_ROWS), "columns": (len(source.schema) + new_columns, EXCEL_COLUMNS)}
    for what, (count, limit) in sizes.items():
        if count > limit:
            raise UsageError(f"A sheet holds {limit:,} {what}, and the result has {count:,}. {OTHER_FORMATS}.")
    for batch in source.batches():
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            texts = as_text(column)
            for text in texts.filter(pc.greater(pc.binary_length(texts), EXCEL_CHARACTERS)).to_pylist():
                _check_cell(text, name)


def _check_cell(text: str, column: str) -> None:
    if len(text.encode("utf-16-le")) > 2 * EXCEL_CHARACTERS:  # Excel counts an emoji as two
        raise UsageError(
            f"A cell holds {EXCEL_CHARACTERS:,} characters, and one in {column!r} has more. "
            f"{OTHER_FORMATS}, or leave that column out with --keep."
        )


def write_xlsx(table: Table, sink: pa.NativeFile) -> dict[str, Any]:
    from xlsxwriter import Workbook

    names = table.flat_names()
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "book.xlsx")
        book = Workbook(path, {"constant_memory": True, "tmpdir": folder, "use_zip64": True})
        sheet = book.add_worksheet()
        day, moment = (book.add_format({"num_format": code}) for code in ("yyyy-mm-dd", "yyyy-mm-dd hh:mm:ss"))
        sheet.freeze_panes(1, 0)
        if table.choices:
            _offer(book, sheet, names.index(table.choices.column), table.choices)
        rows = (row for batch in table.batches for row in zip(*map(_cells, table.flat_columns(batch)), strict=True))
        for number, row in enumerate(chain([names], rows)):
            for place, value in enumerate(row):
                if isinstance(value, str):
                    _write_text(sheet, number, place, value, names[place])
                elif isinstance(value, datetime.date):
                    sheet.write_datetime(number, place, value, moment if isinstance(value, datetime.datetime) else day)
                elif value is not None:
                    sheet.write(number, place, value)
        book.close()
        with path.open("rb") as file:
            shutil.copyfileobj(file, sink)
    return {}


def _offer(book: Any, sheet: Any, place: int, choices: Choices) -> None:
    """The values get a sheet of their own, since a list inside the rule holds only 255 characters, and no comma."""
    listed = book.add_worksheet("choices")
    listed.hide()
    for row, value in enumerate(choices.values):
        _write_text(listed, row, 0, value, choices.column)
    rule = {"validate": "list", "source": f"=choices!$A$1:$A${len(choices.values)}", "show_error": choices.strict}
    sheet.data_validation(1, place, EXCEL_ROWS, place, rule)
    sheet.set_column(0, place - 1, 70, book.add_format({"text_wrap": True, "valign": "top"}))
    sheet.set_column(place, place, 28, book.add_format({"num_format": "@", "valign": "top"}))  # so 007 stays as chosen


def _write_text(sheet: Any, row: int, place: int, text: str, column: str) -> None:
    _check_cell(text, column)  # the library would cut it off
    if text.startswith("<r>") and text.endswith("</r>"):  # the library would take it for its own markup
        sheet.write_rich_string(row, place, text[0], text[1], text[2:])
    elif text:
        sheet.write_string(row, place, text)


def _cells(column: pa.Array) -> list[Any]:
    """What Excel has no type for is text."""
    kind = column.type
    if pa.types.is_floating(kind) and is_number(kind):
        return [
            value if value is None or math.isfinite(value) else None if math.isnan(value) else str(value)
            for value in column.to_pylist()
        ]
    if pa.types.is_boolean(kind) or fits_a_double(column):
        return column.to_pylist()
    if pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and not kind.tz):
        values = (
            column.to_pylist() if pa.types.is_date(kind) else column.cast(pa.timestamp("us"), safe=False).to_pylist()
        )
        return [str(value) if value and value.year <= 1900 else value for value in values]
    return as_text(column).to_pylist()
