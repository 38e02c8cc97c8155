"""Reads labels as people and programs write them: one column of names, or one 0/1 column for each label."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import pyarrow as pa
from scipy import sparse

from engine.analysis.known.annotations import LABEL, usual_label_column
from engine.analysis.known.cells import FLAGS, Cell, label_key, read_cells, split_cell
from engine.io import named
from engine.task import Task
from export.errors import UsageError

NO_OR_YES = Task.from_labels(["0", "1"])  # so that a 0/1 column is read as its codes, whatever their value labels


@dataclass(frozen=True)
class Coding:
    chosen: sparse.csr_array  # [rows, labels] of bool
    coded: np.ndarray  # [rows]: False where a cell is blank


def read_truth(table: pa.Table, task: Task, column: str | None, skipped: Sequence[str] = ()) -> Coding:
    """A row with one of the `skipped` codes is not coded."""
    names = [label.name for label in task.own_labels]
    own = [name for name in names if named(table.schema, name)]
    if not column and own == names and (task.multi_label or not named(table.schema, LABEL)):
        return _read_flags(table, task, skipped)
    if not (column := column or usual_label_column(table.schema)):
        lacking = next(name for name in names if name not in own)
        raise UsageError(
            f"The input has no column {LABEL!r}, and no 0/1 column for the label {lacking!r}. "
            f"Name the known labels' column with --label-column: {', '.join(table.schema.names[:30])}."
        )
    return read_names(table, task, column, skipped, empty_is_blank=not task.multi_label)


def read_names(
    table: pa.Table, task: Task, column: str, skipped: Sequence[str] = (), empty_is_blank: bool = False
) -> Coding:
    """Annotation tools export an empty list for a row that nobody has coded yet."""
    cells, matcher = read_cells(table, column, task, skipped), _Matcher(task)
    cells = [cell or None for cell in cells] if empty_is_blank else cells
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
            f"The column {column!r} has labels that the task lacks ({len(strangers):,}): {', '.join(listed)}. "
            "Correct them, or add them to the task."
        )
    rows = np.array([distinct[cell] for cell in cells], int)
    return Coding(sparse.csr_array(chosen)[rows], np.array([cell is not None for cell in cells], bool))


def labels_in(
    table: pa.Table, columns: list[str], multi_label: bool, skipped: Sequence[str] = ()
) -> tuple[list[str], bool]:
    """For a run without a task: the labels that these columns use, as first spelled, and whether it is multi-label."""
    cells = dict.fromkeys(cell for column in columns for cell in read_cells(table, column, None, skipped))
    multi_label = multi_label or any(isinstance(cell, tuple) and len(cell) != 1 for cell in cells)
    names = [name for cell in cells for name in split_cell(cell, multi_label)]
    return sorted({label_key(name): name for name in reversed(names)}.values()), multi_label


class _Matcher:
    NONE = -1

    def __init__(self, task: Task) -> None:
        self._multi_label = task.multi_label
        self._exact = {name: index for index, name in enumerate(task.names)}
        self._exact |= {task.none_label: self.NONE} if task.none_label and task.multi_label else {}
        keys = Counter(map(label_key, self._exact))
        self._loose = {label_key(name): index for name, index in self._exact.items() if keys[label_key(name)] == 1}
        if len(task.names) == 1:  # a yes-or-no column
            self._loose = {flag: 0 if value else self.NONE for flag, value in FLAGS.items()} | self._loose

    def find(self, name: str) -> int | None:
        # Our own CSV puts ' before a name that a spreadsheet would run.
        return self._exact.get(name, self._loose.get(label_key(name), self._exact.get(name.removeprefix("'"))))

    def split(self, cell: Cell) -> tuple[str, ...]:
        return split_cell(cell, self._multi_label and not (isinstance(cell, str) and self.find(cell) is not None))


def _read_flags(table: pa.Table, task: Task, skipped: Sequence[str]) -> Coding:
    chosen, coded = np.zeros((len(table), len(task.names)), bool), np.ones(len(table), bool)
    for index, name in enumerate(label.name for label in task.own_labels):
        cells = read_cells(table, name, NO_OR_YES, skipped)
        flags = {cell: FLAGS.get(label_key(str(cell))) for cell in dict.fromkeys(cells) if cell is not None}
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
