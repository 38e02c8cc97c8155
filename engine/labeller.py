"""A task and a model, applied to a stream of rows."""

import json
import re
from dataclasses import replace
from functools import cached_property
from importlib.metadata import version
from typing import Any

import numpy as np
import pyarrow as pa

from engine import decide
from engine.chunks import Chunk, Pace
from engine.devices import Device
from engine.models import load_scorer, model_of
from engine.premises import Renderer
from engine.reading.locate import METADATA_KEY
from engine.runner import Meter
from engine.scoring import Premises, Scorer
from engine.settings import Settings
from engine.task import Task
from export.errors import UsageError

CHUNK_SECONDS = 25  # at the device's nominal speed


class Labeller:
    """The model loads on first use, so that mistakes in the call are found before that."""

    def __init__(self, task: Task, settings: Settings, scorer: Scorer | None = None) -> None:
        self.task, self.settings, self._loaded = task, replace(settings, **model_of(settings, task)), scorer  # type: ignore[arg-type]
        fields = [*decide.result_fields(task), pa.field("prediction_status", pa.string())]
        self.result_schema = pa.schema([item.with_name(settings.prefix + item.name) for item in fields])

    @cached_property
    def scorer(self) -> Scorer:
        scorer = self._loaded or load_scorer(self.settings, Device(self.settings.device, self.settings.threads))
        if self.task.multi_label and scorer.contradiction is None:
            outputs = ", ".join(scorer.arranger.manifest.outputs)
            raise UsageError(
                f"This task needs the output that means contradiction. Name it with --contradiction-label: {outputs}."
            )
        scorer.arranger.prepare(self.task.hypotheses)
        return scorer

    @cached_property
    def record(self) -> dict[str, Any]:
        """All that determines the results."""
        scorer, manifest = self.scorer, self.scorer.arranger.manifest
        return {
            "model": manifest.source,
            "revision": manifest.revision,
            "fingerprint": manifest.fingerprint,
            "task": self.task.to_dict(),
            "settings": {
                "device": "cuda" if scorer.runner.device.is_gpu else "cpu",
                "precision": manifest.precision,
                "layout": scorer.arranger.layout,
                "long_text": self.settings.long_text,
                "entailment_label": manifest.outputs[scorer.entailment],
                "contradiction_label": None if scorer.contradiction is None else manifest.outputs[scorer.contradiction],
            },
        }

    @property
    def expected_column(self) -> str:
        """A column that the input must have, by which a table's header is recognised."""
        slots = re.findall(r"(?<!{){([^{}]+)}", self.task.premise or "")
        return self.settings.text_column or ("text" if "text" in slots or not slots else slots[0])

    def renderer(self, schema: pa.Schema) -> Renderer:
        if taken := [name for name in self.result_schema.names if name in schema.names]:
            raise UsageError(
                f"The input already has a column {taken[0]!r}. Rename the new columns with --prefix, such as --prefix nli_."
            )
        return Renderer(schema, self.task.premise, self.settings.text_column)

    def output_schema(self, schema: pa.Schema, **more: Any) -> pa.Schema:
        metadata = {
            **(schema.metadata or {}),
            METADATA_KEY: json.dumps({"version": version("nli-engine"), **self.record, **more}),
        }
        return pa.schema([*schema, *self.result_schema], metadata)

    def pace(self) -> Pace:
        arranger, labels = self.scorer.arranger, len(self.task.labels)
        operations = 24 * arranger.manifest.layers * arranger.manifest.width**2  # for one token
        overhead = float(arranger.prepare(self.task.hypotheses).branch_lengths.sum())
        readings = labels if arranger.layout == "pair" else 1 + overhead / 384
        return Pace(CHUNK_SECONDS * self.scorer.runner.device.nominal_speed / operations, labels, readings, overhead)

    def results(self, chunk: Chunk, meter: Meter) -> pa.RecordBatch:
        """The new columns for one chunk."""
        premises = Premises(list(chunk.premises))
        wanted = np.ones((len(premises), len(self.task.labels)), bool)
        logits = self.scorer.score(premises, self.task.hypotheses, wanted, meter)
        scores = decide.scores_of(self.task, logits)
        columns = decide.result_columns(self.task, scores, decide.choose(self.task, scores))
        statuses = np.where(logits["truncated"].any(1), "truncated", "ok").tolist()
        status = pa.array([row if isinstance(row, str) else statuses[row] for row in chunk.rows], pa.string())
        rows = pa.array([None if isinstance(row, str) else row for row in chunk.rows], pa.int32())
        return pa.RecordBatch.from_arrays(
            [*(column.take(rows) for column in columns), status], schema=self.result_schema
        )
