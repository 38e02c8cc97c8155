"""Reads labels as people and programs write them: one column of names, or one 0/1 column for each label."""

import ast
import json
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from functools import cache
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from engine.io import JSON_TEXT, find_column, named
from engine.task import Task
from export.errors import UsageError

LABEL = "label"
FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
SEPARATORS = re.compile(r"[;,|\n]")


@dataclass(frozen=True)
class Coding:
    chosen: sparse.csr_array  # [rows, labels] of bool
    coded: np.ndarray  # [rows]: False where a cell is blank


def read_truth(table: pa.Table, task: Task, column: str | None) -> Coding:
    names = [label.name for label in task.own_labels]
    own = [name for name in names if named(table.schema, name)]
    has_column = column or named(table.schema, LABEL)
    if not column and own == names and (task.multi_label or not has_column):
        return _read_flags(table, task)
    if not has_column:
        lacking = next(name for name in names if name not in own)
        raise UsageError(
            f"The input has no column {LABEL!r}, and no 0/1 column for the label {lacking!r}. "
            f"Name the known labels' column with --label-column: {', '.join(table.schema.names[:30])}."
        )
    return read_names(table, task, column or LABEL)


def read_names(table: pa.Table, task: Task, column: str) -> Coding:
    column = find_column(table.schema, column)
    cells, matcher = _cells(table, column), _Matcher(task)
    distinct = {cell: index for index, cell in enumerate(dict.fromkeys(cells))}
    chosen, strangers = np.zeros((len(distinct), len(task.names)), bool), Counter[str]()
    for cell, index in distinct.items():
        found = {name: matcher.find(name) for name in matcher.split(cell)}
        strangers.update(name for name, label in found.items() if label is None)
        chosen[index, [label for label in found.values() if label not in (None, _Matcher.NONE)]] = True
        if cell is not None and not strangers and not task.multi_label and chosen[index].sum() != 1:
            raise UsageError(
                f"Row {cells.index(cell) + 1:,} has {chosen[index].sum()} labels in {column!r}, and the task "
                "is single-label. Correct the row, or set multi_label: true."
            )
    if strangers:
        listed = [f"{name!r}{_suggestion(name, task)}" for name in list(strangers)[:10]]
        raise UsageError(
            f"The column {column!r} has {len(strangers):,} labels that the task lacks: {', '.join(listed)}. "
            "Correct them, or add them to the task."
        )
    rows = np.array([distinct[cell] for cell in cells], int)
    return Coding(sparse.csr_array(chosen)[rows], np.array([cell is not None for cell in cells], bool))


def names_in(table: pa.Table, columns: list[str], multi_label: bool) -> list[str]:
    """The labels that these columns use, for a run without a task. Each keeps its first spelling."""
    cells = dict.fromkeys(cell for column in columns for cell in _cells(table, find_column(table.schema, column)))
    names = [name for cell in cells for name in _split(cell, multi_label)]
    return sorted({_key(name): name for name in reversed(names)}.values())


def holds_lists(table: pa.Table, column: str) -> bool:
    return any(isinstance(cell, tuple) for cell in _cells(table, find_column(table.schema, column)))


class _Matcher:
    NONE = -1

    def __init__(self, task: Task) -> None:
        self._multi_label = task.multi_label
        self._exact = {name: index for index, name in enumerate(task.names)}
        self._exact |= {task.none_label: self.NONE} if task.none_label and task.multi_label else {}
        keys = Counter(map(_key, self._exact))
        self._loose = {_key(name): index for name, index in self._exact.items() if keys[_key(name)] == 1}
        if len(task.names) == 1:  # a yes-or-no column
            self._loose = {flag: 0 if value else self.NONE for flag, value in FLAGS.items()} | self._loose

    def find(self, name: str) -> int | None:
        # Our own CSV puts ' before a name that a spreadsheet would run.
        return self._exact.get(name, self._loose.get(_key(name), self._exact.get(name.removeprefix("'"))))

    def split(self, cell: "Cell") -> tuple[str, ...]:
        return _split(cell, self._multi_label and not (isinstance(cell, str) and self.find(cell) is not None))


Cell = str | tuple[str, ...] | None


def _split(cell: Cell, at_separators: bool) -> tuple[str, ...]:
    if not isinstance(cell, str):
        return cell or ()
    return tuple(filter(None, map(str.strip, SEPARATORS.split(cell)))) if at_separators else (cell,)


def _cells(table: pa.Table, column: str) -> list[Cell]:
    values, read = table[column].to_pylist(), cache(_cell)
    if table.schema.field(column).metadata == JSON_TEXT:  # a name in some lines, and a number or a list in others
        values = [value and json.loads(value) for value in values]
    return [read(value) if isinstance(value, str) else _cell(value) for value in values]


def _cell(value: Any) -> Cell:
    if isinstance(value, str) and value.strip().startswith("[") and value.strip().endswith("]"):
        with suppress(ValueError, SyntaxError):  # a list as we write it to CSV, or as pandas does
            text = re.sub(r"'\s+'", "', '", value.strip())  # NumPy leaves the commas out
            value = json.loads(value) if text.startswith('["') else list(ast.literal_eval(text))
    if isinstance(value, list):
        return tuple(name for name in map(_name, value) if name)
    return _name(value) or None


def _name(value: Any) -> str:
    if isinstance(value, float):
        return "" if np.isnan(value) else str(int(value)) if value.is_integer() else str(value)
    return "" if value is None else str(value).strip()


def _key(name: str) -> str:
    """Equal for spellings that differ in case or spaces, and for 101, 101.0 and 0101."""
    name = " ".join(unicodedata.normalize("NFKC", name.casefold()).split())
    number = re.fullmatch(r"0*(\d+)([.,]0+)?", name)
    return number[1] if number else name


def _read_flags(table: pa.Table, task: Task) -> Coding:
    chosen, coded = np.zeros((len(table), len(task.names)), bool), np.ones(len(table), bool)
    for index, name in enumerate(label.name for label in task.own_labels):
        cells = _cells(table, find_column(table.schema, name))
        flags = {cell: FLAGS.get(_key(str(cell))) for cell in dict.fromkeys(cells) if cell is not None}
        if strange := [cell for cell, flag in flags.items() if flag is None]:
            raise UsageError(
                f"Row {cells.index(strange[0]) + 1:,} has {strange[0]!r} in the column {name!r}. "
                "It must be 0 or 1, or blank if the row is not coded."
            )
        chosen[:, index] = [cell is not None and flags[cell] for cell in cells]
        coded &= np.array([cell is not None for cell in cells], bool)
    if task.competes_with_none:
        chosen[:, -1] = ~chosen.any(1)
    if not task.multi_label and (wrong := np.flatnonzero(coded & (chosen.sum(1) != 1))).size:
        raise UsageError(
            f"Row {wrong[0] + 1:,} has {chosen[wrong[0]].sum()} labels, and the task is single-label. "
            "Correct the row, or set multi_label: true."
        )
    return Coding(sparse.csr_array(chosen), coded)


def _suggestion(name: str, task: Task) -> str:
    return "".join(f" (did you mean {near!r}?)" for near in get_close_matches(name, task.names, n=1))
