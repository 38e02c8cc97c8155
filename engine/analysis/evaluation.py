"""`engine evaluate`: predictions against known labels."""

import logging
from typing import Any, Unpack

import numpy as np

from engine.analysis.intervals import measure
from engine.analysis.known.loading import load_labelled
from engine.analysis.outcomes import Outcome, from_column, predicted
from engine.analysis.report import error_report
from engine.io import check_targets, write_json, write_text
from engine.predict import Job
from engine.settings import EvaluateKeywords, EvaluateOptions
from engine.task import GivenTask, Task, required_task, task_path

log = logging.getLogger(__name__)


def evaluate(labelled: Any, task: GivenTask = None, **options: Unpack[EvaluateKeywords]) -> dict[str, Any]:
    """Every metric, with intervals. `labelled` is a path or a table; `options` are those of `engine evaluate`."""
    chosen = EvaluateOptions.parse(options)
    targets, source = [chosen.json, chosen.report], task_path(task, chosen.settings.model, labelled)
    if chosen.prediction_column:
        with from_column(labelled, task, chosen, chosen.prediction_column) as outcome:
            check_targets(targets, [*outcome.rows.paths, source])
            return _measured(outcome, chosen)
    job = Job(required_task(task, chosen.settings.model, labelled), chosen.settings)
    rows = load_labelled(labelled, job.task, chosen.known, job.settings)
    check_targets(targets, [*rows.paths, source])
    fitted_on = () if chosen.include_seen else (job.task.tuned_on, job.manifest.trained_on)
    return _measured(predicted(job, rows.unseen(*fitted_on)), chosen)


def _measured(outcome: Outcome, options: EvaluateOptions) -> dict[str, Any]:
    rows = outcome.rows
    result = {"rows": len(rows), "skipped": rows.skipped}
    result |= measure(rows.task, rows.labels, outcome.chosen, rows.documents, options.settings.seed)
    if rows.task.multi_label and (none := rows.task.none_label):  # it follows from the others, so it is in no mean
        sides = (np.reshape(part.sum(1) == 0, (-1, 1)) for part in (rows.labels, outcome.chosen))
        result["labels"] |= measure(
            Task.from_labels([none]), next(sides), next(sides), rows.documents, options.settings.seed
        )["labels"]
    result |= {"rules": _rules(outcome), **outcome.record}
    if options.json:
        write_json(options.json, result)
    if options.report:
        write_text(options.report, error_report(outcome, result, options))
        log.info("Wrote %s", options.report)
    return result


def _rules(outcome: Outcome) -> list[dict[str, Any]]:
    """How many rows each rule decided, and for how many of them it was right about its label."""
    table = []
    for index, label in enumerate(outcome.rows.task.labels):
        for rule in label.rules:
            truth, chosen = (part[:, [index]].toarray()[:, 0] for part in (outcome.rows.labels, outcome.chosen))
            caught = (outcome.decided_by(index) == rule.name) & (chosen == rule.then)
            counts = {"caught": int(caught.sum()), "right": int((truth[caught] == rule.then).sum())}
            table.append({"label": label.name, "name": rule.name, "then": rule.then, **counts})
    return table
