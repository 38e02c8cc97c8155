"""Carries the driver's converted models to Ray's workers, which then need no shared disk and no download."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from engine.model import derived_path
from engine.predict import Job
from engine.settings import Settings
from export.folder import EMBEDDER, Manifest, ModelFolder
from export.identity import digest
from export.store import cached, entry_path


@dataclass(frozen=True)
class Parcel:
    """A model folder in Ray's object store."""

    manifest: Manifest
    files: dict[str, Any]  # name: reference

    def unpack(self, target: Path) -> ModelFolder:
        import ray

        for name, reference in self.files.items():
            (target / name).parent.mkdir(parents=True, exist_ok=True)
            (target / name).write_bytes(ray.get(reference))
        return ModelFolder(target, self.manifest)


@dataclass(frozen=True)
class Shipment:
    """The models of one job."""

    model: Parcel
    int8: Parcel | None
    embedder: Parcel | None

    def install(self, settings: Settings) -> Settings:
        """Into this machine's model cache, unless they are there. Returns the settings that use them."""

        def build(target: Path) -> ModelFolder:
            if self.embedder:
                self.embedder.unpack(target / EMBEDDER).seal()
            return self.model.unpack(target)

        name = digest([parcel and asdict(parcel.manifest) for parcel in (self.model, self.embedder)]).hex()[:32]
        model = cached(entry_path(name, None, "shipped"), build)
        if self.int8:
            cached(derived_path(model, "int8"), self.int8.unpack)
        return replace(settings, model=str(model.path), revision=None)


def shipments(jobs: Sequence[Job], put: Callable[[np.ndarray], Any]) -> list[Shipment]:
    stored = cache(lambda path: put(np.asarray(np.memmap(path, mode="r"))))

    def packed(folder: ModelFolder) -> Parcel:
        return Parcel(folder.manifest, {name: stored(folder.path / name) for name in folder.manifest.files})

    embedders, found = [job.stages.embedder if job.settings.agreement else job.exact.embedder for job in jobs], []
    for job, embedder in zip(jobs, embedders, strict=True):
        scorer = job.exact.scorer
        model = scorer.arbiter.folder if scorer.arbiter else scorer.runner.folder
        int8 = job.stages.int8 if job.settings.agreement else scorer if scorer.arbiter else None
        # A job without one takes another's along, so that a worker finds both in one folder and loads the model once.
        embedder = embedder or next(filter(None, embedders), None)
        others = (packed(int8.runner.folder) if int8 else None), (packed(embedder.folder) if embedder else None)
        found.append(Shipment(packed(model), *others))
    return found
