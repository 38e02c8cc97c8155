"""`engine evaluate`: predictions against known labels."""

import json
import logging
from dataclasses import replace
from typing import Any

import numpy as np

from engine.analysis.known.coding import read_names
from engine.analysis.known.labelled import Labelled, render
from engine.analysis.known.loading import inferred_task, load_labelled, read_labelled, read_table
from engine.analysis.metrics import measure
from engine.analysis.outcomes import Outcome, predicted, read_outcome
from engine.analysis.report import error_report
from engine.io import METADATA_KEY, check_targets, write_json, write_text
from engine.predict import Job
from engine.settings import EvaluateOptions
from engine.task import GivenTask, Task, find_task, required_task, task_flags, task_path
from engine.text import Premise
from export.errors import UsageError

log = logging.getLogger(__name__)


def evaluate(labelled: Any, task: GivenTask = None, **options: Any) -> dict[str, Any]:
    """Every metric, with intervals. `labelled` is a path or a table; `options` are those of `engine evaluate`."""
    chosen = EvaluateOptions.parse(options)
    targets, source = [chosen.json, chosen.report], task_path(task, chosen.settings.model, labelled)
    if chosen.prediction_column:
        rows, outcome = _given(labelled, task, chosen, chosen.prediction_column)
        check_targets(targets, [*rows.paths, source])
        record = {"prediction_column": chosen.prediction_column}
    else:
        job = Job(required_task(task, chosen.settings.model, labelled), chosen.settings)
        rows = load_labelled(labelled, job.task, chosen.known, job.settings)
        check_targets(targets, [*rows.paths, source])
        rows = rows.unseen(*() if chosen.include_seen else (job.task.tuned_on, job.manifest.trained_on))
        outcome, record = predicted(job, rows)

    result = {"rows": len(rows), "skipped": rows.skipped}
    result |= measure(rows.task, rows.truth, outcome.chosen, rows.documents, chosen.settings.seed)
    result |= {"rules": _rules(rows.task, rows.truth, outcome), **record}
    if chosen.json:
        write_json(chosen.json, result)
    if chosen.report:
        write_text(chosen.report, error_report(rows.task, rows, outcome, result, chosen))
        log.info("Wrote %s", chosen.report)
    return result


def _given(data: Any, given: GivenTask, options: EvaluateOptions, column: str) -> tuple[Labelled, Outcome]:
    settings, flags = options.settings, task_flags(given)
    task = find_task(given, None, None)
    table, paths = read_table(data, options.known.reading, task, settings.text_column)
    # An earlier run's output knows its own task, which is likelier than one that happens to lie beside it.
    if not task and (earlier := json.loads((table.schema.metadata or {}).get(METADATA_KEY, "{}"))):
        task = Task.from_dict(earlier["task"])
    task = task or find_task(given, settings.model, data)
    task = task or inferred_task(table, [options.known.label_column, column], flags)
    try:
        premises = render(table, task, settings.text_column)
    except UsageError:
        if settings.text_column:
            raise
        premises = [Premise(f"Row {row + 1}") for row in range(len(table))]  # two coders' labels need no text
    rows = replace(read_labelled(table, task, options.known, premises), paths=paths)
    rows = rows.unseen(None if options.include_seen else task.tuned_on)
    if (blank := ~read_names(rows.table, task, column).coded).all():
        raise UsageError(f"The column {column!r} is blank in every row that has a known label.")
    if blank.any():
        log.info(f"Skipping {blank.sum():,} rows in which {column!r} is blank.")
    rows = rows.without(blank, "no_prediction")
    return rows, read_outcome(rows.table, task, column)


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
