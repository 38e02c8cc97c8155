"""Keeps the model busy while rows are read, tokenized and written, and keeps the rows in order."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from threading import Event
from typing import TypeVar

from engine.run.chunks import Chunk

CHUNKS_AT_ONCE = 2  # the next one is tokenized and queued while this one runs

Result = TypeVar("Result")


def in_order(
    chunks: Iterable[Chunk], work: Callable[[Chunk], Result], abandoned: Event
) -> Generator[tuple[Chunk, Result], None, None]:
    """Each chunk with the result of its work. `abandoned` is set when the work still running should stop."""

    def after(earlier: list[Future[Result]], chunk: Chunk) -> Result:
        """A text that two chunks have is scored by the first, and found in the cache by the second."""
        for future in earlier:
            future.result()
        return work(chunk)

    pending: deque[tuple[Chunk, Future[Result]]] = deque()
    with ThreadPoolExecutor(CHUNKS_AT_ONCE, "engine-chunk") as pool:
        try:
            for chunk in chunks:
                earlier = [future for other, future in pending if chunk.repeats(other)]
                pending.append((chunk, pool.submit(after, earlier, chunk)))
                if len(pending) > CHUNKS_AT_ONCE:
                    chunk, future = pending.popleft()
                    yield chunk, future.result()
            for chunk, future in pending:
                yield chunk, future.result()
        finally:
            abandoned.set()
            pool.shutdown(cancel_futures=True)
