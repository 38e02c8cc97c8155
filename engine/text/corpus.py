"""An input, seen as premises."""

import hashlib
import marshal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from engine.io import Source, as_table, blocks, open_input, sample_rows, slices
from engine.settings import ReadOptions
from engine.text.premises import Premise, Renderer, expected_column


@dataclass
class Texts:
    """Some rows, each of which has a premise or a status."""

    premises: dict[Premise, int] = field(default_factory=dict)  # distinct, numbered in order
    rows: list[int | str] = field(default_factory=list)  # each row's premise, or its status if it has none

    def add(self, row: Premise | str) -> bool:
        """Whether the row brings a new premise."""
        before = len(self.premises)
        self.rows.append(row if isinstance(row, str) else self.premises.setdefault(row, before))
        return len(self.premises) > before

    def digest(self) -> bytes:
        # Version 2 of marshal is the last whose bytes depend on the values alone.
        return hashlib.sha256(marshal.dumps((list(map(tuple, self.premises)), self.rows), 2)).digest()


class _Rendered(Renderer):
    def __init__(self, premises: Sequence[Premise]) -> None:
        self._premises, self.columns = premises, ["place"]

    def render(self, batch: pa.RecordBatch | pa.Table) -> list[Premise | str]:
        return [self._premises[place] for place in batch["place"].to_pylist()]


@dataclass(frozen=True)
class Corpus:
    source: Source
    renderer: Renderer

    @classmethod
    def of(cls, premises: Sequence[Premise]) -> "Corpus":
        """Of premises that are already rendered."""
        source = Source.of(pa.table({"place": range(len(premises))}))
        return cls(source, _Rendered(premises))

    def rendered(self, step: int = 4096) -> Iterator[Premise | str]:
        """Each row's premise or status, rendered `step` rows at a time."""
        for batch in self.source.select(self.renderer.columns).batches():
            for some in slices(batch, step):
                yield from self.renderer.render(some)

    @cached_property
    def survey(self) -> tuple[int, str]:
        """How many rows have a premise, and a hash of them all."""
        count, content = 0, hashlib.sha256()
        for block in blocks(self.rendered(), lambda row: len(row if isinstance(row, str) else row.string)):
            texts = Texts()
            for row in block:
                texts.add(row)
            count += sum(isinstance(row, int) for row in texts.rows)
            content.update(texts.digest())
        return count, content.hexdigest()

    def sample(self, rows: int, seed: int | Sequence[int]) -> list[Premise]:
        """The premises of `rows` random rows, in the order drawn. Blank rows give none."""
        table = sample_rows(self.source.select(self.renderer.columns), rows, seed)
        return [premise for premise in self.renderer.render(table) if isinstance(premise, Premise)]

    def draws(self, count: int, seed: Sequence[int]) -> list[Premise]:
        """The premises of `count` rows, each drawn on its own, so that one row may come up twice."""
        numbers = np.random.default_rng(seed).integers(self.survey[0], size=count).tolist()
        wanted, premises = set(numbers), (row for row in self.rendered() if isinstance(row, Premise))
        found = {number: premise for number, premise in enumerate(premises) if number in wanted}
        return [found[number] for number in numbers]

    def shuffled(self, rows: int, seed: int) -> list[Premise]:
        """Enough premises to draw `rows` from, despite repeats. The input seeds it too, so new input is drawn anew."""
        texts, content = self.survey
        return self.sample(3 * rows * self.source.rows // texts, [seed, int(content, 16)]) if texts else []


@contextmanager
def open_rows(data: Any, options: ReadOptions, template: str | None, text_column: str | None) -> Iterator[Source]:
    """`data` is an input's path, or rows that `as_table` takes."""
    if isinstance(data, str | Path):
        with open_input(data, options, expected_column(template, text_column)) as source:
            yield source
    else:
        yield Source.of(as_table(data, text_column or "text"))


@contextmanager
def open_corpus(data: Any, options: ReadOptions, template: str | None, text_column: str | None) -> Iterator[Corpus]:
    with open_rows(data, options, template, text_column) as source:
        yield Corpus(source, Renderer(source.schema, template, text_column))
