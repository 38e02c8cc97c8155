"""One column of known labels, as a name or a tuple of names for each row."""

import ast
import json
import re
import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa

from engine.analysis.known.annotations import exported_labels
from engine.io import BARE_NA, find_column, is_marked, named, read_column, value_labels
from engine.task import Task
from export.errors import UsageError

FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
SEPARATORS = re.compile(r"[;,|\n]|(?<=\w)#(?=\w)")  # doccano writes a#b

Cell = str | tuple[str, ...] | None


def read_cells(table: pa.Table, column: str, task: Task | None, skipped: Sequence[str]) -> list[Cell]:
    """None where a row is not coded. A code becomes its name, unless the task's labels are the codes."""
    read, known = cache(_cell), {label_key(name) for name in task.names} if task else set()
    values = exported_labels(table, column, bool(task and task.multi_label and len(task.names) > 1))
    cells = [read(value) if isinstance(value, str) else _cell(value) for value in values]
    if named(table.schema, column):  # and is not a question in Label Studio
        cells = _decoded(cells, table, find_column(table.schema, column), task, known)
    keys = set(map(label_key, skipped))
    blank = {cell for cell in set(cells) if keys and keys & set(map(label_key, split_cell(cell, False)))}
    return [None if cell in blank else cell for cell in cells]


def _decoded(cells: list[Cell], table: pa.Table, column: str, task: Task | None, known: set[str]) -> list[Cell]:
    spelling = _spelling(value_labels(table.schema, column), known)
    if "na" not in known and (task or is_marked(read_column(table, column)[0], BARE_NA)):
        spelling.setdefault("NA", "")
    respelled = {cell: _respelled(cell, spelling) for cell in set(cells)}
    respelled |= _from_vectors(set(respelled.values()), column, task, known) if len(spelling) <= 1 else {}
    return [respelled[cell] for cell in cells]


def _spelling(names: dict[str, str], known: set[str]) -> dict[str, str]:
    if known.isdisjoint(map(label_key, names.values())) and not known.isdisjoint(names):
        return {name: code for code, name in names.items()} | {code: "" for code, name in names.items() if not name}
    return dict(names)


def _respelled(cell: Cell, spelling: dict[str, str]) -> Cell:
    if isinstance(cell, tuple):
        names = tuple(filter(None, (spelling.get(name, name) for name in cell)))
        return names if names or not cell else None
    return cell and (spelling.get(cell, cell) or None)


def _from_vectors(cells: set[Cell], column: str, task: Task | None, known: set[str]) -> dict[Cell, Cell]:
    """For a column that has a 0 or a 1 for each of the task's labels, in their order. Otherwise empty."""
    vectors = [cell for cell in cells if isinstance(cell, tuple) and len(cell) > 1]
    keys = [[label_key(flag) for flag in vector] for vector in vectors]
    if not vectors or len(vectors) < len(cells - {None}) or not set(chain(*keys)) <= {"0", "1", "true", "false"}:
        return {}
    if all(len(set(some)) == len(some) and set(some) <= known for some in keys):  # its labels are called 0 and 1
        return {}
    if not task or set(map(len, vectors)) not in ({len(task.names)}, {len(task.own_labels)}):
        raise UsageError(
            f"The column {column!r} holds a 0 or a 1 for each of {max(map(len, vectors))} labels, without their "
            "names. Give just as many, in that order, with --labels or --task."
        )
    none = (task.none_label or "",) * task.competes_with_none
    return {
        vector: tuple(name for name, key in zip(task.names, some, strict=False) if FLAGS[key]) or none
        for vector, some in zip(vectors, keys, strict=True)
    }


def _cell(value: Any) -> Cell:
    if isinstance(value, str) and value.strip().startswith("[") and value.strip().endswith("]"):
        with suppress(ValueError, SyntaxError):  # a list as we write it to CSV, or as pandas does
            text = re.sub(
                r"(?<=')\s+(?=')|(?<=[\d.])\s+(?=\d[\d.\s]*\]$)", ", ", value.strip()
            )  # NumPy leaves the commas out
            value = json.loads(value) if text.startswith('["') else list(ast.literal_eval(text))
    if isinstance(value, list):
        return tuple(name for name in map(_name, value) if name)
    return _name(value) or None


def _name(value: Any) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else str(int(value)) if value.is_integer() else str(value)
    return "" if value is None else str(value).strip()


def label_key(name: str) -> str:
    """Equal for spellings that differ in case or spaces, and for 101, 101.0 and 0101."""
    name = " ".join(unicodedata.normalize("NFKC", name.casefold()).split())
    number = re.fullmatch(r"0*(\d+)([.,]0+)?", name)
    return number[1] if number else name


def split_cell(cell: Cell, at_separators: bool) -> tuple[str, ...]:
    if not isinstance(cell, str):
        return cell or ()
    return tuple(filter(None, map(str.strip, SEPARATORS.split(cell)))) if at_separators else (cell,)
