"""The sheet that a coder fills in, and how its rows find their way back to the corpus."""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from engine.analysis.known.annotations import LABEL
from engine.analysis.known.cells import label_key
from engine.analysis.known.labelled import Labelled, render
from engine.analysis.known.loading import read_labelled, whole_table
from engine.analysis.known.seen import are_seen, normalized, text_hash
from engine.analysis.shares.classified import Classified
from engine.io import Choices, Table, find_column, loose_name, named, rows_at, strings
from engine.settings import EstimateOptions
from engine.text import Premise, open_rows
from export.errors import UsageError

ROW_ID, PROBABILITY = "row_id", "probability"
# A spreadsheet leaves it alone, as it would not a number. `u` marks a text that had fitted the model before the draw.
ID = re.compile(r"r(\d+)of(\d+)-([0-9a-f]{8})(u?)")


def blank_sheet(corpus: Classified, rows: pa.Table, places: np.ndarray, probabilities: np.ndarray | None) -> Table:
    """It has no predictions, so that the coding is blind."""
    premises, task = corpus.premises(rows), corpus.task
    marks = zip(places.tolist(), premises, are_seen(premises, *corpus.fitted_on).tolist(), strict=True)
    ids = [f"r{place + 1}of{corpus.source.rows}-{_short_hash(text)}{'u' * used}" for place, text, used in marks]
    own = {LABEL: pa.nulls(len(rows), pa.string()), ROW_ID: pa.array(ids, pa.string())}
    own |= {} if probabilities is None else {PROBABILITY: pa.array(probabilities)}
    if taken := own.keys() & set(map(loose_name, corpus.renderer.fields)):
        raise UsageError(f"The task reads a column {min(taken)!r}, and the sheet needs that name. Rename the column.")
    table = pa.table({name: pa.array(strings(rows, name), pa.string()) for name in corpus.renderer.fields} | own)
    choices = [*task.names, *[task.none_label or "[]"] * task.multi_label]
    return Table(table.schema, table.to_batches(), choices=Choices(LABEL, choices, strict=not task.multi_label))


@dataclass(frozen=True)
class FilledSheet:
    """Its coded rows."""

    places: np.ndarray
    truth: np.ndarray  # [rows, labels]
    probabilities: np.ndarray | None  # None for a simple random sample
    rows: pa.Table  # the corpus's
    skipped: dict[str, int]
    paths: tuple[Path, ...]


def read_sheet(data: Any, corpus: Classified, options: EstimateOptions) -> FilledSheet:
    known = options.known
    with open_rows(data, known.reading, None, known.label_column or LABEL) as source:
        table, paths = whole_table(source), source.paths
    has_ids = any(ID.fullmatch(cell.strip()) for name in named(table.schema, ROW_ID) for cell in strings(table, name))
    if not (options.random_sample or has_ids):
        raise UsageError(
            f"The coded rows lack the columns {ROW_ID} and {PROBABILITY}, so it is not known how they were chosen. "
            "Code a sheet from engine sample. If they are a simple random sample of this corpus, add --random-sample."
        )
    if has_ids and not named(table.schema, PROBABILITY):
        raise UsageError(
            f"A sheet with {ROW_ID} and no {PROBABILITY} is from --for training, and is no random sample. "
            "Draw one with --for estimate."
        )
    keys = [Premise(cell.strip()) for cell in strings(table, find_column(table.schema, ROW_ID))] if has_ids else None
    if keys and len(set(keys)) < len(keys) and not known.coder_column:
        raise UsageError(f"Some rows have the same {ROW_ID}. Remove the copies, or name the --coder-column.")
    texts = keys or render(table, replace(corpus.task, premise=None), _text_column(table, corpus))
    coded = read_labelled(table, corpus.task, replace(known, document_column=None), texts)
    ids = [_parsed(key.string, corpus) for key in coded.premises] if has_ids else []
    places = np.array([int(match[1]) - 1 for match in ids]) if has_ids else _places_of_texts(corpus, coded)
    rows = rows_at(corpus.source, places)
    _check_rows(corpus, corpus.premises(rows), ids)
    probabilities = _probabilities(coded.table) if has_ids else None
    return FilledSheet(places, coded.truth, probabilities, rows, coded.skipped, paths)


def _short_hash(premise: Premise) -> str:
    return text_hash(Premise(premise.text.lstrip("'"))).hex()[:8]  # our CSV may put ' before a text


def _text_column(table: pa.Table, corpus: Classified) -> str | None:
    return next(iter(named(table.schema, corpus.renderer.text_columns[0])), None)


def _parsed(cell: str, corpus: Classified) -> re.Match[str]:
    if not (match := ID.fullmatch(cell)) or not 0 < int(match[1]) <= int(match[2]):
        raise UsageError(f"{cell[:40]!r} is not a {ROW_ID} from engine sample. Restore it from the blank sheet.")
    if int(match[2]) != corpus.source.rows:
        raise UsageError(
            f"The sheet was drawn from {int(match[2]):,} rows, and this corpus has {corpus.source.rows:,}. "
            "Give the corpus that it was drawn from."
        )
    return match


def _check_rows(corpus: Classified, premises: list[Premise], ids: list[re.Match[str]]) -> None:
    for match, premise in zip(ids, premises, strict=False):
        if match[3] != _short_hash(premise):
            raise UsageError(
                f"Row {int(match[1]):,} of the corpus has another text than when the sheet was drawn. "
                "Give that corpus, with its rows in the same order."
            )
    # A row that was used before the draw is drawn as fairly as any other.
    used = are_seen(premises, *corpus.fitted_on) & ~np.array([bool(match[4]) for match in ids] or [False])
    if used.any():
        raise UsageError(
            f"{used.sum():,} of the coded rows trained the model or tuned the task, so they would hide its mistakes. "
            "Draw and code a new sample, or give the corpus as it was classified before."
        )


def _places_of_texts(corpus: Classified, coded: Labelled) -> np.ndarray:
    """For rows without ids. If the sheet has the column of the groups, that tells rows with one text apart."""
    shared = [name for name in coded.table.schema.names if name in corpus.identifying_columns]
    wanted: dict[tuple[object, ...], list[int]] = defaultdict(list)

    def keys(rows: pa.Table | pa.RecordBatch, premises: list[Premise]) -> Iterator[tuple[object, ...]]:
        others = [map(label_key, strings(rows, name)) for name in shared]
        return zip((normalized(premise.text).lstrip("'") for premise in premises), *others, strict=True)

    for row, key in enumerate(keys(coded.table, coded.premises)):
        wanted[key].append(row)
    places, start = np.full(len(coded), -1), 0
    for batch in corpus.source.batches():
        for place, key in enumerate(keys(batch, corpus.premises(batch)), start):
            if wanted.get(key):
                places[wanted[key].pop()] = place
        start += len(batch)
    if (lost := np.flatnonzero(places < 0)).size:
        raise UsageError(
            f"{len(lost):,} coded rows are not in the corpus, such as {coded.premises[lost[0]].text[:60]!r}. "
            "They must be a sample of it, with their texts unchanged."
        )
    return places


def _probabilities(table: pa.Table) -> np.ndarray:
    def number(cell: str) -> float:
        with suppress(ValueError):
            if 0 < (value := float(cell.replace(",", "."))) <= 1:
                return value
        raise UsageError(f"{cell[:40]!r} is not a {PROBABILITY} above 0 and up to 1. Restore it from the blank sheet.")

    return np.array(list(map(number, strings(table, find_column(table.schema, PROBABILITY)))))
