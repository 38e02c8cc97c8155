"""The predictions that `evaluate` measures: a model's, or those in a column."""

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from engine.analysis.known.coding import read_names
from engine.analysis.known.labelled import Labelled, render
from engine.analysis.known.loading import inferred_task, read_labelled, skipped_codes, whole_table
from engine.io import Journal, Source, column_record, find_column, rows_at
from engine.model import describe_model, with_model
from engine.predict import Job, Passage, find_evidence, predict_all
from engine.runtime import Meter
from engine.settings import EvaluateOptions
from engine.task import GivenTask, Task, find_task, task_flags
from engine.text import Corpus, Premise, Renderer, open_rows
from export.errors import UsageError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Outcome:
    rows: Labelled
    chosen: sparse.csr_array  # [rows, labels] of bool
    scores: Callable[[np.ndarray], np.ndarray]  # for some of the rows: [those, labels], NaN where there are none
    decided_by: Callable[[int], np.ndarray]  # for a label: [rows], the name of a rule or a stage
    record: dict[str, Any]  # what ran
    # For some of the rows: their evidence, by their number among those and the label.
    evidence: Callable[[np.ndarray], dict[tuple[int, int], Passage]] = lambda some: {}


def predicted(job: Job, rows: Labelled) -> Outcome:
    """Just as `engine classify` would."""
    corpus = Corpus(Source.of(rows.table), Renderer(rows.table.schema, job.task.premise, job.settings.text_column))
    certificate = job.certify(corpus, Journal(), Meter())
    found = predict_all(job.predictor(certificate), rows.premises, Meter())
    decided_by = np.broadcast_to(found.decided_by.reshape(len(rows), -1), found.chosen.shape).T

    def evidence(some: np.ndarray) -> dict[tuple[int, int], Passage]:
        premises = [rows.premises[row] for row in some]
        return find_evidence(job.exact.scorer, job.task, premises, found.take(some.tolist()), Meter())

    chosen, record = sparse.csr_array(found.chosen), job.record(certificate)
    return Outcome(rows, chosen, found.scores.__getitem__, decided_by.__getitem__, record, evidence)


@contextmanager
def from_column(data: Any, given: GivenTask, options: EvaluateOptions, column: str) -> Iterator[Outcome]:
    """With the scores and the rules' names, if `column` is one of our own and they stand beside it."""
    settings, task = options.settings, find_task(given, None, None)
    with open_rows(data, options.known.reading, task.premise if task else None, settings.text_column) as source:
        column, names = find_column(source.schema, column), source.schema.names
        record, prefix = column_record(source.schema, column), column.removesuffix("prediction")
        # Scores take rows × labels of memory, and only a report needs some of them.
        heavy = [f"{name.removesuffix('prediction')}scores" for name in names if name.endswith("prediction")]
        scores = [name for name in names if name.partition(".")[0] in heavy]
        table = whole_table(source.select([name for name in names if name not in scores]))
        # An earlier run's output knows its own task, which is likelier than one that happens to lie beside it.
        task = task or (Task.from_dict(record["task"]) if record else find_task(given, settings.model, data))
        task = task or inferred_task(
            table, [options.known.label_column, column], task_flags(given), skipped_codes(options.known)
        )
        rows = replace(_unseen_rows(table, task, options, record), paths=source.paths)
        if (blank := ~read_names(rows.table, task, column).coded).all():
            raise UsageError(f"The column {column!r} is blank in every row that has a known label.")
        if blank.any():
            log.info(f"Skipping {blank.sum():,} rows in which {column!r} is blank.")
        rows, labels = rows.without(blank, "no_prediction"), task.names

        def scores_at(some: np.ndarray) -> np.ndarray:
            flat = rows_at(source.select(scores), rows.places[some]).flatten() if scores else pa.table({})
            return np.column_stack([_floats(flat, f"{prefix}scores.{name}", len(some)) for name in labels])

        def decided_by(label: int) -> np.ndarray:
            flat = rows.table.flatten()
            keys = {f"{prefix}decided_by", f"{prefix}decided_by.{labels[label]}"} & set(flat.schema.names)
            return np.array(flat[keys.pop()].to_pylist() if keys else [None] * len(rows))

        yield Outcome(
            rows, read_names(rows.table, task, column).chosen, scores_at, decided_by, {"prediction_column": column}
        )


def _unseen_rows(table: pa.Table, task: Task, options: EvaluateOptions, record: dict[str, Any]) -> Labelled:
    settings = options.settings
    fitted_on = [*record.get("fitted_on", ()), task.tuned_on]
    if settings.model or (task.model and Path(task.model).is_dir()):
        fitted_on.append(describe_model(with_model(settings, task)).manifest.trained_on)
    fitted_on = [] if options.include_seen else list(filter(None, fitted_on))
    try:
        premises = render(table, task, settings.text_column or record.get("text_column"))
    except UsageError as error:
        if fitted_on:
            raise UsageError(
                f"The texts are needed, to leave out those that fitted the model or the task. {error}"
            ) from error
        if settings.text_column:
            raise
        premises = [Premise(f"Row {row + 1}") for row in range(len(table))]  # two coders' labels need no text
    return read_labelled(table, task, options.known, premises).unseen(*fitted_on)


def _floats(table: pa.Table, name: str, rows: int) -> np.ndarray:
    if table.schema.get_field_index(name) < 0:
        return np.full(rows, np.nan)
    return np.array([np.nan if cell in (None, "") else float(cell) for cell in table[name].to_pylist()])
