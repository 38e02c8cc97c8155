"""Stata files, through pandas. They are built in memory, as Stata holds them."""

import io
import json
import re
import unicodedata
from importlib.util import find_spec
from typing import Any

import numpy as np
import pyarrow as pa

from engine.io.source import QUESTION, VALUE_LABELS, Source
from engine.io.writers.table import Table, as_text, fits_a_double
from export.errors import UsageError

STATA_COLUMNS, NAME_CHARACTERS, LABEL_CHARACTERS = 32_767, 32, 80


def check_dta(source: Source, new_columns: int) -> None:
    if not find_spec("pandas"):
        raise UsageError('Writing .dta takes pandas. Run pip install ".[stata]", or write .csv.')
    if (count := len(source.schema) + new_columns) > STATA_COLUMNS:
        raise UsageError(
            f"A Stata file holds {STATA_COLUMNS:,} columns, and the result has {count:,}. Add --no-scores."
        )


def write_dta(table: Table, sink: pa.NativeFile) -> dict[str, Any]:
    import pandas as pd

    wordings = table.flat_names()
    batches = [pa.RecordBatch.from_pylist([], table.schema), *table.batches]
    columns = map(pa.chunked_array, zip(*map(table.flat_columns, batches), strict=True))
    data, labels, codes = {}, {}, {}
    for name, wording, column in zip(_variable_names(wordings), wordings, columns, strict=True):
        marks = (table.schema.field(wording).metadata or {}) if wording in table.schema.names else {}
        labels[name] = marks.get(QUESTION, wording.encode()).decode()[:LABEL_CHARACTERS]
        known = json.loads(marks.get(VALUE_LABELS, "{}"))
        if known and all(re.fullmatch(r"-?\d{1,9}", code) for code in known):
            codes[name], column = {int(code): label for code, label in known.items()}, _coded(column, known)
        data[name] = _values(column)
    buffer = io.BytesIO()  # pandas seeks in it
    pd.DataFrame(data).to_stata(buffer, write_index=False, version=118, variable_labels=labels, value_labels=codes)
    sink.write(buffer.getbuffer())
    return {}


def _variable_names(columns: list[str]) -> list[str]:
    """Names that Stata accepts. A column whose own name is one keeps it."""
    from pandas.io.stata import StataParser

    def valid(column: str) -> str:
        name = re.sub(r"[^A-Za-z0-9_]+", "_", unicodedata.normalize("NFKD", column).encode("ascii", "ignore").decode())
        return ("_" * (not name or name[0].isdigit() or name in reserved) + name)[:NAME_CHARACTERS]

    reserved = StataParser().RESERVED_WORDS
    names, taken = [], {column for column in columns if valid(column) == column}
    for column in columns:
        name, number = valid(column), 1
        while name != column and name in taken:
            number += 1
            name = f"{valid(column)[: NAME_CHARACTERS - 1 - len(str(number))]}_{number}"
        taken.add(name)
        names.append(name)
    return names


def _coded(column: pa.ChunkedArray, names: dict[str, str]) -> pa.ChunkedArray:
    """A column that was read as its value labels gets its codes back."""
    if column.type != pa.string():
        return column
    codes = {name: int(code) for code, name in names.items()}
    return pa.chunked_array([[None if name is None else codes[name] for name in column.to_pylist()]], pa.int32())


def _values(column: pa.ChunkedArray) -> np.ndarray:
    kind = column.type
    if pa.types.is_date(kind) or (pa.types.is_timestamp(kind) and not kind.tz):
        return column.cast(pa.timestamp("ms"), safe=False).to_numpy()
    if pa.types.is_boolean(kind) or fits_a_double(column):
        values = (column.cast(pa.int8()) if pa.types.is_boolean(kind) else column).to_numpy()
        return (
            np.where(np.isinf(values), np.nan, values) if pa.types.is_floating(kind) else values
        )  # Stata has no infinity
    return np.array([text or "" for part in column.chunks for text in as_text(part).to_pylist()], object)
