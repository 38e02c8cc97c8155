"""One pass of a labeller over an input, with its saved progress and its counts."""

import json
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple
from typing import Any

import pyarrow as pa

from engine.chunks import Chunk, Pace, cut
from engine.journal import Journal, digest
from engine.labeller import Labeller
from engine.progress import showing
from engine.reading.source import Source
from engine.runner import Meter
from engine.streaming import label
from engine.tally import Tally


class Run:
    """Under --agreement, making one certifies the plan."""

    def __init__(self, labeller: Labeller, source: Source, journal: Journal) -> None:
        self.labeller, self.source, self.journal, self.tally = labeller, source, journal, Tally(labeller.task)
        self._renderer, self.record, self.certificate = labeller.renderer(source.schema), labeller.record, None
        # Chunks must be cut where the first attempt cut them, even on a machine with other cores.
        saved = journal.remember(digest("pace", self.record), lambda: json.dumps(astuple(labeller.pace())).encode())
        self.pace = Pace(*json.loads(saved))
        if labeller.settings.agreement:
            from engine.agreement.certify import certify
            from engine.agreement.sample import Sampler

            sampler = Sampler(labeller.stages, source, self._renderer, self.pace, journal, self.tally)
            self.certificate = certify(sampler, labeller.settings)
            self.record = self.record | {"agreement": self.certificate.summary}
            self.pace = self.pace.scaled(self.certificate.cost)
        self._identity = digest(self.record)
        self.schema = labeller.output_schema(source.schema, self.record)

    def chunks(self) -> Iterator[Chunk]:
        return cut(self.source.batches(), self._renderer, self.pace)

    def key(self, chunk: Chunk) -> bytes:
        return self._identity + chunk.digest()

    @contextmanager
    def labelled(self, chunks: Iterable[Chunk]) -> Iterator[Iterator[pa.RecordBatch]]:
        """The output's batches, with progress on show while they are read."""
        with (
            showing(self.tally, self.source.rows),
            closing(label(chunks, self._results, self.schema, self.tally)) as batches,
        ):
            yield batches

    def summary(self) -> dict[str, Any]:
        return self.tally.summary() | self.record

    def _results(self, chunk: Chunk, meter: Meter) -> pa.RecordBatch:
        key = self.key(chunk)
        if self.journal.had(key):
            self.tally.count(Meter(), resumed_rows=len(chunk.rows))
        saved = self.journal.remember(
            key, lambda: self.labeller.results(chunk, meter, self.certificate).serialize().to_pybytes()
        )
        return pa.ipc.read_record_batch(pa.py_buffer(saved), self.labeller.result_schema)
