"""Loads labelled rows, for every command that uses them."""

import logging
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from engine.analysis.known.annotations import LABEL, usual_label_column
from engine.analysis.known.coders import Votes
from engine.analysis.known.coding import labels_in, read_truth
from engine.analysis.known.labelled import Labelled, render
from engine.analysis.known.seen import normalized, text_hash
from engine.io import Source, compact, find_column, loose_name, read_column, strings, take
from engine.settings import LabelOptions, ReadOptions, Settings, TaskOptions
from engine.task import GivenTask, Task, task_flags
from engine.text import Premise, open_rows
from export.errors import UsageError

log = logging.getLogger(__name__)

MAX_ROWS = 2_000_000  # they are held in memory


def load_labelled(
    data: Any, task: Task | None, options: LabelOptions, settings: Settings, given: GivenTask = None
) -> Labelled:
    """`data` is a path or a table. Without a task, the labels are those in the label column, worded as `given` says."""
    table, paths = read_table(data, options.reading, task, settings.text_column)
    task = task or inferred_task(table, [options.label_column], task_flags(given), skipped_codes(options))
    rows = read_labelled(table, task, options, render(table, task, settings.text_column))
    return replace(rows, paths=paths).sample(options.samples, settings.seed)


def read_table(
    data: Any, options: ReadOptions, task: Task | None, text_column: str | None
) -> tuple[pa.Table, tuple[Path, ...]]:
    """`data` is a path or a table. Returns its rows, and its local files."""
    with open_rows(data, options, task.premise if task else None, text_column) as source:
        return whole_table(source), source.paths


def whole_table(source: Source) -> pa.Table:
    if source.rows > MAX_ROWS:
        raise UsageError(f"The input has {source.rows:,} rows, and the limit here is {MAX_ROWS:,}. Take a sample.")
    return pa.Table.from_batches(map(compact, source.batches()), source.schema)


def inferred_task(table: pa.Table, columns: list[str | None], flags: TaskOptions, skipped: Sequence[str] = ()) -> Task:
    """For a run without a task: the labels are those that the columns use."""
    names = [column or usual_label_column(table.schema) or "" for column in columns]
    if not names[0]:
        raise UsageError(
            f"There is no task, and no column {LABEL!r} to take its labels from. "
            "Give --task FILE, --labels a,b,c or --label-column."
        )
    labels, multi_label = labels_in(table, names, bool(flags.multi_label), skipped)
    log.info("There is no task, so the labels are the %d in the column %r.", len(labels), names[0])
    return Task.from_labels(labels, *filter(None, [flags.template]), multi_label=multi_label)


def read_labelled(table: pa.Table, task: Task, options: LabelOptions, premises: Sequence[Premise | str]) -> Labelled:
    """Without the rows that are not coded or have no text."""
    coding = read_truth(table, task, options.label_column, skipped_codes(options))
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
    table = take(table, rows) if len(rows) < len(table) else table
    documents = document_numbers(table, options.document_column, kept)
    labelled = Labelled(task, table, kept, coding.chosen[rows], documents, rows, skipped)
    return _by_majority(labelled, options.coder_column) if options.coder_column else labelled


def skipped_codes(options: LabelOptions) -> list[str]:
    return [code for code in (options.skip_codes or "").split(",") if code.strip()]


def _by_majority(rows: Labelled, column: str) -> Labelled:
    """One row for each text, without those on which the coders tie."""
    coders = list(map(loose_name, strings(rows.table, find_column(rows.table.schema, column))))
    if "" in coders:
        raise UsageError(f"Row {rows.places[coders.index('')] + 1:,} is coded, and {column!r} does not say by whom.")
    keys = [normalized(premise.string) for premise in rows.premises]
    votes = Votes.of(rows.labels, keys, coders, rows.places, rows.documents)
    labels, tied = votes.majority(rows.task.multi_label)
    if tied.any():
        log.info(f"Skipping {tied.sum():,} of {len(tied):,} texts on which the coders tie.")
    texts = replace(rows.take(np.searchsorted(rows.places, votes.places)), labels=labels, votes=votes)
    return texts.without(tied, "tie")


def document_numbers(table: pa.Table, column: str | None, premises: list[Premise]) -> np.ndarray:
    given = read_column(table, find_column(table.schema, column))[1].to_pylist() if column else [None] * len(premises)
    numbers: dict[object, int] = {}
    keys = (text_hash(premise) if key in (None, "") else str(key) for key, premise in zip(given, premises, strict=True))
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])
