"""Runs chunks on Ray Data. The driver reads, saves progress and writes, and sends the workers their models."""

import pickle
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, count, repeat
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from engine.io import SavedJournal, Source, Table, claim, decoded_bytes, write_parquet, writing
from engine.model import ScoreCache, shared_loader
from engine.predict import Job, Predictor
from engine.run.chunks import Chunk, in_row
from engine.run.part import result_bytes
from engine.run.placing import Placement
from engine.run.ray_session import ray_session
from engine.run.run import Run
from engine.run.selection import Selection
from engine.run.shipping import Shipment, shipments
from engine.runtime import Meter, find_runtime
from engine.settings import FileOptions, Settings
from engine.task import SlowPatternError, Task
from engine.text import Premises
from export.atomic import replacing
from export.errors import UsageError

if TYPE_CHECKING:
    from engine.predict.agreement import Certificate

WAVE_BYTES = 256 << 20  # of input, held by the driver while the actors work on it
ANSWER = pa.schema(
    {
        "index": pa.int64(),
        "part": pa.int64(),
        "results": pa.large_binary(),
        "work": pa.list_(pa.int64()),
        "error": pa.string(),
    }
)
PART_ROWS = 1_000_000
PARTS = "part-[0-9][0-9][0-9][0-9][0-9][0-9].parquet"

Actors = Callable[[Any, int], Any]  # a Ray data set of so many chunks -> one of their answers


def classify_on_ray(jobs: list[Job], selection: Selection, output: Path, options: FileOptions) -> dict[str, Any]:
    with claim(output := output.resolve()) as work:
        _check_output(output, selection.source, options)
        with ray_session(options.ray or "local") as ray, SavedJournal(work) as journal:
            settings, is_local = jobs[0].settings, options.ray == "local"
            if is_local:  # Ray also counts a card that we cannot use
                settings = replace(settings, device=jobs[0].exact.scorer.device.kind)
            placement = Placement.of(settings, [node["Resources"] for node in ray.nodes() if node["Alive"]])
            placement.warn_if_busy(ray.available_resources())
            run = Run(jobs if is_local else placement.for_driver(jobs), selection.source, journal, selection.hidden)
            chunks = _computed(ray, run, _actors(ray, run, placement, is_local))
            with replacing(output, work / "parts") as parts, closing(run.batches(chunks)) as batches:
                _write_parts(run.schema, batches, parts)
    return run.summary()


@dataclass(frozen=True)
class Order:
    """One job, as a worker gets it."""

    task: Task
    settings: Settings
    certificate: "Certificate | None"
    identity: bytes  # of the driver's predictor
    shipment: Shipment | None


class Worker:
    """One actor: a GPU, or a group of cores."""

    def __init__(self, orders: list[Order]) -> None:
        self._orders = orders

    def __call__(self, work: pa.Table) -> pa.Table:
        """A mistake of the user's is sent back as a message: Ray would wrap it in a traceback, or try again."""
        try:
            answers = [answer for item in work.to_pylist() for answer in self._answers(item["index"], item["chunk"])]
        except UsageError as error:
            answers = [{"error": str(error)}]
        return pa.Table.from_pylist(answers, ANSWER)

    def _answers(self, index: int, pickled: bytes) -> Iterator[dict[str, Any]]:
        chunk = pickle.loads(pickled)
        for part, (texts, (job, predictor)) in enumerate(zip(chunk.texts, self._predictors, strict=True)):
            try:
                results = result_bytes(job, predictor, Premises(list(texts.premises)), texts, meter := Meter())
            except SlowPatternError as error:
                raise in_row(error, chunk, texts) from error
            yield {"index": index, "part": part, "results": results, "work": [meter.pairs, meter.cached, meter.tokens]}

    @cached_property
    def _predictors(self) -> list[tuple[Job, Predictor]]:
        load, memory, found = shared_loader(), ScoreCache(), []
        for order in self._orders:
            job = Job(order.task, order.shipment.install(order.settings) if order.shipment else order.settings, load)
            found.append((job, predictor := job.predictor(order.certificate, memory)))
            if predictor.identity != order.identity:
                raise UsageError(
                    "A worker loaded other models than the driver did. "
                    "Give every node the same version of nli-engine, and under --runtime torch the same checkpoint."
                )
        return found


def _actors(ray: Any, run: Run, placement: Placement, is_local: bool) -> Actors:
    jobs = [part.job for part in run.parts]
    ships = not is_local and find_runtime(jobs[0].settings.runtime).runs_graphs
    orders = [
        Order(part.job.task, placement.for_worker(part.job), part.certificate, part.predictor.identity, shipment)
        for part, shipment in zip(run.parts, shipments(jobs, ray.put) if ships else repeat(None), strict=False)
    ]
    return lambda work, count: work.map_batches(
        Worker,
        fn_constructor_args=(orders,),
        # No more than the live nodes hold would keep a cluster from growing.
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=min(placement.actors, count), max_size=count),
        batch_size=1,  # a row is a chunk
        batch_format="pyarrow",
        num_cpus=placement.cores,
        num_gpus=placement.cards,
    )


def _computed(ray: Any, run: Run, actors: Actors) -> Iterator[Chunk]:
    """The run's chunks, each after its results have reached the journal."""
    wave, size = list[Chunk](), 0
    for chunk in run.chunks():
        wave.append(chunk)
        size += sum(map(decoded_bytes, chunk.batches))
        if size >= WAVE_BYTES:
            yield from _compute(ray, run, wave, actors)
            wave, size = [], 0
    yield from _compute(ray, run, wave, actors)


def _compute(ray: Any, run: Run, wave: list[Chunk], actors: Actors) -> list[Chunk]:
    work = [
        pa.table({"index": [index], "chunk": [pickle.dumps(replace(chunk, batches=[]))]})
        for index, chunk in enumerate(wave)
        if not all(run.journal.had(part.key(texts)) for part, texts in zip(run.parts, chunk.texts, strict=True))
    ]
    if not work:
        return wave
    answers = actors(ray.data.from_arrow(work), len(work))
    for batch in answers.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for answer in batch.to_pylist():
            if answer["error"]:
                raise UsageError(answer["error"])
            chunk, part, (pairs, cached, tokens) = wave[answer["index"]], run.parts[answer["part"]], answer["work"]
            run.journal.remember(part.key(chunk.texts[answer["part"]]), partial(answer.get, "results"))
            part.tally.work.add(Meter(pairs=pairs, cached=cached, tokens=tokens))
            run.count.under_way[chunk.start] = len(chunk)
    return wave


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

    folder.mkdir()
    first = next(batches, None)
    for index in count():
        with writing(folder / f"part-{index:06}.parquet") as sink:
            write_parquet(Table(schema, part(chain([] if first is None else [first], batches))), sink)
        if (first := next(batches, None)) is None:
            return
