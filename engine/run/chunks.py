"""Cuts a stream of rows into chunks: the unit of work and of saved progress."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import pyarrow as pa

from engine.io import decoded_bytes, slices
from engine.model import ChunkBudget
from engine.task import SlowPatternError
from engine.text import Renderer, Texts
from export.errors import UsageError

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

    def repeats(self, other: "Chunk") -> bool:
        pairs = zip(self.texts, other.texts, strict=True)
        return any(not ours.premises.keys().isdisjoint(theirs.premises) for ours, theirs in pairs)


def cut(batches: Iterable[pa.RecordBatch], renderers: list[Renderer], budgets: list[ChunkBudget]) -> Iterator[Chunk]:
    """There is a renderer and a budget for each task."""
    chunk, size, spent = Chunk(0, [Texts() for _ in budgets]), 0, 0.0
    max_rows = max(min(MAX_ROWS, MAX_PAIRS // sum(budget.labels for budget in budgets)), 1)
    for whole in batches:
        for batch in slices(whole, MAX_ROWS):
            row_bytes, start = decoded_bytes(batch) // len(batch), 0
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


def in_row(error: SlowPatternError, chunk: Chunk, texts: Texts) -> UsageError:
    premise = next(number for premise, number in texts.premises.items() if premise.text == error.text)
    return UsageError(f"Row {chunk.start + texts.rows.index(premise) + 1:,}: {error}")
