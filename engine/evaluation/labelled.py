"""Rows with known labels, and the ways to split them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from engine.classifier import opened
from engine.evaluation.coding import LABEL, holds_lists, names_in, read_truth
from engine.evaluation.seen import text_hash
from engine.premises import Premise, Renderer, find_column, named
from engine.sampling import take
from engine.settings import LabelOptions, ReadOptions, TaskOptions
from engine.task import Task
from export.errors import UsageError

log = logging.getLogger(__name__)

MAX_ROWS = 2_000_000  # they are held in memory


@dataclass(frozen=True)
class Labelled:
    table: pa.Table
    premises: list[Premise]
    truth: np.ndarray  # [rows, labels] of bool
    documents: np.ndarray  # [rows]; without a document column, rows with the same text share one
    skipped: dict[str, int]  # the rows left out, by reason

    def __len__(self) -> int:
        return len(self.premises)

    def take(self, rows: np.ndarray) -> "Labelled":
        premises = [self.premises[row] for row in rows.tolist()]
        return Labelled(take(self.table, rows), premises, self.truth[rows], self.documents[rows], self.skipped)

    def without(self, rows: np.ndarray, reason: str) -> "Labelled":
        """`rows` is [rows] of bool."""
        return replace(self.take(np.flatnonzero(~rows)), skipped=self.skipped | {reason: int(rows.sum())})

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
        return replace(self, premises=[premise for premise in premises if isinstance(premise, Premise)])


def read_table(
    data: Any, options: ReadOptions, task: Task | None, text_column: str | None
) -> tuple[pa.Table, tuple[Path, ...]]:
    """`data` is a path or a table. Returns its rows, and its local files."""
    with opened(data, task, options, text_column) as source:
        if source.rows > MAX_ROWS:
            raise UsageError(f"The input has {source.rows:,} rows, and the limit here is {MAX_ROWS:,}. Take a sample.")
        return pa.Table.from_batches(source.batches(), source.schema), source.paths


def inferred_task(table: pa.Table, columns: list[str | None], flags: TaskOptions) -> Task:
    """For a run without a task: the labels are those that the columns use."""
    names = [column or LABEL for column in columns]
    if not named(table.schema, names[0]):
        raise UsageError(
            f"There is no task, and no column {names[0]!r} to take its labels from. "
            "Give --task FILE, --labels a,b,c or --label-column."
        )
    multi_label = bool(flags.multi_label) or any(holds_lists(table, name) for name in names)
    labels = names_in(table, names, multi_label)
    log.info("There is no task, so the labels are the %d in the column %r.", len(labels), names[0])
    return Task.from_labels(labels, *filter(None, [flags.template]), multi_label=multi_label)


def labelled_rows(table: pa.Table, task: Task, options: Any) -> Labelled:
    """`options` say where the labels and the text are."""
    return read_labelled(table, task, options, render(table, task, options.text_column))


def read_labelled(table: pa.Table, task: Task, options: LabelOptions, premises: Sequence[Premise | str]) -> Labelled:
    """Without the rows that are not coded or have no text."""
    coding = read_truth(table, task, options.label_column)
    has_text = np.array([isinstance(premise, Premise) for premise in premises], bool)
    rows = np.flatnonzero(coding.coded & has_text)
    skipped = {"not_coded": int((~coding.coded).sum()), "no_text": int((coding.coded & ~has_text).sum())}
    if not len(rows):
        raise UsageError(
            f"None of the {len(table):,} rows has both a text and a known label ({skipped['not_coded']:,} are not "
            "coded). Check --text-column and --label-column; in 0/1 columns, write 0 rather than a blank."
        )
    for reason, count in (("are not coded", skipped["not_coded"]), ("have no text", skipped["no_text"])):
        if count:
            log.info(f"Skipping {count:,} of {len(table):,} rows that {reason}.")
    kept = [premise for row in rows.tolist() if isinstance(premise := premises[row], Premise)]
    table = take(table, rows)
    return Labelled(table, kept, coding.chosen[rows], _documents(table, options.document_column, kept), skipped)


def render(table: pa.Table, task: Task, text_column: str | None) -> list[Premise | str]:
    return Renderer(table.schema, task.premise, text_column).render(table)


def _documents(table: pa.Table, column: str | None, premises: list[Premise]) -> np.ndarray:
    given = table[find_column(table.schema, column)].to_pylist() if column else [None] * len(premises)
    numbers: dict[object, int] = {}
    keys = (text_hash(premise) if key in (None, "") else str(key) for key, premise in zip(given, premises, strict=True))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
