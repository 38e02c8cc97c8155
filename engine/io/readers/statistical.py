"""Stata and SPSS files. They are read whole, as those programs read them."""

import json
from typing import Any

import pyarrow as pa

from engine.io.source import BATCH_ROWS, QUESTION, VALUE_LABELS, File, Source
from engine.settings import ReadOptions
from export.errors import UsageError


def read_stata(file: File) -> Source:
    return _read(file, "read_dta")


def read_spss(file: File) -> Source:
    return _read(file, "read_sav")


def _read(file: File, function: str) -> Source:
    import pyreadstat

    encoding = (
        None if file.options.encoding == ReadOptions.encoding else file.options.encoding
    )  # the file names its own
    try:
        with file.store.open() as stream:
            columns, meta = getattr(pyreadstat, function)(stream, output_format="dict", encoding=encoding)
    except (pyreadstat.ReadstatError, pyreadstat.PyreadstatError, UnicodeError) as error:
        raise UsageError(f"Cannot read {file.name}: {error}. Save it again, or name its --encoding.") from error
    fields, arrays = [], []
    for name, values in columns.items():
        names = {_code(code): label for code, label in meta.variable_value_labels.get(name, {}).items()}
        marks = {QUESTION: meta.column_names_to_labels.get(name), VALUE_LABELS: names and json.dumps(names)}
        arrays.append(_named(pa.array(values, from_pandas=True), names))
        fields.append(pa.field(name, arrays[-1].type, metadata={key: mark for key, mark in marks.items() if mark}))
    table = pa.table(arrays, pa.schema(fields))
    return Source(table.schema, len(table), lambda: iter(table.to_batches(BATCH_ROWS)))


def _named(column: pa.Array, names: dict[str, str]) -> pa.Array:
    """The names, if each value has its own. An age in which only 99 is labelled stays a number."""
    if not names or len(set(names.values())) < len(names):
        return column
    coded = column.dictionary_encode()
    found = [names.get(_code(code)) for code in coded.dictionary.to_pylist()]
    return column if None in found else pa.array(found, pa.string()).take(coded.indices)


def _code(value: Any) -> str:
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)
