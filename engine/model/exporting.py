"""`engine export`: a model folder that runs offline."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Unpack

from engine.io import writing_folder
from engine.model.calibration import Sample, shipped_sample
from engine.model.embedder import as_named, embedder_for
from engine.model.entailment import output_names
from engine.model.resolving import resolve, to_int8, with_model
from engine.runtime import cpu_count
from engine.settings import ExportKeywords, ExportOptions, Settings
from engine.task import GivenTask, Task, find_task, task_path, write_task
from engine.text import open_corpus
from export.errors import UsageError
from export.folder import EMBEDDER, ModelFolder

log = logging.getLogger(__name__)

CALIBRATION_ROWS = 600
MIN_CALIBRATION_TEXTS = 20


def export_model(
    model: str | Path | None, output: str | Path, task: GivenTask = None, **options: Unpack[ExportKeywords]
) -> ModelFolder:
    """Write `model` to the folder `output`. `options` are those of `engine export`, such as precision="int8"."""
    chosen, output = ExportOptions.parse({**options, "model": model}), Path(output).expanduser().absolute()
    source, task = task_path(task, chosen.settings.model, None), find_task(task, chosen.settings.model, None)
    settings = with_model(chosen.settings, task)
    if chosen.calibrate and settings.precision != "int8":
        raise UsageError("--calibrate fits an int8 model. Add --precision int8.")
    with writing_folder(output, [settings.model, source], chosen.overwrite) as (partial, _):
        folder = _fill(partial, settings, task, _own_sample(chosen, task) if chosen.calibrate else None).seal()
    for layout, errors in (folder.manifest.check or {}).items():
        if layout != "text":
            log.info("Mean logit error against fp32 in the %s layout: %.3f", layout, errors["mean_logit_error"])
    log.info("Wrote %s. Use it with --model %s", output, output)
    return replace(folder, path=output)


def _fill(target: Path, settings: Settings, task: Task | None, sample: Sample | None) -> ModelFolder:
    source = resolve(replace(settings, precision="fp32") if sample else settings)
    names = {} if source.manifest.head else output_names(source.manifest, settings)
    folder = to_int8(source, target, sample, settings.threads or cpu_count()) if sample else source.copy_to(target)
    named = as_named(source, settings)
    if task:
        write_task(task, target)
    if task and task.blend:
        embedder = embedder_for(named, task.blend.fit["embedder"], task.blend.fit["embedder_revision"])
        task.blend_columns(source.manifest.origin, embedder.manifest.origin)  # refuses one that does not fit
        embedder.copy_to(target / EMBEDDER).seal()
    elif task and not source.manifest.head:
        try:
            embedder_for(named).copy_to(target / EMBEDDER).seal()
        except UsageError as error:
            log.warning("The folder has no embedding model, so --agreement will be slower offline. %s", error)
    return replace(folder, manifest=replace(folder.manifest, **names))  # type: ignore[arg-type]


def _own_sample(options: ExportOptions, task: Task | None) -> Sample:
    name, template = options.calibrate, task.premise if task else None
    with open_corpus(name, options.reading, template, options.settings.text_column) as corpus:
        premises = list(dict.fromkeys(corpus.sample(CALIBRATION_ROWS, seed=0)))
    if len(premises) < MIN_CALIBRATION_TEXTS:
        raise UsageError(
            f"{name} has {len(premises)} distinct texts; --calibrate needs {MIN_CALIBRATION_TEXTS}. Leave it out."
        )
    return Sample("your", premises, task.hypotheses if task else shipped_sample().hypotheses)
