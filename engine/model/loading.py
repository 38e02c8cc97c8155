"""Loads a model onto its device, as a scorer."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from engine.model.cache import ScoreCache
from engine.model.embedder import Embedder, as_named, embedder_for
from engine.model.entailment import find_outputs
from engine.model.gpu_check import check_gpu
from engine.model.near_ties import Arbiter
from engine.model.resolving import resolve
from engine.model.scorer import HeadScorer, Scorer
from engine.runtime import Device, Runner, cpu_count, find_runtime
from engine.settings import DEFAULT_MODEL, Layout, Settings
from engine.text import Arranger, Tokenizer
from export.errors import UsageError
from export.folder import INT8, Manifest, ModelFolder, is_runnable, open_folder
from export.identity import digest
from export.store import entry_path, entry_revision


def load_scorer(settings: Settings, device: Device | None = None) -> Scorer:
    """`device` stands in for the one that the settings name."""
    scores, runtime = ScoreCache(settings.cache) if settings.cache else None, find_runtime(settings.runtime)
    folder, device = place_model(settings, device)
    if not folder.manifest.head:
        find_outputs(folder.manifest, settings)  # refuse before the slow part
    with ThreadPoolExecutor(1) as pool:
        starting = pool.submit(runtime.start, folder, device, settings.model or DEFAULT_MODEL)
        layout, truncate = settings.layout or folder.manifest.layout, settings.long_text == "truncate"
        arranger = Arranger(folder.manifest, Tokenizer(folder), layout, truncate)
        cpu_count()  # slow the first time, so it is asked while the weights load
        runner = starting.result()
    if device.is_gpu:
        # In fp32, except a folder exported in fp16: that was measured against fp32 on a CPU when it was made.
        check_gpu(runner, arranger.tokenizer, lambda: resolve(replace(settings, precision=None)))
    return replace(scorer_of(arranger, runner, settings, scores), arbiter=_arbiter(folder, layout, device, settings))


def _arbiter(folder: ModelFolder, layout: Layout, device: Device, settings: Settings) -> Arbiter | None:
    """Another layout than the model's own is further from exact than int8 is, so fp32 would mend little."""
    if folder.manifest.precision != "int8" or layout != folder.manifest.layout:
        return None
    exact = resolve(replace(settings, precision=None))
    return Arbiter(exact, folder.manifest, device) if exact.manifest.precision == "fp32" else None


def scorer_of(arranger: Arranger, runner: Runner, settings: Settings, cache: ScoreCache | None = None) -> Scorer:
    if arranger.manifest.head:
        return HeadScorer(arranger, runner, 0, None, cache)
    return Scorer(arranger, runner, *find_outputs(arranger.manifest, settings), cache)


def can_use_int8(manifest: Manifest, device: Device, settings: Settings) -> bool:
    """Whether a model that runs in fp32 there could run in int8 instead."""
    precisions = find_runtime(settings.runtime).precisions[device.kind]
    return "int8" in precisions and manifest.own_graph and manifest.precision == "fp32"


def is_int8(settings: Settings) -> bool:
    """Whether it was asked for, or the model has no other precision."""
    path = Path(settings.model or DEFAULT_MODEL)
    return settings.precision == "int8" or (is_runnable(path) and open_folder(path).manifest.precision == "int8")


def place_model(settings: Settings, device: Device | None = None) -> tuple[ModelFolder, Device]:
    """Its folder, converted if need be, and its device. Nothing is loaded."""
    runtime = find_runtime(settings.runtime)
    if needs_cpu := is_int8(settings):
        if "int8" not in runtime.precisions["cpu"]:
            raise UsageError(f"int8 runs only in ONNX Runtime. Leave out --runtime {runtime.name}.")
        if settings.device.startswith("cuda"):
            raise UsageError("int8 is for CPUs. Use --device cpu, or a model in fp16 or fp32.")
    device = device or runtime.choose_device(
        "cpu" if needs_cpu and settings.device == "auto" else settings.device, settings.threads
    )
    usual = runtime.precisions[device.kind][0]
    if runtime.runs_graphs:
        if not settings.precision and device.kind == "cpu" and Path(settings.model or DEFAULT_MODEL, INT8).exists():
            settings = replace(settings, precision="int8")
        return resolve(settings, usual), device
    # The fp32 folder gives the tokenizer and the commit.
    exact, precision = resolve(replace(settings, precision=None)), settings.precision or usual
    names: dict[str, Any] = {
        key: digest(getattr(exact.manifest, key), runtime.name, precision).hex()[:32]
        for key in ("fingerprint", "former_fingerprint")
    }
    return ModelFolder(exact.path, replace(exact.manifest, precision=precision, **names)), device


def load_embedder(scorer: Scorer, settings: Settings, name: str | None = None, revision: str | None = None) -> Embedder:
    # Where another runtime runs the model, ONNX Runtime may be unable to use the GPU.
    device = scorer.device if find_runtime(settings.runtime).runs_graphs else Device(threads=settings.threads)
    return Embedder(embedder_for(as_named(scorer.runner.folder, settings), name, revision), device)


def shared_loader(device: Device | None = None) -> Callable[[Settings], Scorer]:
    """A `load_scorer` for several jobs, which loads each model once."""
    loaded = cache(partial(load_scorer, device=device))

    def load(settings: Settings) -> Scorer:
        model = settings.model or DEFAULT_MODEL
        # A tuned task names the commit that a plain one gets without asking.
        is_usual = settings.revision == entry_revision(entry_path(model, None, "fp32"))
        return loaded(replace(settings, prefix="", revision=None if is_usual else settings.revision))

    return load
