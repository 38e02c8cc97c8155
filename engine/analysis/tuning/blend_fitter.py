"""Fits blends to one corpus: without labels, or with any of the labelled rows."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from engine.analysis.tuning.likeness import Recipe, fit_likeness
from engine.analysis.tuning.regression import expected_thresholds, regress
from engine.model import Embedder
from engine.predict import embed_texts, scores_of
from engine.runtime import Meter
from engine.settings import Metric
from engine.task import Blend, Task, unit
from engine.text import Premise
from export.folder import Manifest


@dataclass(frozen=True)
class Scored:
    """Texts that both models have read."""

    logits: np.ndarray  # [rows, labels]; NaN where a rule decided
    embeddings: np.ndarray  # [rows, width]

    def take(self, rows: np.ndarray) -> "Scored":
        return Scored(self.logits[rows], self.embeddings[rows])


class BlendFitter:
    def __init__(
        self, task: Task, embedder: Embedder, corpus: np.ndarray, sample: Scored, models: dict[str, Any], recipe: Recipe
    ) -> None:
        """`corpus` holds embeddings. `sample` was scored with the hypotheses of `task`, and without its rules."""
        self.sample, self._models, self._centre = sample, models, corpus.mean(0)
        texts = [
            [label.hypothesis for label in task.own_labels],
            [label.name.replace("_", " ") for label in task.own_labels],
        ]
        wordings = np.stack([embed_texts(embedder, list(map(Premise, part)), Meter()) for part in texts])
        self._likeness = fit_likeness(
            task, self._centred(corpus), self._centred(sample.embeddings), sample.logits, wordings, recipe
        )

    def without_labels(self, task: Task) -> Task:
        likeness = self._likeness
        return self._blended(task, likeness.weight * likeness.directions, likeness.bias, 0)

    @threadpool_limits.wrap(1, "blas")  # type: ignore[untyped-decorator]  # small products, for which threads only wait
    def with_labels(self, task: Task, rows: Scored, truth: np.ndarray, metric: Metric, others: Scored) -> Task:
        """The scores of `others`, whose labels are not needed, set a multi-label task's thresholds."""
        weights, bias, temperature = regress(task, rows.logits, self._centred(rows.embeddings), truth, self._likeness)
        task = replace(self._blended(task, weights, bias, len(truth)), temperature=rounded(temperature))
        if not task.multi_label:
            return task
        thresholds = expected_thresholds(np.nan_to_num(scores_of(task, blended_logits(task, others))), metric)
        labels = (replace(label, threshold=own) for label, own in zip(task.labels, thresholds, strict=True))
        return replace(task, labels=tuple(labels))

    def _blended(self, task: Task, weights: np.ndarray, bias: np.ndarray, rows: int) -> Task:
        fit = self._models | {"labels": task.label_hashes(), "labelled_rows": rows}
        return replace(task, blend=Blend(self._centre, weights.astype(np.float32), bias.astype(np.float32), fit))

    def _centred(self, embeddings: np.ndarray) -> np.ndarray:
        return unit(embeddings - self._centre)


def blend_models(model: Manifest, embedder: Manifest, name: str) -> dict[str, Any]:
    """What a blend records of the models that it belongs to. `name` finds the embedding model again."""
    return {
        "model": model.source,
        "model_origin": model.origin,
        "embedder": name,
        "embedder_revision": embedder.revision,
        "embedder_origin": embedder.origin,
    }


def blended_logits(task: Task, rows: Scored) -> np.ndarray:
    return rows.logits + (task.blend.shifts(rows.embeddings) if task.blend else 0)


def rounded(temperature: float) -> float:
    return float(f"{temperature:.4g}")
