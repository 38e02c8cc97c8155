"""One pass of some jobs over a source. `classify`, `stream` and `classify_file` are all this."""

import json
from collections.abc import Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from dataclasses import astuple
from functools import cache, partial
from importlib.metadata import version
from threading import Event
from typing import Any

import pyarrow as pa

from engine.io import METADATA_KEY, Journal, Source, showing
from engine.model import ChunkBudget
from engine.predict import Job, Predictor
from engine.run.chunks import Chunk, cut
from engine.run.columns import result_batch, result_schema
from engine.run.streaming import in_order
from engine.run.tally import RowCount, Tally
from engine.runtime import Meter
from engine.text import Corpus, Premises, Renderer, Texts
from export.errors import UsageError

_version = cache(version)  # it parses the package's metadata, which would double the overhead of a small call


class Part:
    """One job's part in a run. Under --agreement, making one certifies its plan."""

    def __init__(self, job: Job, corpus: Corpus, journal: Journal) -> None:
        self.job, self.renderer, self.columns, self.tally = job, corpus.renderer, result_schema(job), Tally(job.task)
        self.certificate = job.certify(corpus, journal, self.tally.work)
        self.predictor, self.record = job.predictor(self.certificate), job.record(self.certificate)
        # Chunks must be cut where the first attempt cut them, even on a machine with other cores.
        saved = journal.remember(self.predictor.identity, lambda: json.dumps(astuple(self.predictor.budget)).encode())
        self.budget = ChunkBudget(*json.loads(saved))

    def key(self, texts: Texts) -> bytes:
        """Under which a chunk's results are saved."""
        return self.predictor.identity + texts.digest()


class Run:
    def __init__(self, jobs: Sequence[Job], source: Source, journal: Journal) -> None:
        self.source, self.journal, self.count, self._abandoned = source, journal, RowCount(), Event()
        self.parts = [Part(job, corpus, journal) for job, corpus in zip(jobs, corpora(jobs, source), strict=True)]
        record = json.dumps({"version": _version("nli-engine"), **self.parts[-1].record})
        columns = [column for part in self.parts for column in part.columns]
        self.schema = pa.schema([*source.schema, *columns], {**(source.schema.metadata or {}), METADATA_KEY: record})

    def chunks(self) -> Iterator[Chunk]:
        return cut(self.source.batches(), [part.renderer for part in self.parts], [part.budget for part in self.parts])

    def batches(self, chunks: Iterable[Chunk] | None = None) -> Generator[pa.RecordBatch, None, None]:
        """The input's rows with their results, in order. Close it if it is not read to the end."""
        finished = in_order(chunks or self.chunks(), self._results, self._abandoned)
        with showing(self.count, self.source.rows), closing(finished):
            for chunk, (results, resumed) in finished:
                for part, (columns, meter) in zip(self.parts, results, strict=True):
                    part.tally.add(columns, meter)
                self.count.under_way.pop(chunk.start, None)
                self.count.done += len(chunk)
                self.count.resumed += len(chunk) * resumed
                new = [columns for columns, _ in results]
                for batch in chunk.batches:
                    added = (column for columns in new for column in columns[: len(batch)].columns)
                    yield pa.RecordBatch.from_arrays([*batch.columns, *added], schema=self.schema)
                    new = [columns[len(batch) :] for columns in new]

    def table(self) -> pa.Table:
        with closing(self.batches()) as batches:
            return pa.Table.from_batches(batches, self.schema)

    def summary(self) -> dict[str, Any]:
        (part,) = self.parts
        return {"rows": self.count.done, "rows_resumed": self.count.resumed} | part.tally.summary() | part.record

    def _results(self, chunk: Chunk) -> tuple[list[tuple[pa.RecordBatch, Meter]], bool]:
        """Each part's new columns and work, and whether an earlier run had saved them all."""

        def on_batch(_: Meter) -> None:
            if self._abandoned.is_set():
                raise CancelledError
            tokens = sum(meter.tokens for meter in meters)
            self.count.under_way[chunk.start] = len(chunk) * min(tokens / chunk.tokens, 0.95)

        meters, results, resumed = [Meter(on_batch) for _ in self.parts], [], True
        premises: dict[str | None, Premises] = {}  # tasks with one template share their tokens
        for part, texts, meter in zip(self.parts, chunk.texts, meters, strict=True):
            shared, key = premises.setdefault(part.job.task.premise, Premises(list(texts.premises))), part.key(texts)
            resumed &= self.journal.had(key)
            saved = self.journal.remember(
                key, partial(result_bytes, part.predictor, shared, texts, part.columns, meter)
            )
            results.append((pa.ipc.read_record_batch(pa.py_buffer(saved), part.columns), meter))
        return results, resumed


def corpora(jobs: Sequence[Job], source: Source) -> list[Corpus]:
    """The source as each job reads it. It loads no model, and refuses an input that does not fit."""
    if taken := [name for job in jobs for name in result_schema(job).names if name in source.schema.names]:
        raise UsageError(f"The input already has a column {taken[0]!r}. Rename the new ones, as with --prefix nli_.")
    return [Corpus(source, Renderer(source.schema, job.task.premise, job.settings.text_column)) for job in jobs]


def result_bytes(predictor: Predictor, premises: Premises, texts: Texts, columns: pa.Schema, meter: Meter) -> bytes:
    """A chunk's new columns, as they are saved and as a worker sends them."""
    return (
        result_batch(predictor.task, predictor.predict(premises, meter), texts.rows, columns).serialize().to_pybytes()
    )
