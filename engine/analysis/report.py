"""The page for error analysis."""

from typing import Any

import numpy as np

from engine.analysis.outcomes import Outcome
from engine.analysis.pages import input_name, page
from engine.io import loose_name
from engine.settings import EvaluateOptions

MAX_CELLS = 5_000_000  # rows × labels. Of more, the sections that look at single rows take a sample.


def error_report(outcome: Outcome, result: dict[str, Any], options: EvaluateOptions, input: object) -> str:
    from engine.analysis import errors  # scikit-learn takes a second to load

    task, random = outcome.rows.task, np.random.default_rng(options.settings.seed)
    some = np.sort(random.permutation(len(outcome.rows))[: MAX_CELLS // len(task.labels)])
    rows, chosen, scores = outcome.rows.take(some), outcome.chosen[some].toarray(), outcome.scores(some)
    wrong = (rows.truth != chosen).any(1)
    *label_words, error_words = errors.marking_words(rows, np.column_stack([rows.truth, wrong]))
    column = options.prediction_column or ""
    not_features = [
        *task.names,
        f"{column.removesuffix('prediction')}confidence",
        options.known.label_column or "label",
        column,
    ]
    return page(
        "evaluation.html",
        name=input_name(input),
        task=task,
        by=options.by,
        calibration=errors.calibration(rows, chosen, scores),
        result=result,
        sampled=len(rows),
        confusion=None if task.multi_label else errors.confusion(task, outcome.rows.labels, outcome.chosen),
        curves=errors.curves(rows, scores),
        lengths=errors.by_length(rows, wrong),
        mistakes=errors.mistakes(rows, chosen, scores, lambda shown: outcome.evidence(some[shown])),
        label_words=dict(zip(task.names, label_words, strict=True)),
        error_words=error_words,
        correlations=errors.correlations(task, rows, wrong, set(map(loose_name, not_features))),
    )
