"""Keeps the model busy while rows are read, tokenized and written, and keeps the rows in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from threading import Event

import pyarrow as pa

from engine.chunks import Chunk
from engine.runner import Meter
from engine.tally import Tally

CHUNKS_AT_ONCE = 2  # the next one is tokenized and queued while this one runs

Results = Callable[[Chunk, Meter], pa.RecordBatch]


def label(
    chunks: Iterable[Chunk], results: Results, schema: pa.Schema, tally: Tally
) -> Generator[pa.RecordBatch, None, None]:
    """Each chunk's rows with their results, in order."""
    abandoned = Event()

    def work(chunk: Chunk) -> pa.RecordBatch:
        def on_batch(meter: Meter) -> None:
            if abandoned.is_set():
                raise CancelledError
            tally.under_way(id(chunk), len(chunk.rows) * min(meter.tokens / chunk.tokens, 0.95))

        meter = Meter(on_batch)
        new = results(chunk, meter)
        tally.count(meter)
        return new

    def finish(chunk: Chunk, future: Future[pa.RecordBatch]) -> Generator[pa.RecordBatch, None, None]:
        new = future.result()
        tally.add(id(chunk), new)
        for batch in chunk.batches:
            yield pa.RecordBatch.from_arrays([*batch.columns, *new[: len(batch)].columns], schema=schema)
            new = new[len(batch) :]

    with ThreadPoolExecutor(CHUNKS_AT_ONCE, "engine-chunk") as pool:
        try:
            pending: deque[tuple[Chunk, Future[pa.RecordBatch]]] = deque()
            for chunk in chunks:
                pending.append((chunk, pool.submit(work, chunk)))
                if len(pending) > CHUNKS_AT_ONCE:
                    yield from finish(*pending.popleft())
            while pending:
                yield from finish(*pending.popleft())
        finally:
            abandoned.set()
            pool.shutdown(cancel_futures=True)
