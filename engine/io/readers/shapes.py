"""Finds the Arrow type of a JSON field. One that has none is carried as JSON text, so that no value changes."""

import json
from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import pyarrow as pa

from engine.io.source import JSON_TEXT

MAX_LEVELS = 16
MAX_SPARSE_KEYS = 200  # more than this, most of them missing from each object, are data and not field names
SCALARS = {str: pa.string(), bool: pa.bool_(), int: pa.int64(), float: pa.float64()}


class Shape:
    """What the values seen so far have in common."""

    def __init__(self, depth: int = 0) -> None:
        self.kinds: set[type] = set()
        self._depth, self._largest, self._widest, self._is_irregular = depth, 0, 0, depth > MAX_LEVELS
        self._children: dict[str, Shape] = {}

    def add(self, values: list[Any]) -> None:
        """None of `values` is None."""
        self.kinds |= set(map(type, values))
        self._is_irregular |= len(self.kinds) > 1 and self.kinds != {int, float}
        if self._is_irregular:
            return
        if int in self.kinds:
            self._largest = max([self._largest, *(abs(value) for value in values if type(value) is int)])
        inner = {}
        if list in self.kinds:
            inner = {"item": [item for value in values for item in value if item is not None]}
        elif dict in self.kinds:
            inner, self._widest = by_field(values), max([self._widest, *map(len, values)])
        if len(self._children.keys() | inner.keys()) > max(MAX_SPARSE_KEYS, 2 * self._widest):
            self._is_irregular, self._children, inner = True, {}, {}
        for name, items in inner.items():
            self._children.setdefault(name, Shape(self._depth + 1)).add(items)

    def field(self, name: str) -> pa.Field:
        kind = self._type()
        return pa.field(name, pa.string(), metadata=JSON_TEXT) if kind is None else pa.field(name, kind)

    def _type(self) -> pa.DataType | None:
        children = {name: child._type() for name, child in self._children.items()}
        too_large = self._largest >= 2 ** (53 if float in self.kinds else 63)
        if self._is_irregular or too_large or any(kind is None for kind in children.values()):
            return None
        if list in self.kinds:
            return pa.list_(children["item"])
        if dict in self.kinds:
            return pa.struct(children) if children else None  # Parquet has no struct without fields
        return SCALARS[float if float in self.kinds else next(iter(self.kinds))] if self.kinds else pa.null()


def by_field(objects: Iterable[dict[str, Any]]) -> dict[str, list[Any]]:
    """Each field's values, less the nulls."""
    found = defaultdict(list)
    for item in objects:
        for name, value in item.items():
            found[name].append(value)
    return {name: [value for value in values if value is not None] for name, values in found.items()}


def json_column(values: list[Any], field: pa.Field) -> pa.Array:
    return json_texts(values) if field.metadata == JSON_TEXT else pa.array(values, field.type)


def json_texts(values: list[Any]) -> pa.Array:
    return pa.array([None if value is None else json.dumps(value, ensure_ascii=False) for value in values], pa.string())
