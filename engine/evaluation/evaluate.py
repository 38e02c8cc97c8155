"""`engine evaluate`: predictions against known labels."""

import json
import logging
from typing import Any

import numpy as np
import pyarrow as pa

from engine.evaluation import seen
from engine.evaluation.coding import read_names
from engine.evaluation.labelled import Labelled, inferred_task, labelled_rows, read_labelled, read_table, render
from engine.evaluation.metrics import measure
from engine.evaluation.outcomes import Outcome, predict, read_outcome
from engine.evaluation.report import error_report
from engine.labeller import Labeller
from engine.outputs import check_targets, write_json, write_text
from engine.premises import Premise
from engine.reading.locate import METADATA_KEY
from engine.settings import EvaluateOptions, Settings
from engine.task import Task
from engine.task_file import NO_TASK, GivenTask, find_task, task_flags, task_from_dict, task_path
from export.errors import UsageError

log = logging.getLogger(__name__)


def evaluate(labelled: Any, task: GivenTask = None, **options: Any) -> dict[str, Any]:
    """Every metric, with intervals. `labelled` is a path or a table; `options` are those of `engine evaluate`."""
    settings, flags = EvaluateOptions(**options), task_flags(task)
    # An earlier run's output knows its own task, which is likelier than one that happens to lie beside it.
    postponed = settings.prediction_column and not (isinstance(task, Task) or flags.task or flags.labels)
    found = None if postponed else find_task(task, settings.model, labelled)
    table, paths = read_table(labelled, settings, found, settings.text_column)
    check_targets([settings.json, settings.report], [*paths, task_path(task, settings.model, labelled)])
    if settings.prediction_column:
        if postponed:
            earlier = json.loads((table.schema.metadata or {}).get(METADATA_KEY, "{}"))
            found = task_from_dict(earlier["task"]) if earlier else find_task(task, settings.model, labelled)
        found = found or inferred_task(table, [settings.label_column, settings.prediction_column], flags)
        rows, outcome = _given(table, found, settings, settings.prediction_column)
        record = {"prediction_column": settings.prediction_column}
    elif found:
        labeller = Labeller(found, Settings.of(settings))
        rows = labelled_rows(table, found, settings)
        rows = _unseen(rows, settings, found.tuned_on, labeller.scorer.arranger.manifest.trained_on)
        outcome, record = predict(labeller, rows), labeller.record
    else:
        raise UsageError(NO_TASK)

    result = {"rows": len(rows), "skipped": rows.skipped}
    result |= measure(found, rows.truth, outcome.chosen, rows.documents, settings.seed)
    result |= {"rules": _rules(found, rows.truth, outcome), **record}
    if settings.json:
        write_json(settings.json, result)
    if settings.report:
        write_text(settings.report, error_report(found, rows, outcome, result, settings))
        log.info("Wrote %s", settings.report)
    return result


def _given(table: pa.Table, task: Task, settings: EvaluateOptions, column: str) -> tuple[Labelled, Outcome]:
    try:
        premises = render(table, task, settings.text_column)
    except UsageError:
        if settings.text_column:
            raise
        premises = [Premise(f"Row {row + 1}") for row in range(len(table))]  # two coders' labels need no text
    rows = _unseen(read_labelled(table, task, settings, premises), settings, task.tuned_on)
    if (blank := ~read_names(rows.table, task, column).coded).all():
        raise UsageError(f"The column {column!r} is blank in every row that has a known label.")
    if blank.any():
        log.info(f"Skipping {blank.sum():,} rows in which {column!r} is blank.")
    rows = rows.without(blank, "no_prediction")
    return rows, read_outcome(rows.table, task, column)


def _unseen(rows: Labelled, settings: EvaluateOptions, *records: str | None) -> Labelled:
    hashes = set() if settings.include_seen else seen.unpack(*records)
    fitted = np.array([seen.text_hash(premise) in hashes for premise in rows.premises])
    if fitted.all():
        raise UsageError(
            f"All {len(rows):,} rows trained this model or tuned this task, so they would flatter it. "
            "Evaluate on other rows, or add --include-seen."
        )
    if fitted.any():
        log.warning(f"Leaving out {fitted.sum():,} rows whose text trained this model or tuned this task.")
    return rows.without(fitted, "seen")


def _rules(task: Task, truth: np.ndarray, outcome: Outcome) -> list[dict[str, Any]]:
    """How many rows each rule decided, and for how many of them it was right about its label."""
    table = []
    for index, label in enumerate(task.labels):
        for rule in label.rules:
            caught = (outcome.decided_by[:, index] == rule.name) & (outcome.chosen[:, index] == rule.then)
            right = int((truth[caught, index] == rule.then).sum())
            table.append(
                {"label": label.name, "name": rule.name, "then": rule.then, "caught": int(caught.sum()), "right": right}
            )
    return table
