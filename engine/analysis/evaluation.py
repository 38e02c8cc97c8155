"""`engine evaluate`: predictions against known labels."""

import logging
from collections import defaultdict
from typing import Any, Unpack

import numpy as np

from engine.analysis.intervals import measure
from engine.analysis.known.labelled import Labelled
from engine.analysis.known.loading import load_labelled
from engine.analysis.outcomes import Outcome, from_column, predicted
from engine.analysis.report import error_report
from engine.io import check_targets, find_column, natural_order, strings, write_json, write_text
from engine.predict import Job
from engine.settings import EvaluateKeywords, EvaluateOptions
from engine.task import GivenTask, Task, find_task, required_task, task_path
from export.errors import UsageError

log = logging.getLogger(__name__)

MAX_MEASURED_GROUPS = 500
NEARLY_ALL = 0.9
HEADLINES = {
    False: ["macro_f1", "accuracy", "kappa"],
    True: ["binary_macro_f1", "macro_f1", "micro_f1"],
}  # by multi_label


def evaluate(labelled: Any, task: GivenTask = None, **options: Unpack[EvaluateKeywords]) -> dict[str, Any]:
    """Every metric, with intervals. `labelled` is a path or a table; `options` are those of `engine evaluate`."""
    chosen = EvaluateOptions.parse(options)
    targets, source = [chosen.json, chosen.report], task_path(task, chosen.settings.model, labelled)
    if chosen.prediction_column:
        with from_column(labelled, task, chosen, chosen.prediction_column) as outcome:
            check_targets(targets, [*outcome.rows.paths, source])
            return _measured(outcome, chosen, labelled)
    if chosen.known.coder_column and not find_task(task, chosen.settings.model, labelled):
        return _coders_alone(load_labelled(labelled, None, chosen.known, chosen.settings, task), chosen)
    job = Job(required_task(task, chosen.settings.model, labelled), chosen.settings)
    rows = load_labelled(labelled, job.task, chosen.known, job.settings)
    check_targets(targets, [*rows.paths, source])
    if chosen.by:
        find_column(rows.table.schema, chosen.by)  # refuses before the work
    fitted_on = () if chosen.include_seen else (job.task.tuned_on, job.manifest.trained_on)
    return _measured(predicted(job, rows.unseen(*fitted_on)), chosen, labelled)


def _coders_alone(rows: Labelled, options: EvaluateOptions) -> dict[str, Any]:
    if options.report or options.by:
        raise UsageError("--report and --by are about predictions. Give a task, or a --prediction-column.")
    check_targets([options.json], rows.paths)
    result = {"rows": len(rows), "skipped": rows.skipped} | _coders(rows, None, options.settings.seed)
    if options.json:
        write_json(options.json, result)
    return result


def _coders(rows: Labelled, chosen: Any, seed: int) -> dict[str, Any]:
    if not (votes := rows.votes):
        return {}
    alpha, interval = votes.alpha(seed)
    counts = {"coders": votes.people, "texts": int((votes.coders > 1).sum()), "ties": rows.skipped["tie"]}
    beside = {} if chosen is None else votes.beside(rows.places, chosen)
    return {"krippendorff_alpha": alpha, "coders": {"alpha_interval": interval, **counts, **beside}}


def _groups(outcome: Outcome, column: str, seed: int) -> list[dict[str, Any]]:
    rows, members = outcome.rows, defaultdict(list)
    for row, name in enumerate(strings(rows.table, find_column(rows.table.schema, column))):
        members[name.strip()].append(row)
    if len(members) > MAX_MEASURED_GROUPS:
        raise UsageError(f"--by {column} has {len(members):,} groups, and the limit is {MAX_MEASURED_GROUPS}.")
    return [
        {"group": name, "rows": len(own := members[name])}
        | measure(rows.task, rows.labels[own], outcome.chosen[own], rows.documents[own], seed)
        for name in sorted(members, key=natural_order)
    ]


def _warn_of_one_label(outcome: Outcome) -> None:
    rows = outcome.rows
    predicted, known = (part.sum(0) / len(rows) for part in (outcome.chosen, rows.labels))
    for label in np.flatnonzero((predicted >= NEARLY_ALL) & (predicted - known >= 0.1)):
        log.warning(
            f"Warning: {predicted[label]:.0%} of the rows got the label {rows.task.names[label]!r}, "
            f"and {known[label]:.0%} have it. Reword the hypotheses, or run engine tune."
        )


def _measured(outcome: Outcome, options: EvaluateOptions, input: object) -> dict[str, Any]:
    rows = outcome.rows
    _warn_of_one_label(outcome)
    result = {"rows": len(rows), "skipped": rows.skipped}
    result |= measure(rows.task, rows.labels, outcome.chosen, rows.documents, options.settings.seed)
    if rows.task.multi_label and (none := rows.task.none_label):  # it follows from the others, so it is in no mean
        sides = (np.reshape(part.sum(1) == 0, (-1, 1)) for part in (rows.labels, outcome.chosen))
        result["labels"] |= measure(
            Task.from_labels([none]), next(sides), next(sides), rows.documents, options.settings.seed
        )["labels"]
    result |= {"headline": HEADLINES[rows.task.multi_label], "rules": _rules(outcome), **outcome.record}
    result |= _coders(rows, outcome.chosen, options.settings.seed)
    if options.by:
        result["groups"] = _groups(outcome, options.by, options.settings.seed)
    if options.json:
        write_json(options.json, result)
    if options.report:
        write_text(options.report, error_report(outcome, result, options, input))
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
