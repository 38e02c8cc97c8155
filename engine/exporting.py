"""`engine export`: a model folder that runs offline."""

import logging
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

from engine.devices import cpu_count
from engine.embedding import embedder_for
from engine.entailment import find_outputs
from engine.models import model_of, resolve, to_int8
from engine.outputs import claim
from engine.premises import Premise, Renderer
from engine.reading.inputs import open_input
from engine.samples import Sample, shipped_sample
from engine.sampling import sample_premises
from engine.settings import ExportOptions
from engine.task import Task
from engine.task_file import write_task
from export.errors import UsageError
from export.folder import EMBEDDER, MANIFEST, TASK, ModelFolder

log = logging.getLogger(__name__)

CALIBRATION_ROWS = 600
MIN_CALIBRATION_TEXTS = 20


def export_model(model: str | Path | None, output: str | Path, task: Task | None = None, **options: Any) -> ModelFolder:
    """Write `model` to the folder `output`. `options` are those of `engine export`, such as precision="int8"."""
    settings, output = ExportOptions(model=model, **options), Path(output).expanduser().absolute()  # type: ignore[arg-type]
    settings = replace(settings, **model_of(settings, task))  # type: ignore[arg-type]
    if settings.calibrate and settings.precision != "int8":
        raise UsageError("--calibrate fits an int8 model. Add --precision int8.")
    with claim(output) as work:
        _check_output(output, settings)
        partial = work / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            folder = _fill(partial, settings, task).seal()
            _swap(partial, output)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
    for layout, errors in (folder.manifest.check or {}).items():
        if layout != "text":
            log.info("Mean logit error against fp32 in the %s layout: %.3f", layout, errors["mean_logit_error"])
    log.info("Wrote %s. Use it with --model %s", output, output)
    return replace(folder, path=output)


def _fill(target: Path, settings: ExportOptions, task: Task | None) -> ModelFolder:
    sample = _own_sample(settings.calibrate, settings, task) if settings.calibrate else None
    source = resolve(replace(settings, precision="fp32") if sample else settings)
    entailment, contradiction = find_outputs(source.manifest, settings)
    folder = to_int8(source, target, sample, settings.threads or cpu_count()) if sample else source.copy_to(target)
    if task:
        write_task(replace(task, model=None, revision=None), target / TASK)
        try:
            embedder_for(source).copy_to(target / EMBEDDER).seal()
        except UsageError as error:
            log.warning("The folder has no embedding model, so --agreement will be slower offline. %s", error)
    outputs = folder.manifest.outputs
    names = {
        "entailment_label": outputs[entailment],
        "contradiction_label": None if contradiction is None else outputs[contradiction],
    }
    return replace(folder, manifest=replace(folder.manifest, **names))  # type: ignore[arg-type]


def _own_sample(corpus: str, settings: ExportOptions, task: Task | None) -> Sample:
    with open_input(corpus, settings, settings.text_column) as source:
        renderer = Renderer(source.schema, task.premise if task else None, settings.text_column)
        premises: list[Premise] = list(dict.fromkeys(sample_premises(source, renderer, CALIBRATION_ROWS, seed=0)))
    if len(premises) < MIN_CALIBRATION_TEXTS:
        raise UsageError(
            f"{corpus} has {len(premises)} distinct texts; --calibrate needs {MIN_CALIBRATION_TEXTS}. Leave it out."
        )
    return Sample("your", premises, task.hypotheses if task else shipped_sample().hypotheses)


def _check_output(output: Path, settings: ExportOptions) -> None:
    if not output.exists() or (output.is_dir() and not any(output.iterdir())):
        return
    if not (output / MANIFEST).exists():
        raise UsageError(f"{output} exists and is not a model folder. Name a new or empty folder.")
    if not settings.overwrite:
        raise UsageError(f"{output} exists. Add --overwrite to replace the model in it.")
    if settings.model and Path(settings.model).resolve() == output.resolve():
        raise UsageError(f"{output} is the model being exported, and an input is never replaced. Name another folder.")


def _swap(partial: Path, output: Path) -> None:
    if not output.exists():
        partial.rename(output)
        return
    # File by file, with the manifest last, so that whatever else the user keeps in the folder stays.
    (output / MANIFEST).unlink(missing_ok=True)
    for path in sorted(partial.iterdir(), key=lambda path: path.name == MANIFEST):
        if path.is_dir():
            shutil.rmtree(output / path.name, ignore_errors=True)
        path.replace(output / path.name)
