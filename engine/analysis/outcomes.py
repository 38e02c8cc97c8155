"""The predictions that `evaluate` measures: a model's, or those in a column."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from engine.analysis.known.coding import read_names
from engine.analysis.known.labelled import Labelled
from engine.io import Journal, Source, find_column
from engine.predict import Job, predict_all
from engine.runtime import Meter
from engine.task import Task
from engine.text import Corpus, Renderer


@dataclass(frozen=True)
class Outcome:
    chosen: np.ndarray  # [rows, labels] of bool
    scores: np.ndarray  # [rows, labels]; NaN where there are none
    decided_by: np.ndarray  # [rows, labels]: the name of a rule or a stage, or None


def predicted(job: Job, rows: Labelled) -> tuple[Outcome, dict[str, Any]]:
    """Just as `engine classify` would, with the record of what ran."""
    corpus = Corpus(Source.of(rows.table), Renderer(rows.table.schema, job.task.premise, job.settings.text_column))
    certificate = job.certify(corpus, Journal(), Meter())
    predictions = predict_all(job.predictor(certificate), rows.premises, Meter())
    decided_by = np.broadcast_to(predictions.decided_by.reshape(len(rows), -1), predictions.chosen.shape)
    return Outcome(predictions.chosen, predictions.scores, decided_by), job.record(certificate)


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
