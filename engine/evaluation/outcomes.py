"""Reads a run's result columns back into arrays."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from engine.classifier import classify_table
from engine.evaluation.coding import read_names
from engine.evaluation.labelled import Labelled
from engine.labeller import Labeller
from engine.premises import Renderer, find_column
from engine.task import Task

PREFIX = "\0"  # no input has it, so the input may be an earlier run's output


@dataclass(frozen=True)
class Outcome:
    chosen: np.ndarray  # [rows, labels] of bool
    scores: np.ndarray  # [rows, labels]; NaN where there are none
    decided_by: np.ndarray  # [rows, labels]: the name of a rule or a stage, or None


def predict(labeller: Labeller, labelled: Labelled) -> Outcome:
    """Just as `engine classify` would."""
    task, settings = labeller.task, replace(labeller.settings, prefix=PREFIX)
    columns = Renderer(labelled.table.schema, task.premise, settings.text_column).columns
    results = classify_table(Labeller(task, settings, labeller.scorer), labelled.table.select(columns))
    return read_outcome(results, task, f"{PREFIX}prediction")


def read_outcome(table: pa.Table, task: Task, column: str) -> Outcome:
    """With the scores and the rules' names, if `column` is one of our own and they stand beside it."""
    column = find_column(table.schema, column)
    chosen, prefix = read_names(table, task, column).chosen, column.removesuffix("prediction")
    scores, decided_by = np.full(chosen.shape, np.nan), np.full(chosen.shape, None)
    if column.endswith("prediction"):
        flat = table.flatten()
        for index, name in enumerate(task.names):
            if (key := f"{prefix}scores.{name}") in flat.schema.names:
                scores[:, index] = [np.nan if cell in (None, "") else float(cell) for cell in flat[key].to_pylist()]
            for key in {f"{prefix}decided_by", f"{prefix}decided_by.{name}"} & set(flat.schema.names):
                decided_by[:, index] = flat[key].to_pylist()
    return Outcome(chosen, scores, decided_by)
