"""Resolves a model's name to a folder, converting it on first use."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

from engine.model.calibration import Sample, shipped_sample
from engine.model.entailment import find_outputs
from engine.runtime import cpu_count
from engine.settings import DEFAULT_MODEL, Settings
from engine.task import Task
from engine.text import Tokenizer
from export.check import check
from export.checkpoint import fetch
from export.errors import UsageError
from export.folder import CONVERTER, INT8, ModelFolder, Precision, has_checkpoint, is_runnable, open_folder
from export.store import cached, entry_path, entry_revision

log = logging.getLogger(__name__)

CONVERTED_FIELDS = ("precision", "check", "converter", "fingerprint", "former_fingerprint", "files", "checksums")


def with_model(settings: Settings, task: Task | None) -> Settings:
    """With the model and revision to use. A task's revision goes only with the task's model."""
    model = (task and task.model) or DEFAULT_MODEL
    if settings.model not in (None, model):
        return settings
    return replace(settings, model=model, revision=settings.revision or (task.revision if task else None))


def resolve(settings: Settings, default: Precision = "fp32") -> ModelFolder:
    """The model's folder. `default` is a checkpoint's precision; an exported folder has its own."""
    model = settings.model or DEFAULT_MODEL
    exported = is_runnable(Path(model))
    exact = open_folder(Path(model)) if exported else converted(model, settings.revision)
    convertible = not exported or has_checkpoint(Path(model))
    precision = settings.precision or (default if convertible else exact.manifest.precision)
    if precision == exact.manifest.precision:
        return exact
    if exact.manifest.precision != "fp32" or (precision == "fp16" and not convertible):
        raise UsageError(
            f"{model} was exported in {exact.manifest.precision}. Export its checkpoint again in {precision}."
        )
    if not exact.manifest.head:
        find_outputs(exact.manifest, settings)  # refuse before the slow part
    threads = settings.threads or cpu_count()
    path = derived_path(exact, precision)
    if precision == "fp16":
        return _derived(exact, cached(path, lambda target: _to_fp16(model, exact, target, threads)))
    if (exact.path / INT8).exists():
        return _derived(exact, open_folder(exact.path / INT8))
    return _derived(exact, cached(path, lambda target: to_int8(exact, target, shipped_sample(), threads)))


def converted(model: str, revision: str | None, *, embeds: bool = False) -> ModelFolder:
    """A checkpoint's fp32 folder in the cache."""

    variant = "embedding" if embeds else "fp32"
    path = entry_path(model, None, variant)
    # A tuned task names the commit that was fetched without a revision, and converting it again would gain nothing.
    if revision not in (None, entry_revision(path)):
        path = entry_path(model, revision, variant)

    def build(target: Path) -> ModelFolder:
        from export.convert import convert

        checkpoint = fetch(model, entry_revision(path) or revision)
        if is_runnable(checkpoint.path):  # published as a graph, with no weights to convert
            folder = open_folder(checkpoint.path).copy_to(target)
            origin: dict[str, Any] = {"source": model, "revision": checkpoint.revision, "converter": CONVERTER}
            return replace(folder, manifest=replace(folder.manifest, **origin))
        log.info("Converting %s. This happens once.", model)
        if model == DEFAULT_MODEL:
            log.info("Part of its training data is for non-commercial use only; that of %s-c is not.", model)
        return convert(checkpoint, target, embeds=embeds)

    return cached(path, build)


def to_int8(exact: ModelFolder, target: Path, sample: Sample, threads: int) -> ModelFolder:
    from export.int8.quantize import quantize

    if not exact.manifest.own_graph or exact.manifest.precision != "fp32":
        raise UsageError(
            f"{exact.manifest.source} cannot be converted to int8: that takes a DeBERTa-v2/v3, BERT, DistilBERT, "
            "RoBERTa or XLM-R checkpoint, or its fp32 folder from `engine export`."
        )
    log.info("Fitting %s to int8 on %s text. This takes up to a minute.", exact.manifest.source, sample.name)
    tokenizer = Tokenizer(exact)
    folder = quantize(exact, target, sample.to_fit(exact, tokenizer), threads)
    return check(folder, exact, sample.to_check(exact, tokenizer), sample.name, threads)


def _to_fp16(model: str, exact: ModelFolder, target: Path, threads: int) -> ModelFolder:
    from export.convert import convert

    log.info("Converting %s to fp16 and checking it. This happens once.", model)
    folder, sample = convert(fetch(model, exact.manifest.revision), target, half=True), shipped_sample()
    return check(folder, exact, sample.to_check(exact, Tokenizer(exact)), sample.name, threads)


def derived_path(exact: ModelFolder, precision: Precision) -> Path:
    """Where the cache keeps an fp32 folder in another precision: under its content."""
    return entry_path(exact.manifest.former_fingerprint, None, precision)


def _derived(exact: ModelFolder, folder: ModelFolder) -> ModelFolder:
    """The fp32 folder lends it its description."""
    own = {name: getattr(folder.manifest, name) for name in CONVERTED_FIELDS}
    return ModelFolder(folder.path, replace(exact.manifest, **own))


def describe_model(settings: Settings) -> ModelFolder:
    """Its files as they are published, for its manifest alone: nothing is converted or loaded."""
    found = fetch(settings.model or DEFAULT_MODEL, settings.revision)
    return open_folder(found.path) if is_runnable(found.path) else ModelFolder(found.path, found.manifest)
