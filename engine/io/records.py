"""The record of what made a set of result columns. It travels in the table's metadata."""

import json
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import pyarrow as pa

from export.atomic import remove, replacing
from export.errors import UsageError

METADATA_KEY = (
    b"nli-engine"  # the latest run's. Each set of columns has its own under `nli-engine:<prediction column>`.
)
PRIVATE = ("text_column", "fitted_on")  # only in those

_version = cache(version)  # it parses the package's metadata, which would double the overhead of a small call


def with_records(schema: pa.Schema, records: Mapping[str, dict[str, Any]]) -> dict[bytes, bytes]:
    """The metadata of `schema`, with a record for each new prediction column. Earlier runs keep theirs."""
    metadata = _by_column(schema)
    for column, record in records.items():
        record = {"version": _version("nli-engine"), **record}
        metadata[_key(column)] = json.dumps(record).encode()
        metadata[METADATA_KEY] = json.dumps({key: record[key] for key in record if key not in PRIVATE}).encode()
    return metadata


def column_record(schema: pa.Schema, column: str) -> dict[str, Any]:
    """Empty if the column is not one of ours, or its file kept no record."""
    return json.loads(_by_column(schema).get(_key(column), "{}"))


def write_beside(output: Path, schema: pa.Schema) -> None:
    """CSV and JSON Lines have no metadata. Records that name fitted rows matter enough to get a hidden file."""
    ours = {key.decode(): json.loads(value) for key, value in schema.metadata.items() if key.startswith(_key(""))}
    if any(record.get("fitted_on") for record in ours.values()):
        with replacing(record_path(output)) as partial:
            partial.write_text(json.dumps(ours), encoding="utf-8")
    else:
        remove(record_path(output))


def read_beside(path: Path) -> dict[bytes, bytes]:
    if not record_path(path).is_file():
        return {}
    try:
        return {
            key.encode(): json.dumps(value).encode()
            for key, value in json.loads(record_path(path).read_bytes()).items()
        }
    except ValueError as error:
        raise UsageError(f"{record_path(path)} is damaged ({error}). Delete it, or classify again.") from error


def record_path(path: Path) -> Path:
    return path.with_name(f".{path.name}.record.json")


def _key(column: str) -> bytes:
    return METADATA_KEY + b":" + column.encode()


def _by_column(schema: pa.Schema) -> dict[bytes, bytes]:
    """An output of version 0.1 has only the latest record, which belongs to its last set of columns."""
    metadata = dict(schema.metadata or {})
    if METADATA_KEY in metadata and not any(key.startswith(_key("")) for key in metadata):
        for status in [name for name in schema.names if name.endswith("prediction_status")][-1:]:
            metadata[_key(status.removesuffix("_status"))] = metadata[METADATA_KEY]
    return metadata
