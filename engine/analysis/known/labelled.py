"""Rows with known labels, and the ways to split them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from engine.analysis.known.seen import text_hash, unpack_hashes
from engine.io import take
from engine.task import Task
from engine.text import Premise, Renderer
from export.errors import UsageError

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labelled:
    task: Task
    table: pa.Table
    premises: list[Premise]
    truth: np.ndarray  # [rows, labels] of bool
    documents: np.ndarray  # [rows]; without a document column, rows with the same text share one
    skipped: dict[str, int]  # the rows left out, by reason
    paths: tuple[Path, ...] = ()  # the local files that they came from

    def __len__(self) -> int:
        return len(self.premises)

    def take(self, rows: np.ndarray) -> "Labelled":
        premises = [self.premises[row] for row in rows.tolist()]
        arrays = {"truth": self.truth[rows], "documents": self.documents[rows]}
        return replace(self, table=take(self.table, rows), premises=premises, **arrays)

    def without(self, rows: np.ndarray, reason: str) -> "Labelled":
        """`rows` is [rows] of bool."""
        return replace(self.take(np.flatnonzero(~rows)), skipped=self.skipped | {reason: int(rows.sum())})

    def unseen(self, *records: str | None) -> "Labelled":
        """Without the rows that would flatter a model or a task: `records` are their `trained_on` and `tuned_on`."""
        hashes = unpack_hashes(*records)
        seen = np.array([bool(hashes) and text_hash(premise) in hashes for premise in self.premises])
        if seen.all():
            raise UsageError(
                f"All {len(self):,} rows trained this model or tuned this task, so they would flatter it. "
                "Measure on other rows, or add --include-seen to evaluate."
            )
        if seen.any():
            log.warning(f"Leaving out {seen.sum():,} rows whose text trained this model or tuned this task.")
        return self.without(seen, "seen")

    def sample(self, rows: int | None, seed: int) -> "Labelled":
        """Uniform. With one seed, a smaller sample is part of a larger one."""
        if rows and rows > len(self):
            log.warning(f"There are only {len(self):,} labelled rows, not {rows:,}. All are used.")
        return self.take(np.sort(np.random.default_rng(seed).permutation(len(self))[:rows])) if rows else self

    def parts(self, shares: Sequence[float], seed: int) -> np.ndarray:
        """Each row's part. Documents stay whole, and each label is spread over the parts as evenly as that allows."""
        _, first, document, sizes = np.unique(self.documents, True, True, True)
        rarest = np.where(self.truth, self.truth.sum(0), np.inf).argmin(1) + self.truth.any(1)
        random = np.random.default_rng(seed)
        order = np.lexsort((random.random(len(sizes)), rarest[first]))
        filled, part = np.zeros(len(shares)), np.zeros(len(sizes), int)
        for index in order:
            part[index] = np.argmin((filled + sizes[index] / 2) / shares)
            filled[part[index]] += sizes[index]
        return part[document]

    def split(self, share: float, seed: int) -> tuple["Labelled", "Labelled"]:
        """The rest, and about `share` of the rows."""
        held = self.parts([1 - share, share], seed) == 1 if share else np.zeros(len(self), bool)
        return self.take(np.flatnonzero(~held)), self.take(np.flatnonzero(held))

    def rendered(self, task: Task, text_column: str | None) -> "Labelled":
        """With another task's premises."""
        premises = render(self.table, task, text_column)
        return replace(self, task=task, premises=[premise for premise in premises if isinstance(premise, Premise)])


def render(table: pa.Table, task: Task, text_column: str | None) -> list[Premise | str]:
    return Renderer(table.schema, task.premise, text_column).render(table)
