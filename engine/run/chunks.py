"""Cuts a stream of rows into chunks: the unit of work and of saved progress."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from engine.model import ChunkBudget
from engine.text import Renderer, Texts

MAX_ROWS = 4096
MAX_PAIRS = 200_000
MAX_BYTES = 32 << 20


@dataclass
class Chunk:
    start: int  # how many rows came before it
    texts: list[Texts]  # for each task
    batches: list[pa.RecordBatch] = field(default_factory=list)
    tokens: float = 0  # an estimate of its work

    def __len__(self) -> int:
        return len(self.texts[0].rows)


def cut(batches: Iterable[pa.RecordBatch], renderers: list[Renderer], budgets: list[ChunkBudget]) -> Iterator[Chunk]:
    """There is a renderer and a budget for each task."""
    chunk, size, spent = Chunk(0, [Texts() for _ in budgets]), 0, 0.0
    max_rows = max(min(MAX_ROWS, MAX_PAIRS // sum(budget.labels for budget in budgets)), 1)
    for whole in batches:
        for offset in range(0, len(whole), MAX_ROWS):
            batch, start = whole.slice(offset, MAX_ROWS), 0
            row_bytes = batch.nbytes // len(batch)
            for end, rows in enumerate(zip(*(renderer.render(batch) for renderer in renderers), strict=True), 1):
                for texts, row, budget in zip(chunk.texts, rows, budgets):  # noqa: B905  (strict is slow)
                    if texts.add(row):
                        chunk.tokens += (cost := budget.cost(row))
                        spent += cost / budget.tokens
                size += row_bytes
                if spent >= 1 or len(texts.rows) >= max_rows or size >= MAX_BYTES:
                    chunk.batches.append(batch[start:end])
                    yield chunk
                    chunk, size, spent, start = Chunk(chunk.start + len(chunk), [Texts() for _ in budgets]), 0, 0, end
            if start < len(batch):
                chunk.batches.append(batch[start:])
    if len(chunk):
        yield chunk
