"""Tunes a trained model's task on rows that the model did not see: thresholds, a blend and a temperature."""

from dataclasses import replace
from typing import Any

import numpy as np

from engine.analysis.known.labelled import Labelled
from engine.analysis.tuning.blend_fitter import BlendFitter, blend_models
from engine.analysis.tuning.corpus_sample import distinct_texts, read_sample
from engine.analysis.tuning.cross_validation import BLEND, Tuner, cross_validate
from engine.analysis.tuning.likeness import Recipe
from engine.analysis.tuning.regression import multi_label_temperature
from engine.analysis.tuning.thresholds import rescaled, retuned
from engine.model import Embedder, Scorer, default_embedder
from engine.predict import embed_texts
from engine.runtime import Meter
from engine.settings import Metric
from engine.task import Task
from engine.text import Premise


class _Retuner(Tuner):
    """The wordings were trained on, so only thresholds may change, and only those of labels that had rows."""

    trained: np.ndarray

    def _reworded(self, rows: np.ndarray) -> Task:
        if not self.task.multi_label:
            return self.task
        scores = self.predict(self.task, rows).ruled_scores
        return retuned(self.task, self.trained, scores, self.labelled.truth[rows], self.metric)


def tune_trained(
    task: Task,
    trained: np.ndarray,
    rows: Labelled,
    scorer: Scorer,
    metric: Metric,
    seed: int,
    corpus: tuple[list[Premise], Embedder] | None,
) -> tuple[Task, Task, dict[str, Any]]:
    """The best task; the task with the corpus's blend, whether or not that is best; and `tune`'s report.

    `trained` is [labels] of bool. `scorer` gives `rows` their held-out logits.
    """
    task = retuned(task, trained, rows.truth[:0], rows.truth[:0], metric) if task.multi_label else task
    tuner = _Retuner(task, rows, scorer, metric, meter := Meter(), reword=False)
    tuner.trained = trained
    if corpus:
        embedder = corpus[1]
        sample = read_sample(task, distinct_texts(corpus[0]), scorer, embedder, meter)
        models = blend_models(scorer.manifest, embedder.manifest, default_embedder(scorer.manifest))
        tuner.add_blend(
            BlendFitter(task, embedder, *sample, models, Recipe()), embed_texts(embedder, rows.premises, meter)
        )
    tuned, report = cross_validate(tuner, seed, calibrate=True)
    if task.multi_label and not tuned.blend:
        temperature = multi_label_temperature(tuner.evidence.picked()[:, trained], rows.truth[:, trained])
        tuned = replace(rescaled(tuned, temperature), temperature=temperature)
    return tuned, tuner.fit(BLEND, np.ones(len(rows), bool)), report
