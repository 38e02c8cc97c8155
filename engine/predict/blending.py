"""Applies a task's blend."""

from collections.abc import Sequence

import numpy as np

from engine.model import Embedder, PairKeys, ScoreCache, Scorer, load_embedder, unscored
from engine.runtime import Meter
from engine.settings import Settings
from engine.task import Task
from engine.text import Premise, Premises


class Blender:
    def __init__(self, task: Task, scorer: Scorer, settings: Settings) -> None:
        assert task.blend
        self._blend, fit = task.blend, task.blend.fit
        task.blend_columns(scorer.manifest.origin, fit["embedder_origin"])  # refuses before anything is downloaded
        self.embedder = load_embedder(scorer, settings, fit["embedder"], fit["embedder_revision"])
        self._columns = task.blend_columns(scorer.manifest.origin, self.embedder.manifest.origin)

    def shifts(self, premises: Premises, meter: Meter, cache: ScoreCache | None) -> np.ndarray:
        """[premises, labels]. They are kept in the cache as if they were logits, so a known text needs no model."""
        found = unscored(len(premises), len(self._columns))
        keys = PairKeys(self._blend.checksum, premises.items, tuple(self._blend.fit["labels"]))
        if cache:
            cache.read(keys, np.ones(found.shape, bool), found)
        if (new := np.isnan(found["margin"]).any(1)).any():
            embeddings = self.embedder.embed(premises.take(np.flatnonzero(new)).texts(), meter)
            found["margin"][new] = self._blend.shifts(embeddings)
            if cache:
                cache.write(keys, np.broadcast_to(new[:, None], found.shape), found)
        return found["margin"][:, self._columns]


def embed_texts(embedder: Embedder, premises: Sequence[Premise], meter: Meter) -> np.ndarray:
    return embedder.embed(Premises(premises).texts(), meter)
