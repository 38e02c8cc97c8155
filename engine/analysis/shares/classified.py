"""An output of `classify`, read a block at a time as arrays."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse

from engine.analysis.known.coding import read_names
from engine.io import Source, as_text, column_record, find_column, is_number, named, outer_column, read_column, slices
from engine.settings import CorpusOptions, ReadOptions
from engine.task import GivenTask, Task, find_task
from engine.text import Premise, Renderer, open_rows
from export.errors import UsageError

MAX_GROUPS = 5000
MAX_SHARES = 2_000_000  # groups × labels
BLOCK_CELLS = 2_000_000  # rows × labels
PERIOD_CHARACTERS = {"year": 4, "month": 7, "day": 10}
TYPICAL = 3


@dataclass(frozen=True)
class Block:
    """Some rows that had a text to score."""

    places: np.ndarray  # [rows]: where each stands in the input
    scores: np.ndarray  # [rows, labels]; where there is none, 1 for a predicted label and 0 for another
    chosen: np.ndarray  # [rows, labels]
    groups: np.ndarray  # [rows]


@dataclass(frozen=True)
class Census:
    rows: np.ndarray  # [groups]
    scores: np.ndarray  # [groups, labels], summed
    predicted: np.ndarray  # [groups, labels]
    typical: np.ndarray  # [some, labels]: the places of each label's highest scores; -1 for none


class Classified:
    def __init__(self, source: Source, given: GivenTask, options: CorpusOptions, input: object) -> None:
        schema, self.source, self._options = source.schema, source, options
        self.column = _prediction_column(schema, options.prediction_column)
        self._prefix, self.record = self.column.removesuffix("prediction"), column_record(schema, self.column)
        self._text_column = options.text_column or self.record.get("text_column")
        self._by = find_column(schema, options.by) if options.by else None
        self._groups: dict[str, int] = {} if self._by else {"": 0}
        self.task = find_task(given, None, None) or self._own_task(input)
        self.fitted_on = [*self.record.get("fitted_on", ()), self.task.tuned_on]

    @property
    def group_names(self) -> list[str]:
        """By their numbers. It is complete after a pass over the blocks."""
        return list(self._groups)

    @property
    def identifying_columns(self) -> list[str]:
        """Dates are left out, since a spreadsheet respells them."""
        return [self._by] if self._by and not self._options.period else []

    @cached_property
    def renderer(self) -> Renderer:
        return Renderer(self.source.schema, self.task.premise, self._text_column)

    def premises(self, rows: pa.Table | pa.RecordBatch) -> list[Premise]:
        return [row if isinstance(row, Premise) else Premise("") for row in self.renderer.render(rows)]

    def batches(self) -> Iterator[tuple[pa.RecordBatch, Block]]:
        start = 0
        for whole in self.source.batches():
            for batch in slices(whole, max(BLOCK_CELLS // len(self.task.names), 1)):
                yield batch, self.block(batch, np.arange(start, start + len(batch)))
                start += len(batch)

    def block(self, batch: pa.RecordBatch, places: np.ndarray) -> Block:
        import pyarrow.compute as pc

        chosen, status = self._chosen(batch), f"{self.column}_status"
        if status in batch.schema.names:
            scored = ~pc.is_in(as_text(batch[status]), pa.array(["empty", "too_long"])).to_numpy(zero_copy_only=False)
        else:
            scored = as_text(batch[self.column]).fill_null("").to_numpy(zero_copy_only=False) != ""
        scores = self._scores(batch)
        scores = np.where(np.isnan(scores), chosen, scores)
        return Block(places[scored], scores[scored], chosen[scored], self.group_numbers(batch)[scored])

    def group_numbers(self, batch: pa.RecordBatch) -> np.ndarray:
        if not self._by:
            return np.zeros(len(batch), int)
        coded = as_text(read_column(batch, self._by)[1]).fill_null("").dictionary_encode()
        numbers = [
            self._groups.setdefault(self._group(name), len(self._groups)) for name in coded.dictionary.to_pylist()
        ]
        if len(self._groups) > (limit := min(MAX_GROUPS, MAX_SHARES // len(self.task.names))):
            raise UsageError(
                f"--by {self._by} has over {limit:,} groups. Name a coarser column, or for dates a --period."
            )
        return np.array(numbers, int)[coded.indices.to_numpy()]

    def census(self) -> Census:
        labels = len(self.task.names)
        totals, best, typical = (
            np.zeros((0, 1 + 2 * labels)),
            np.zeros((TYPICAL, labels)),
            np.full((TYPICAL, labels), -1),
        )
        for _, block in self.batches():
            rows = len(block.places)
            if len(totals) < len(self._groups):
                totals = np.pad(totals, ((0, len(self._groups) - len(totals)), (0, 0)))
            members = sparse.csc_array((np.ones(rows), block.groups, np.arange(rows + 1)), (len(totals), rows))
            totals += members @ np.column_stack([np.ones(rows), block.scores, block.chosen])
            if (better := ((block.scores > best[-1]) & block.chosen).any(1)).any():
                scores = np.vstack([best, (block.scores * block.chosen)[better]])
                places = np.vstack([typical, block.places[better, None].repeat(labels, 1)])
                order = np.argsort(-scores, 0, kind="stable")[:TYPICAL]
                best, typical = np.take_along_axis(scores, order, 0), np.take_along_axis(places, order, 0)
        if not totals[:, 0].sum():
            raise UsageError(f"No row has a prediction in {self.column!r}.")
        return Census(totals[:, 0].astype(int), totals[:, 1 : 1 + labels], totals[:, 1 + labels :], typical)

    def _group(self, value: str) -> str:
        if not (period := self._options.period) or not (value := value.strip()):
            return value.strip()
        if not re.match(r"\d{4}-\d\d-\d\d", value):
            raise UsageError(f"--period takes dates such as 2025-03-01, and {self._by!r} has {value[:40]!r}.")
        return value[: PERIOD_CHARACTERS[period]]

    def _chosen(self, batch: pa.RecordBatch) -> np.ndarray:
        import pyarrow.compute as pc

        column, rows = batch[self.column], np.arange(len(batch))
        if column.type.num_fields:
            column, rows = column.flatten(), pc.list_parent_indices(column).to_numpy()
        coded = as_text(column).fill_null("").dictionary_encode()
        distinct = read_names(pa.table({self.column: coded.dictionary}), self.task, self.column).chosen.toarray()
        found, chosen = distinct[coded.indices.to_numpy()], np.zeros((len(batch), len(self.task.names)), bool)
        if not batch[self.column].type.num_fields:
            return found
        items, labels = found.nonzero()
        chosen[rows[items], labels] = True
        return chosen

    def _scores(self, batch: pa.RecordBatch) -> np.ndarray:
        import pyarrow.compute as pc

        found, scores = self._score_columns(batch), np.full((len(self.task.names), len(batch)), np.nan, np.float32)
        for index, name in enumerate(self.task.names):
            if (column := found.get(name)) is not None:
                if not is_number(column.type):  # from CSV
                    texts = pc.replace_substring(as_text(column), ",", ".")
                    column = pc.if_else(pc.equal(texts, ""), None, texts)
                try:
                    scores[index] = column.cast(pa.float32(), safe=False).to_numpy(zero_copy_only=False)
                except pa.ArrowInvalid as error:
                    raise UsageError(f"A score of {name!r} is not a number: {error}") from error
        return scores.T

    def _score_columns(self, batch: pa.RecordBatch) -> dict[str, pa.Array]:
        name = f"{self._prefix}scores"
        if name in batch.schema.names and pa.types.is_struct(batch[name].type):
            return dict(zip(batch[name].type.names, batch[name].flatten(), strict=True))
        return {key[len(name) + 1 :]: batch[key] for key in batch.schema.names if key.startswith(f"{name}.")}

    def _own_task(self, input: object) -> Task:
        """From the record, or else from the names of the scores."""
        if self.record:
            return Task.from_dict(self.record["task"])
        names = list(self._score_columns(pa.RecordBatch.from_pylist([], self.source.schema)))
        if (beside := find_task(None, None, input)) and names in ([], list(beside.names)):
            return beside
        if not names:
            raise UsageError("The input has no record and no scores to tell its labels. Give --task or --labels.")
        return Task.from_labels(names, multi_label=f"{self._prefix}confidence" not in self.source.schema.names)


@contextmanager
def open_classified(data: Any, given: GivenTask, options: CorpusOptions) -> Iterator[Classified]:
    """The options for reading are those of the coded file, which a person saved. This one is as `classify` wrote it."""
    with open_rows(data, ReadOptions(), None, options.prediction_column or "prediction") as source:
        yield Classified(source, given, options, data)


def _prediction_column(schema: pa.Schema, given: str | None) -> str:
    ours = [name.removesuffix("_status") for name in schema.names if name.endswith("prediction_status")]
    if not given and len(ours) > 1:
        raise UsageError(f"The input has several predictions. Name one with --prediction-column: {', '.join(ours)}.")
    if not (given or ours or named(schema, "prediction")):
        raise UsageError("The input has no predictions. Run engine classify first, and give its output.")
    return outer_column(schema, find_column(schema, given or next(iter(ours), "prediction")))
