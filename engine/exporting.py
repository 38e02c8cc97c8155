"""`engine export`: a model folder that runs offline."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from engine.classifier import opened
from engine.devices import cpu_count
from engine.embedding import embedder_for
from engine.entailment import output_names
from engine.models import resolve, to_int8, with_model
from engine.outputs import writing_folder
from engine.premises import Premise, Renderer
from engine.samples import Sample, shipped_sample
from engine.sampling import sample_premises
from engine.settings import ExportOptions
from engine.task import Task
from engine.task_file import GivenTask, find_task, task_path, write_task
from export.errors import UsageError
from export.folder import EMBEDDER, ModelFolder

log = logging.getLogger(__name__)

CALIBRATION_ROWS = 600
MIN_CALIBRATION_TEXTS = 20


def export_model(model: str | Path | None, output: str | Path, task: GivenTask = None, **options: Any) -> ModelFolder:
    """Write `model` to the folder `output`. `options` are those of `engine export`, such as precision="int8"."""
    settings, output = ExportOptions(model=model, **options), Path(output).expanduser().absolute()  # type: ignore[arg-type]
    source, task = task_path(task, settings.model, None), find_task(task, settings.model, None)
    settings = with_model(settings, task)
    if settings.calibrate and settings.precision != "int8":
        raise UsageError("--calibrate fits an int8 model. Add --precision int8.")
    with writing_folder(output, [settings.model, source], settings.overwrite) as (partial, _):
        folder = _fill(partial, settings, task).seal()
    for layout, errors in (folder.manifest.check or {}).items():
        if layout != "text":
            log.info("Mean logit error against fp32 in the %s layout: %.3f", layout, errors["mean_logit_error"])
    log.info("Wrote %s. Use it with --model %s", output, output)
    return replace(folder, path=output)


def _fill(target: Path, settings: ExportOptions, task: Task | None) -> ModelFolder:
    sample = _own_sample(settings.calibrate, settings, task) if settings.calibrate else None
    source = resolve(replace(settings, precision="fp32") if sample else settings)
    names = {} if source.manifest.head else output_names(source.manifest, settings)
    folder = to_int8(source, target, sample, settings.threads or cpu_count()) if sample else source.copy_to(target)
    if task:
        write_task(task, target)
    if task and not source.manifest.head:
        try:
            embedder_for(source).copy_to(target / EMBEDDER).seal()
        except UsageError as error:
            log.warning("The folder has no embedding model, so --agreement will be slower offline. %s", error)
    return replace(folder, manifest=replace(folder.manifest, **names))  # type: ignore[arg-type]


def _own_sample(corpus: str, settings: ExportOptions, task: Task | None) -> Sample:
    with opened(corpus, task, settings, settings.text_column) as source:
        renderer = Renderer(source.schema, task.premise if task else None, settings.text_column)
        premises: list[Premise] = list(dict.fromkeys(sample_premises(source, renderer, CALIBRATION_ROWS, seed=0)))
    if len(premises) < MIN_CALIBRATION_TEXTS:
        raise UsageError(
            f"{corpus} has {len(premises)} distinct texts; --calibrate needs {MIN_CALIBRATION_TEXTS}. Leave it out."
        )
    return Sample("your", premises, task.hypotheses if task else shipped_sample().hypotheses)
