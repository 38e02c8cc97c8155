"""Compares the ways to use the labelled rows, each on rows that it has not seen, and fits the best to all of them."""

import logging
from dataclasses import replace
from typing import Any

import numpy as np

from engine.analysis.intervals import gain_interval, measure
from engine.analysis.known.labelled import Labelled
from engine.analysis.metrics import Counts, overall, plain
from engine.analysis.tuning.blend_fitter import BlendFitter, Scored, blended_logits, rounded
from engine.analysis.tuning.evidence import Evidence, gather, own_wordings, wordings_of
from engine.analysis.tuning.regression import calibrating_temperature
from engine.analysis.tuning.search import results_by_wording, search
from engine.model import Scorer
from engine.predict import Predictions, decide
from engine.runtime import Meter
from engine.settings import Metric
from engine.task import Task

log = logging.getLogger(__name__)

FOLDS = 5
AS_WRITTEN, REWORDED, BLEND, BOTH = "as written", "wordings and thresholds", "blend", "wordings and blend"


class Tuner:
    """Fits a task to some of the labelled rows, and predicts others. `rows` arguments are [rows] of bool."""

    def __init__(
        self, task: Task, labelled: Labelled, scorer: Scorer, metric: Metric, meter: Meter, *, reword: bool = True
    ) -> None:
        self.task, self.labelled, self.metric, self._meter = task, labelled, metric, meter
        self._scorer, self._gathered = scorer, dict[tuple[object, ...], Evidence]()
        wordings = wordings_of(task) if reword and not scorer.manifest.head else own_wordings(task)
        what = f"{len(labelled):,} labelled texts against {sum(map(len, wordings)):,} wordings"
        self.evidence = gather(task, wordings, labelled, scorer, meter, what)
        self._fitter: BlendFitter | None = None
        self._embeddings = np.zeros((len(labelled), 0), np.float32)

    def add_blend(self, fitter: BlendFitter, embeddings: np.ndarray) -> None:
        self._fitter, self._embeddings = fitter, embeddings

    @property
    def methods(self) -> list[str]:
        can_reword = max(map(len, self.evidence.wordings)) > 1
        return [AS_WRITTEN, REWORDED, *([BLEND, *[BOTH] * can_reword] if self._fitter else [])]

    def fit(self, method: str, rows: np.ndarray) -> Task:
        task = self._reworded(rows) if method in (REWORDED, BOTH) else self.task
        if self._fitter and method in (BLEND, BOTH):
            task = replace(task, none_threshold=self.task.none_threshold)  # the blend's bias does its work
            scored, truth = self._scored(task).take(rows), self.labelled.truth[rows]
            is_as_sampled = task.hypotheses == self.task.hypotheses
            others = self._fitter.sample if is_as_sampled else self._scored(task)
            task = self._fitter.with_labels(task, scored, truth, self.metric, others)
        return task

    def predict(self, task: Task, rows: np.ndarray) -> Predictions:
        """As `classify` would."""
        logits, ruling = blended_logits(task, self._scored(task).take(rows)), self._own(task).ruling.take(rows)
        return decide(task, logits, ruling, np.zeros(len(logits), bool))

    def _reworded(self, rows: np.ndarray) -> Task:
        task = search(self.task, self.evidence.take(rows), self.metric)
        if self._scorer.manifest.head:  # its none label has a score of its own
            return replace(task, none_threshold=self.task.none_threshold)
        if task.judges_alone and self._scorer.layout == "shared":  # a mixture of wordings has scores of its own
            task = search(task, self._own(task).take(rows), self.metric)
        return task

    def _scored(self, task: Task) -> Scored:
        return Scored(self._own(task).picked(), self._embeddings)

    def _own(self, task: Task) -> Evidence:
        if (key := (task.hypotheses, task.none_logit)) not in self._gathered:
            self._gathered[key] = gather(task, own_wordings(task), self.labelled, self._scorer, self._meter)
        return self._gathered[key]


def cross_validate(tuner: Tuner, seed: int, calibrate: bool = False) -> tuple[Task, dict[str, Any]]:
    """The tuned task, and the report. A single-label task gets a temperature if a blend was tried, or if asked."""
    task, rows, metric = tuner.task, tuner.labelled, tuner.metric
    fold = rows.parts([1 / FOLDS] * FOLDS, seed)
    held_out = {method: _held_out(tuner, method, fold) for method in tuner.methods}
    truth, documents = rows.truth[fold >= 0], rows.documents[fold >= 0]
    metrics = {method: overall(Counts.of(truth, chosen), task.multi_label) for method, (chosen, _) in held_out.items()}
    values = {method: float(np.nan_to_num(found[metric])) for method, found in metrics.items()}
    method = _best(values, len(truth))
    tuned = tuner.fit(method, np.ones(len(rows), bool))
    if (calibrate or BLEND in values) and not task.multi_label:
        factor = calibrating_temperature(held_out[method][1], truth)
        tuned = replace(tuned, temperature=rounded((tuned.temperature or 1) * factor))
    return tuned, {
        "metric": metric,
        "method": method,
        "methods": values,
        "gain": values[method] - values[AS_WRITTEN],
        "gain_interval": gain_interval(
            task, metric, truth, held_out[AS_WRITTEN][0], held_out[method][0], documents, seed
        ),
        "before": {name: plain(value) for name, value in metrics[AS_WRITTEN].items()},
        "cross_validated": {name: plain(value) for name, value in metrics[method].items()},
        "interval": measure(task, truth, held_out[method][0], documents, seed)["intervals"][metric],
        "wordings": results_by_wording(tuned.unblended(), tuner.evidence),
    }


def _held_out(tuner: Tuner, method: str, fold: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The predictions and the scores of the rows that are in a fold."""
    chosen, scores = np.zeros_like(tuner.labelled.truth), np.zeros(tuner.labelled.truth.shape, np.float32)
    for held in (fold == index for index in np.unique(fold[fold >= 0])):
        predictions = tuner.predict(tuner.fit(method, ~held & (fold >= 0)), held)
        chosen[held], scores[held] = predictions.chosen, predictions.scores
    return chosen[fold >= 0], scores[fold >= 0]


def _best(values: dict[str, float], rows: int) -> str:
    """The first of the best. With a blend, other wordings must lead by more than luck, as they seldom add anything."""
    best = max(values, key=values.__getitem__)
    blend_helps = values.get(BLEND, -1) > max(values[AS_WRITTEN], values[REWORDED])
    return BLEND if best == BOTH and blend_helps and values[BOTH] - values[BLEND] < 0.5 / rows**0.5 else best
