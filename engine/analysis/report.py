"""The page for error analysis."""

from typing import Any

import numpy as np

from engine.analysis.known.labelled import Labelled
from engine.analysis.outcomes import Outcome
from engine.analysis.pages import page
from engine.settings import EvaluateOptions
from engine.task import Task


def error_report(
    task: Task, rows: Labelled, outcome: Outcome, result: dict[str, Any], settings: EvaluateOptions
) -> str:
    from engine.analysis import errors  # scikit-learn takes a second to load

    wrong = (rows.truth != outcome.chosen).any(1)
    *label_words, error_words = errors.marking_words(rows, np.column_stack([rows.truth, wrong]))
    prefix = (settings.prediction_column or "").removesuffix("prediction")
    results = [f"{prefix}confidence", *(f"{prefix}scores.{name}" for name in task.names)]
    not_features = [*task.names, *results, settings.known.label_column or "label", settings.prediction_column or ""]
    return page(
        "evaluation.html",
        task=task,
        result=result,
        confusion=None if task.multi_label else errors.confusion(task, rows, outcome),
        hits=dict(zip(task.names, (rows.truth & outcome.chosen).sum(0).tolist(), strict=True)),
        curves=errors.curves(task, rows, outcome),
        lengths=errors.by_length(rows, wrong),
        mistakes=errors.mistakes(task, rows, outcome),
        label_words=dict(zip(task.names, label_words, strict=True)),
        error_words=error_words,
        correlations=errors.correlations(task, rows, wrong, {name.strip().casefold() for name in not_features}),
    )
