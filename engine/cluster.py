"""Runs chunks on Ray Data. The driver reads, saves progress and writes, so workers need only the model."""

import logging
import pickle
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from engine.chunks import Chunk
from engine.devices import cpu_count
from engine.journal import SavedJournal
from engine.labeller import Labeller
from engine.outputs import claim, replacing
from engine.reading.source import Source
from engine.runner import Meter
from engine.runs import Run
from engine.settings import FileOptions, Settings
from engine.task import Task
from engine.writing import Table, write_parquet
from export.errors import UsageError

if TYPE_CHECKING:
    from engine.agreement.certify import Certificate

log = logging.getLogger(__name__)

CORES_AN_ACTOR = 4
WAVE_BYTES = 256 << 20  # of input, held by the driver while the actors work on it
PART_ROWS = 1_000_000
PARTS = "part-[0-9][0-9][0-9][0-9][0-9][0-9].parquet"


def classify_on_ray(labeller: Labeller, source: Source, output: Path, options: FileOptions) -> dict[str, Any]:
    output = output.absolute()
    with claim(output) as work:
        _check_output(output, source, options)
        with _cluster(options.ray or "local") as ray, SavedJournal(work) as journal:
            run, parts = Run(labeller, source, journal), work / "parts"
            shutil.rmtree(parts, ignore_errors=True)
            parts.mkdir()
            try:
                with run.labelled(_computed(ray, run)) as batches:
                    _write_parts(run.schema, batches, parts)
                if output.exists():
                    shutil.rmtree(work / "replaced", ignore_errors=True)
                    output.rename(work / "replaced")
                parts.rename(output)
            finally:
                shutil.rmtree(parts, ignore_errors=True)
            shutil.rmtree(work / "replaced", ignore_errors=True)
    return run.summary()


class Worker:
    """One actor: a GPU, or a group of cores."""

    def __init__(
        self, task: Task, settings: Settings, record: dict[str, Any], certificate: "Certificate | None"
    ) -> None:
        self._labeller, self._record, self._certificate = Labeller(task, settings), record, certificate

    def __call__(self, work: pa.Table) -> pa.Table:
        if self._labeller.record != self._record:
            raise UsageError(
                "A worker loaded another model than the driver did. Export it to a folder that all nodes share."
            )
        answers = []
        for item in work.to_pylist():
            meter = Meter()
            results = (
                self._labeller.results(pickle.loads(item["chunk"]), meter, self._certificate).serialize().to_pybytes()
            )
            answers.append(
                {"index": item["index"], "results": results, "work": [meter.pairs, meter.cached, meter.tokens]}
            )
        return pa.Table.from_pylist(answers)


def _computed(ray: Any, run: Run) -> Iterator[Chunk]:
    """The run's chunks, each after its results have reached the journal."""
    wave, size = list[Chunk](), 0
    for chunk in run.chunks():
        wave.append(chunk)
        size += sum(batch.nbytes for batch in chunk.batches)
        if size >= WAVE_BYTES:
            yield from _compute(ray, run, wave)
            wave, size = [], 0
    yield from _compute(ray, run, wave)


def _compute(ray: Any, run: Run, wave: list[Chunk]) -> list[Chunk]:
    work = [
        pa.table({"index": [index], "chunk": [pickle.dumps(replace(chunk, batches=[]))]})
        for index, chunk in enumerate(wave)
        if not run.journal.had(run.key(chunk))
    ]
    if not work:
        return wave
    settings, actors, resources = _actors(ray, run.labeller)
    answers = ray.data.from_arrow(work).map_batches(
        Worker,
        fn_constructor_args=(run.labeller.task, settings, run.labeller.record, run.certificate),
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=min(actors, len(work)), max_size=actors),
        batch_size=None,
        batch_format="pyarrow",
        **resources,
    )
    for batch in answers.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for answer in batch.to_pylist():
            chunk, (pairs, cached, tokens) = wave[answer["index"]], answer["work"]
            run.journal.remember(run.key(chunk), lambda: answer["results"])  # noqa: B023  (called at once)
            run.tally.count(Meter(pairs=pairs, cached=cached, tokens=tokens))
            run.tally.under_way(id(chunk), len(chunk.rows))
    return wave


def _actors(ray: Any, labeller: Labeller) -> tuple[Settings, int, dict[str, int]]:
    """The workers' settings, how many there are, and what each holds. They use the driver's kind of device."""
    settings, cluster = labeller.settings, ray.cluster_resources()
    model = str(Path(settings.model).absolute()) if settings.model and Path(settings.model).is_dir() else settings.model
    settings = replace(settings, model=model, cache=settings.cache and settings.cache.absolute())
    cores, cards = int(cluster.get("CPU", 1)), int(cluster.get("GPU", 0))
    if labeller.scorer.runner.device.is_gpu:
        return replace(settings, device="cuda"), max(cards, 1), {"num_gpus": 1}
    if cards and settings.device == "auto":
        log.warning(
            "The cluster's GPUs stay idle, because the driver has none. Start the command on a node with a GPU."
        )
    threads = min(settings.threads or min(CORES_AN_ACTOR, max(cores // 2, 1)), max(cores, 1))
    return replace(settings, device="cpu", threads=threads), max(cores // threads, 1), {"num_cpus": threads}


@contextmanager
def _cluster(address: str) -> Iterator[Any]:
    try:
        import ray
        import ray.data
    except ImportError as error:
        raise UsageError('--ray needs the `ray` extra: pip install ".[ray]".') from error
    ours = not ray.is_initialized()
    # A private cluster listens on loopback only. Without an address Ray would join any that it finds.
    local = (
        {"num_cpus": cpu_count(), "include_dashboard": False, "_node_ip_address": "127.0.0.1"}
        if address == "local"
        else {}
    )
    try:
        if ours:
            ray.init(address=address, logging_level=logging.ERROR, log_to_driver=False, **local)
    except (ConnectionError, ValueError) as error:
        raise UsageError(f"Cannot reach a Ray cluster at {address}: {error}") from error
    ray.data.DataContext.get_current().enable_progress_bars = False
    logging.getLogger("ray.data").setLevel(logging.ERROR)
    try:
        yield ray
    finally:
        if ours:
            ray.shutdown()


def _check_output(output: Path, source: Source, options: FileOptions) -> None:
    if not output.exists():
        return
    if not output.is_dir() or not all(path.match(PARTS) for path in output.iterdir()):
        raise UsageError(f"{output} exists and holds more than the parts of a Ray run. Name a new or empty folder.")
    if any(path.resolve().is_relative_to(output.resolve()) for path in source.paths):
        raise UsageError(f"{output} is an input, and an input is never replaced. Write to another folder.")
    if any(output.iterdir()) and not options.overwrite:
        raise UsageError(f"{output} exists. Add --overwrite to replace it, or name another output with -o.")


def _write_parts(schema: pa.Schema, batches: Iterator[pa.RecordBatch], folder: Path) -> None:
    """The parts, in the order of their names, hold the rows in input order."""

    def part(rest: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        rows = 0
        while rows < PART_ROWS and (batch := next(rest, None)) is not None:
            rows += len(batch)
            yield batch

    first = next(batches, None)
    for index in count():
        with replacing(folder / f"part-{index:06}.parquet") as sink:
            write_parquet(Table(schema, part(chain([] if first is None else [first], batches))), sink)
        if (first := next(batches, None)) is None:
            return
