"""Finds a table's columns by name, and reads them as text."""

import json

import pyarrow as pa

from engine.io.source import BARE_NA, JSON_TEXT, NUMBERS, QUESTION, VALUE_LABELS, is_marked
from export.errors import UsageError

TOOLS_TEXTS = ("data.text", "fields.text")  # where Label Studio and Argilla export it


def find_column(schema: pa.Schema, name: str) -> str:
    """The column that `name` means. A field inside a column is named with dots, as in `data.text`."""
    found = named(schema, name)
    if len(found) != 1:
        problem = f"{len(found)} columns called" if found else "no column"
        raise UsageError(f"The input has {problem} {name!r}. Its columns are: {_listing(schema.names)}.")
    return found[0]


def find_text_column(schema: pa.Schema, name: str | None) -> str:
    if name is None and not named(schema, "text"):
        candidates = [found for usual in TOOLS_TEXTS for found in named(schema, usual)] or [
            column.name for column in schema if _holds_prose(column)
        ]
        if len(candidates) != 1:
            raise UsageError(
                f"The input has no column 'text'. Name the right one with --text-column: {_listing(schema.names)}. "
                "If its first row is data, add --no-header."
            )
        return candidates[0]
    name = find_column(schema, name or "text")
    kind = _path(schema, name)[-1].type
    if not (_is_text(kind) or kind in (pa.null(), pa.binary(), pa.large_binary())):
        raise UsageError(f"The column {name!r} holds {kind}, not text. Choose another with --text-column.")
    return name


def named(schema: pa.Schema, name: str) -> list[str]:
    """The columns with that name; failing that, in any case and spacing; failing that, as a question or a path."""
    loose = loose_name(name)
    return (
        [column for column in schema.names if column == name]
        or [column for column in schema.names if loose_name(column) == loose]
        or [item.name for item in schema if loose_name((item.metadata or {}).get(QUESTION, b"").decode()) == loose]
        or [name] * bool(_path(schema, name))
    )


def outer_column(schema: pa.Schema, name: str) -> str:
    """The column itself, or the one that holds it. `name` is from `find_column`."""
    return _path(schema, name)[0].name


def read_column(rows: pa.RecordBatch | pa.Table, name: str) -> tuple[pa.Field, pa.Array | pa.ChunkedArray]:
    """`name` is from `find_column`."""
    outer, *inner = path = _path(rows.schema, name)
    column = rows.column(outer.name)
    for item in inner:
        column = column.flatten()[column.type.get_field_index(item.name)]
    return path[-1], column


def value_labels(schema: pa.Schema, name: str) -> dict[str, str]:
    """A coded column's names by their codes, from Stata, SPSS or a Hugging Face data set. Not coded is blank."""
    if stored := (_path(schema, name)[-1].metadata or {}).get(VALUE_LABELS):
        return json.loads(stored)
    feature = (
        json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {}).get(name)
    )
    feature = feature[0] if isinstance(feature, list) else feature or {}
    if (feature := feature.get("feature", feature)).get("_type") != "ClassLabel":
        return {}
    return {str(code): label for code, label in enumerate(feature["names"])} | {"-1": ""}


def _path(fields: pa.Schema | pa.StructType, name: str) -> list[pa.Field]:
    """From a column down to the field that `name` means. Empty if there is none."""
    if (index := fields.get_field_index(name)) >= 0:
        return [fields.field(index)]
    for item in fields if "." in name else ():
        is_above = pa.types.is_struct(item.type) and name.startswith(f"{item.name}.")
        if is_above and (rest := _path(item.type, name[len(item.name) + 1 :])):
            return [item, *rest]
    return []


def _holds_prose(column: pa.Field) -> bool:
    is_coded = VALUE_LABELS in (column.metadata or {})
    return _is_text(column.type) and not (is_coded or is_marked(column, NUMBERS) or is_marked(column, JSON_TEXT))


def loose_name(name: str) -> str:
    return name.strip().casefold()


def _listing(names: list[str]) -> str:
    return ", ".join(repr(name[:60]) for name in names[:30]) + (", …" if len(names) > 30 else "")


def _is_text(kind: pa.DataType) -> bool:
    return (kind.value_type if pa.types.is_dictionary(kind) else kind) in (
        pa.string(),
        pa.large_string(),
        pa.string_view(),
    )


def strings(batch: pa.RecordBatch | pa.Table, name: str) -> list[str]:
    field, column = read_column(batch, name)
    if field.metadata == JSON_TEXT:
        raise UsageError(
            f"The field {name!r} cannot be read as text: it holds several types. Give it one in all lines."
        )
    try:
        values = (column if _is_text(column.type) else column.cast(pa.large_string())).to_pylist()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeDecodeError) as error:
        raise UsageError(f"The column {name!r} ({column.type}) cannot be read as UTF-8 text: {error}") from error
    missing = "NA" if is_marked(field, BARE_NA) else None
    return ["" if value == missing else value or "" for value in values]
