"""Runs chunks on Ray Data. The driver reads, saves progress and writes, so workers need only the model."""

import logging
import pickle
from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace
from functools import cached_property, partial
from itertools import chain, count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from engine.io import SavedJournal, Source, Table, claim, decoded_bytes, write_parquet, writing
from engine.model import ScoreCache, shared_loader
from engine.predict import Job, Predictor
from engine.run.chunks import Chunk, in_row
from engine.run.part import result_bytes
from engine.run.ray_session import ray_session
from engine.run.run import Run
from engine.run.selection import Selection
from engine.runtime import Meter
from engine.settings import FileOptions, Settings
from engine.task import SlowPatternError, Task
from engine.text import Premises
from export.atomic import replacing
from export.errors import UsageError

if TYPE_CHECKING:
    from engine.predict.agreement import Certificate

log = logging.getLogger(__name__)

CORES_AN_ACTOR = 4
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


def classify_on_ray(jobs: list[Job], selection: Selection, output: Path, options: FileOptions) -> dict[str, Any]:
    with claim(output := output.resolve()) as work:
        _check_output(output, selection.source, options)
        with ray_session(options.ray or "local") as ray, SavedJournal(work) as journal:
            run = Run(jobs, selection.source, journal, selection.hidden)
            with replacing(output, work / "parts") as parts, closing(run.batches(_computed(ray, run))) as batches:
                _write_parts(run.schema, batches, parts)
    return run.summary()


class Worker:
    """One actor: a GPU, or a group of cores."""

    def __init__(self, parts: list[tuple[Task, Settings, "Certificate | None"]], identities: list[bytes]) -> None:
        self._parts, self._identities = parts, identities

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
        load, memory = shared_loader(), ScoreCache()
        found = [(job := Job(task, own, load), job.predictor(proof, memory)) for task, own, proof in self._parts]
        if [predictor.identity for _, predictor in found] != self._identities:
            raise UsageError(
                "A worker loaded other models than the driver did. Export one to a folder that all nodes share."
            )
        return found


def _computed(ray: Any, run: Run) -> Iterator[Chunk]:
    """The run's chunks, each after its results have reached the journal."""
    wave, size = list[Chunk](), 0
    for chunk in run.chunks():
        wave.append(chunk)
        size += sum(map(decoded_bytes, chunk.batches))
        if size >= WAVE_BYTES:
            yield from _compute(ray, run, wave)
            wave, size = [], 0
    yield from _compute(ray, run, wave)


def _compute(ray: Any, run: Run, wave: list[Chunk]) -> list[Chunk]:
    work = [
        pa.table({"index": [index], "chunk": [pickle.dumps(replace(chunk, batches=[]))]})
        for index, chunk in enumerate(wave)
        if not all(run.journal.had(part.key(texts)) for part, texts in zip(run.parts, chunk.texts, strict=True))
    ]
    if not work:
        return wave
    changes, actors, resources = _actors(ray, run.parts[0].job)
    parts = [(part.job.task, replace(part.job.portable_settings(), **changes), part.certificate) for part in run.parts]
    answers = ray.data.from_arrow(work).map_batches(
        Worker,
        fn_constructor_args=(parts, [part.predictor.identity for part in run.parts]),
        # No more than the live nodes hold would keep a cluster from growing.
        compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=min(actors, len(work)), max_size=len(work)),
        batch_size=None,
        batch_format="pyarrow",
        **resources,
    )
    for batch in answers.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
        for answer in batch.to_pylist():
            if answer["error"]:
                raise UsageError(answer["error"])
            chunk, part, (pairs, cached, tokens) = wave[answer["index"]], run.parts[answer["part"]], answer["work"]
            run.journal.remember(part.key(chunk.texts[answer["part"]]), partial(answer.get, "results"))
            part.tally.work.add(Meter(pairs=pairs, cached=cached, tokens=tokens))
            run.count.under_way[chunk.start] = len(chunk)
    return wave


def _actors(ray: Any, job: Job) -> tuple[dict[str, Any], int, dict[str, int]]:
    """The workers' own settings, how many fit now, and what each holds. They use the driver's kind of device."""
    settings, nodes = job.settings, [node["Resources"] for node in ray.nodes() if node["Alive"]]
    cores, cards = ([int(node[kind]) for node in nodes if node.get(kind, 0) >= 1] for kind in ("CPU", "GPU"))
    if job.exact.scorer.device.is_gpu:
        # Ray gives an actor as many threads of torch and BLAS as it holds cores, and tokenizing needs some too.
        spare = min([CORES_AN_ACTOR, *(int(node.get("CPU", 0) // node["GPU"]) for node in nodes if node.get("GPU"))])
        return {"device": "cuda"}, max(sum(cards), 1), {"num_gpus": 1, "num_cpus": spare}
    if cards and settings.device == "auto":
        log.warning(
            "The cluster's GPUs stay idle, because the driver has none. Start the command on a node with a GPU."
        )
    # An actor must fit on one node. A cluster that has none with cores yet gets the least that any could give.
    cores = cores or [1]
    threads = min(settings.threads or min(CORES_AN_ACTOR, max(sum(cores) // 2, 1), min(cores)), max(cores))
    return {"device": "cpu", "threads": threads}, sum(count // threads for count in cores), {"num_cpus": threads}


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
