"""A task and a model, applied to a stream of rows."""

import json
from functools import cache, cached_property
from importlib.metadata import version
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from engine import decide
from engine.agreement.stages import Stages
from engine.chunks import Chunk, Pace
from engine.judging import judge
from engine.layout import MAX_BRANCH_TOKENS
from engine.models import load_scorer, with_model
from engine.premises import Renderer
from engine.reading.locate import METADATA_KEY
from engine.runner import Meter
from engine.scoring import Premises, Scorer
from engine.settings import Settings
from engine.task import Task
from export.errors import UsageError

if TYPE_CHECKING:  # SciPy loads only under --agreement
    from engine.agreement.certify import Certificate

CHUNK_SECONDS = 25  # at the device's nominal speed

_version = cache(version)  # it parses the package's metadata, which would double the overhead of a small call


class Labeller:
    """The model loads on first use, so that mistakes in the call are found before that."""

    def __init__(self, task: Task, settings: Settings, scorer: Scorer | None = None) -> None:
        self.task, self.settings, self._loaded = task, with_model(settings, task), scorer
        self.result_schema = decide.result_schema(
            task, settings.prefix, explained=bool(settings.agreement or task.has_rules)
        )

    @cached_property
    def stages(self) -> Stages:
        return Stages(self.task, self.settings, self.scorer)

    @cached_property
    def scorer(self) -> Scorer:
        scorer = (self._loaded or load_scorer(self.settings)).for_task(self.task)
        if self.settings.agreement and scorer.arranger.manifest.head:
            raise UsageError("A fixed head reads each text once, so --agreement saves nothing. Try --precision int8.")
        return scorer

    @cached_property
    def record(self) -> dict[str, Any]:
        """All that determines the results."""
        scorer, manifest = self.scorer, self.scorer.arranger.manifest
        names = {} if manifest.head else dict(enumerate(manifest.outputs))
        return {
            "model": manifest.source,
            "revision": manifest.revision,
            "fingerprint": manifest.fingerprint,
            "task": self.task.to_dict(),
            "settings": {
                "device": scorer.runner.device.kind,
                "runtime": self.settings.runtime,
                "precision": manifest.precision,
                "layout": scorer.arranger.layout,
                "long_text": self.settings.long_text,
                "agreement": self.settings.agreement,
                "seed": self.settings.seed,
                "entailment_label": names.get(scorer.entailment),
                "contradiction_label": None if scorer.contradiction is None else names.get(scorer.contradiction),
            },
        }

    def renderer(self, schema: pa.Schema) -> Renderer:
        if taken := [name for name in self.result_schema.names if name in schema.names]:
            raise UsageError(
                f"The input already has a column {taken[0]!r}. Rename the new ones, as with --prefix nli_."
            )
        return Renderer(schema, self.task.premise, self.settings.text_column)

    def output_schema(self, schema: pa.Schema, record: dict[str, Any]) -> pa.Schema:
        metadata = {
            **(schema.metadata or {}),
            METADATA_KEY: json.dumps({"version": _version("nli-engine"), **record}),
        }
        return pa.schema([*schema, *self.result_schema], metadata)

    def pace(self) -> Pace:
        arranger, labels = self.scorer.arranger, len(self.task.labels)
        operations = 24 * arranger.manifest.layers * arranger.manifest.width**2  # for one token
        branches = arranger.prepare(self.task.hypotheses).branch_lengths
        overhead = float(branches.sum())
        readings = len(branches) if arranger.layout == "pair" else 1 + overhead / MAX_BRANCH_TOKENS
        return Pace(CHUNK_SECONDS * self.scorer.runner.device.nominal_speed / operations, labels, readings, overhead)

    def results(self, chunk: Chunk, meter: Meter, certificate: "Certificate | None" = None) -> pa.RecordBatch:
        """The new columns for one chunk."""
        judgement = judge(self.stages, Premises(list(chunk.premises)), certificate, meter)
        return decide.result_batch(self.task, judgement, chunk.rows, self.result_schema)
