"""Rows with known labels, and the ways to split them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow as pa
from scipy import sparse

from engine.analysis.known.coders import Votes
from engine.analysis.known.related import groups, related_rows, without_straddlers
from engine.analysis.known.seen import are_seen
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
    labels: sparse.csr_array  # [rows, labels] of bool
    documents: np.ndarray  # [rows]; without a document column, rows with the same text share one
    places: np.ndarray  # [rows]: where each stands in the input
    skipped: dict[str, int]  # the rows left out, by reason
    paths: tuple[Path, ...] = ()  # the local files that they came from
    votes: Votes | None = None  # with several coders: for every text, even one that is left out

    def __len__(self) -> int:
        return len(self.premises)

    @cached_property
    def truth(self) -> np.ndarray:
        """`labels`, dense."""
        return self.labels.toarray()

    def take(self, rows: np.ndarray) -> "Labelled":
        premises = [self.premises[row] for row in rows.tolist()]
        arrays = {name: getattr(self, name)[rows] for name in ("labels", "documents", "places")}
        return replace(self, table=take(self.table, rows), premises=premises, **arrays)

    def without(self, rows: np.ndarray, reason: str) -> "Labelled":
        """`rows` is [rows] of bool."""
        skipped = self.skipped | {reason: self.skipped.get(reason, 0) + int(rows.sum())}
        return replace(self.take(np.flatnonzero(~rows)) if rows.any() else self, skipped=skipped)

    def unseen(self, *records: str | None) -> "Labelled":
        """Without the rows that would flatter a model or a task: `records` are their `trained_on` and `tuned_on`."""
        if not len(self):
            raise UsageError("The coders tie on every text, so none has a known label. Add a third coder's rows.")
        seen = are_seen(self.premises, *records)
        if seen.all():
            raise UsageError(
                f"All {len(self):,} rows trained this model or tuned this task, so they would flatter it. "
                "Measure on other rows. In evaluate, --include-seen measures these."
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
        """Each row's part, or -1 for none. Related rows stay together, and within that each label is spread evenly."""
        related = related_rows(self.premises)
        _, first, group, sizes = np.unique(groups(self.documents, related), True, True, True)
        rarest = np.where(self.truth, self.truth.sum(0), np.inf).argmin(1) + self.truth.any(1)
        random = np.random.default_rng(seed)
        order = np.lexsort((random.random(len(sizes)), rarest[first]))
        filled, part = np.zeros(len(shares)), np.zeros(len(sizes), int)
        for index in order:
            part[index] = np.argmin((filled + sizes[index] / 2) / shares)
            filled[part[index]] += sizes[index]
        return without_straddlers(part[group], related)

    def split(self, share: float, seed: int) -> tuple["Labelled", "Labelled"]:
        """The rest, and about `share` of the rows."""
        part = self.parts([1 - share, share], seed) if share else np.zeros(len(self))
        return self.take(np.flatnonzero(part == 0)), self.take(np.flatnonzero(part == 1))

    def rendered(self, task: Task, text_column: str | None) -> "Labelled":
        """With another task's premises."""
        premises = render(self.table, task, text_column)
        return replace(self, task=task, premises=[premise for premise in premises if isinstance(premise, Premise)])


def render(table: pa.Table, task: Task, text_column: str | None) -> list[Premise | str]:
    return Renderer(table.schema, task.premise, text_column).render(table)
