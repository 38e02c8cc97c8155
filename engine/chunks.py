"""Cuts a stream of rows into chunks: the unit of work, of deduplication and of saved progress."""

import hashlib
import marshal
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import pyarrow as pa

from engine.premises import Premise, Renderer

MAX_ROWS = 4096
MAX_PAIRS = 200_000
MAX_BYTES = 32 << 20
BYTES_A_TOKEN = 4.5


@dataclass(frozen=True)
class Pace:
    """How much work a chunk holds, in estimated tokens."""

    budget: float
    labels: int
    readings: float  # how many times a premise is read
    overhead: float  # the hypotheses' tokens for each premise

    def scaled(self, share: float) -> "Pace":
        """For a run that does this share of the work."""
        return replace(self, readings=self.readings * share, overhead=self.overhead * share)

    def cost(self, premise: Premise) -> float:
        return len(premise.string.encode()) / BYTES_A_TOKEN * self.readings + self.overhead


@dataclass
class Chunk:
    batches: list[pa.RecordBatch] = field(default_factory=list)
    premises: dict[Premise, int] = field(default_factory=dict)  # distinct, numbered in order
    rows: list[int | str] = field(default_factory=list)  # each row's premise, or its status if it has none
    tokens: float = 0

    def digest(self) -> bytes:
        # Version 2 of marshal is the last whose bytes depend on the values alone.
        return hashlib.sha256(marshal.dumps((list(map(tuple, self.premises)), self.rows), 2)).digest()


def cut(batches: Iterable[pa.RecordBatch], renderer: Renderer, pace: Pace) -> Iterator[Chunk]:
    chunk, size = Chunk(), 0
    max_rows = min(MAX_ROWS, MAX_PAIRS // pace.labels)
    for whole in batches:
        for offset in range(0, len(whole), MAX_ROWS):
            batch, start = whole.slice(offset, MAX_ROWS), 0
            row_bytes = batch.nbytes // len(batch)
            for end, row in enumerate(renderer.render(batch), 1):
                if isinstance(row, Premise) and row not in chunk.premises:
                    chunk.premises[row] = len(chunk.premises)
                    chunk.tokens += pace.cost(row)
                chunk.rows.append(chunk.premises[row] if isinstance(row, Premise) else row)
                size += row_bytes
                if chunk.tokens >= pace.budget or len(chunk.rows) >= max_rows or size >= MAX_BYTES:
                    chunk.batches.append(batch[start:end])
                    yield chunk
                    chunk, size, start = Chunk(), 0, end
            if start < len(batch):
                chunk.batches.append(batch[start:])
    if chunk.rows:
        yield chunk
