"""One pass of some jobs over a source. `classify`, `stream` and `classify_file` are all this."""

import logging
from collections.abc import Container, Generator, Iterable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import closing
from functools import partial
from threading import Event
from typing import Any

import pyarrow as pa

from engine.io import Journal, Source, showing, with_records
from engine.model import ScoreCache
from engine.predict import Job
from engine.run.advice import quicker_option
from engine.run.chunks import Chunk, cut, in_row
from engine.run.columns import result_schema
from engine.run.part import JobPart, result_bytes
from engine.run.streaming import in_order
from engine.run.tally import RowCount
from engine.runtime import Meter
from engine.settings import MULTILINGUAL_MODEL
from engine.task import SlowPatternError
from engine.text import Corpus, Premises, Renderer
from export.errors import UsageError

log = logging.getLogger(__name__)


class Run:
    def __init__(self, jobs: Sequence[Job], source: Source, journal: Journal, hidden: Container[str] = ()) -> None:
        """The `hidden` columns, of the input or new, are left out of the result."""
        self.source, self.journal, self.count, self._abandoned = source, journal, RowCount(), Event()
        self._memory = ScoreCache()
        memory = None if source.rows == len(jobs) == 1 else self._memory  # nothing can repeat, and a call is quicker
        self.parts = [JobPart(*own, journal, memory) for own in zip(jobs, corpora(jobs, source), strict=True)]
        records = {part.columns.names[0]: part.stored_record() for part in self.parts}
        columns = [*source.schema, *(column for part in self.parts for column in part.columns)]
        self._shown = [index for index, column in enumerate(columns) if column.name not in hidden]
        self.schema = pa.schema([columns[index] for index in self._shown], with_records(source.schema, records))

    def chunks(self) -> Iterator[Chunk]:
        return cut(self.source.batches(), [part.renderer for part in self.parts], [part.budget for part in self.parts])

    def batches(self, chunks: Iterable[Chunk] | None = None) -> Generator[pa.RecordBatch, None, None]:
        """The input's rows with their results, in order. Close it if it is not read to the end."""
        finished = in_order(chunks or self.chunks(), self._results, self._abandoned)
        with closing(self._memory), showing(self.count, self.source.rows, advice=self._advice), closing(finished):
            for chunk, (results, resumed) in finished:
                for part, texts, (columns, meter) in zip(self.parts, chunk.texts, results, strict=True):
                    part.tally.add(columns, texts, meter)
                self.count.under_way.pop(chunk.start, None)
                self.count.done += len(chunk)
                self.count.resumed += len(chunk) * resumed
                new = [columns for columns, _ in results]
                for batch in chunk.batches:
                    arrays = [*batch.columns, *(column for columns in new for column in columns[: len(batch)].columns)]
                    yield pa.RecordBatch.from_arrays([arrays[index] for index in self._shown], schema=self.schema)
                    new = [columns[len(batch) :] for columns in new]
        self._warn_of_unknown_tokens()

    def table(self) -> pa.Table:
        with closing(self.batches()) as batches:
            return pa.Table.from_batches(batches, self.schema)

    def summary(self) -> dict[str, Any]:
        """With several tasks, each has its own counts and record under `tasks`, by the prefix of its columns."""
        summary = {"rows": self.count.done, "rows_resumed": self.count.resumed}
        tasks = {part.job.settings.prefix.removesuffix("_"): part.tally.summary() | part.record for part in self.parts}
        if len(tasks) == 1:
            return summary | tasks.popitem()[1]
        work = {key: sum(task[key] for task in tasks.values()) for key in ("pairs_scored", "pairs_cached", "tokens")}
        return summary | work | {"tasks": tasks}

    def _advice(self) -> str:
        return quicker_option(self.parts[0].job, self.source.rows)

    def _warn_of_unknown_tokens(self) -> None:
        counts = {part.job.manifest.source: part.tally.statuses["unknown_tokens"] for part in self.parts}
        for model, count in counts.items():
            advice = "" if model == MULTILINGUAL_MODEL else f" Try the multilingual --model {MULTILINGUAL_MODEL}."
            if count:
                log.warning(
                    f"{model} cannot read most of the characters in {count:,} rows, so their scores mean little. "
                    f"They have the status unknown_tokens.{advice}"
                )

    def _results(self, chunk: Chunk) -> tuple[list[tuple[pa.RecordBatch, Meter]], bool]:
        """Each part's new columns and work, and whether an earlier run had saved them all."""
        results: list[tuple[pa.RecordBatch, Meter]] = []
        resumed, premises = True, dict[str | None, Premises]()  # tasks with one template share their tokens
        for part, texts in zip(self.parts, chunk.texts, strict=True):
            shared, key = premises.setdefault(part.job.task.premise, Premises(list(texts.premises))), part.key(texts)
            meter = Meter(partial(self._on_batch, chunk, sum(earlier.tokens for _, earlier in results)))
            resumed &= self.journal.had(key)
            try:
                saved = self.journal.remember(
                    key, partial(result_bytes, part.job, part.predictor, shared, texts, meter)
                )
            except SlowPatternError as error:
                raise in_row(error, chunk, texts) from error
            results.append((pa.ipc.read_record_batch(pa.py_buffer(saved), part.columns), meter))
        return results, resumed

    def _on_batch(self, chunk: Chunk, earlier_tokens: int, meter: Meter) -> None:
        if self._abandoned.is_set():
            raise CancelledError
        self.count.under_way[chunk.start] = len(chunk) * min((earlier_tokens + meter.tokens) / chunk.tokens, 0.95)


def corpora(jobs: Sequence[Job], source: Source) -> list[Corpus]:
    """The source as each job reads it. It loads no model, and refuses an input that does not fit."""
    if taken := [name for job in jobs for name in result_schema(job).names if name in source.schema.names]:
        raise UsageError(f"The input already has a column {taken[0]!r}. Rename the new ones, as with --prefix nli_.")
    return [Corpus(source, Renderer(source.schema, job.task.premise, job.settings.text_column)) for job in jobs]
