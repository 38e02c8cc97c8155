"""A task and the settings to do it with: where the choice between the predictors is made."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from engine.io import Journal
from engine.model import ScoreCache, Scorer, load_scorer, shared_loader, with_model
from engine.predict.exact import ExactPredictor
from engine.predict.predictions import Predictor
from engine.runtime import Meter
from engine.settings import Settings
from engine.task import Task
from engine.text import Corpus, Tokenizer
from export.errors import UsageError
from export.folder import Manifest

if TYPE_CHECKING:  # SciPy loads only under --agreement
    from engine.predict.agreement import Certificate, Stages


class Job:
    """The model loads on first use, so that mistakes in the call are found before that."""

    def __init__(self, task: Task, settings: Settings, load: Callable[[Settings], Scorer] = load_scorer) -> None:
        self.task, self.settings, self._load = task, with_model(settings, task), load

    @cached_property
    def exact(self) -> ExactPredictor:
        scorer = self._load(self.settings)
        if self.settings.agreement and scorer.manifest.head:
            raise UsageError("A fixed head reads each text once, so --agreement saves nothing. Try --precision int8.")
        return ExactPredictor(self.task, scorer, self.settings)

    @property
    def manifest(self) -> Manifest:
        return self.exact.scorer.manifest

    @property
    def tokenizer(self) -> Tokenizer:
        return self.exact.scorer.arranger.tokenizer

    def certify(self, corpus: Corpus, journal: Journal, meter: Meter) -> "Certificate | None":
        """What --agreement may do on this corpus. None without that setting."""
        if not self.settings.agreement:
            return None
        from engine.predict.agreement import SampleScorer, certify

        return certify(SampleScorer(self.stages, journal, meter), corpus, self.settings)

    def predictor(self, certificate: "Certificate | None", memory: ScoreCache | None = None) -> Predictor:
        """Where there is no --cache, it keeps its scores in `memory`."""
        if certificate is None:
            return self.exact.remembering(memory)
        from engine.predict.agreement import CascadePredictor

        return CascadePredictor(self.stages, certificate, memory)

    def record(self, certificate: "Certificate | None" = None) -> dict[str, Any]:
        """What ran, for people and programs to read."""
        scorer, manifest = self.exact.scorer, self.manifest
        names = {} if manifest.head else dict(enumerate(manifest.outputs))
        return {
            "model": manifest.source,
            "revision": manifest.revision,
            "fingerprint": manifest.fingerprint,
            "task": self.task.to_dict(),
            "settings": {
                "device": scorer.device.kind,
                "runtime": self.settings.runtime,
                "precision": manifest.precision,
                "layout": scorer.layout,
                "long_text": self.settings.long_text,
                "agreement": self.settings.agreement if certificate and certificate.cascade else None,
                "seed": self.settings.seed,
                "entailment_label": names.get(scorer.entailment),
                "contradiction_label": None if scorer.contradiction is None else names.get(scorer.contradiction),
            },
        } | ({"agreement": certificate.summary} if certificate else {})

    def portable_settings(self) -> Settings:
        """For a process in another folder, whose cache may hold another commit of the model."""
        settings = replace(self.settings, cache=self.settings.cache and self.settings.cache.absolute())
        if (folder := Path(settings.model or "")).is_dir():
            return replace(settings, model=str(folder.absolute()))
        return replace(settings, revision=self.manifest.revision)

    @cached_property
    def stages(self) -> "Stages":
        from engine.predict.agreement import Stages

        return Stages(self.exact, self.settings)


def jobs_for(tasks: Mapping[str, Task], settings: Settings) -> list[Job]:
    """Several tasks for one pass. Each one's columns start with its name, and each model is loaded once."""
    load = shared_loader()
    return [Job(task, replace(settings, prefix=f"{settings.prefix}{name}_"), load) for name, task in tasks.items()]
