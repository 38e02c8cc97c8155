"""The labelled sets of the blend's benchmark. docs/benchmarks.md says where they are published."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from engine import Task
from engine.analysis.known.labelled import Labelled, render
from engine.analysis.known.loading import load_labelled
from engine.analysis.tuning.corpus_sample import CORPUS_ROWS
from engine.settings.groups import LabelOptions, Settings
from engine.text.premises import Premise

# Each set's early rows, from which the labelled rows are drawn and on which the defaults were chosen.
EARLY_ROWS = {
    "speeches": 600,
    "protectionism_test": 700,
    "banking": 300,
    "intents": 300,
    **dict.fromkeys(["programming", "snippets", "questions", "tweets_emotion", "tweets_sentiment", "reddit"], 700),
}
LAST_ROWS = 1000  # they fit nothing and choose nothing
IN_DOCUMENT_ORDER = ("speeches", "protectionism_test")


@dataclass(frozen=True)
class Split:
    task: Task
    early: Labelled
    corpus: list[Premise]  # without the last rows; it starts with the early ones
    last: Labelled

    def labelled(self, rows: int, seed: int) -> Labelled:
        return self.early.sample(min(rows, len(self.early)), seed)


def read_set(folder: Path, name: str) -> pa.Table:
    table = pq.read_table(folder / "data" / f"{name}.parquet")
    return table.take(np.random.default_rng(0).permutation(len(table))) if name in IN_DOCUMENT_ORDER else table


def read_task(folder: Path, name: str) -> Task:
    return Task.load(folder / "tasks" / f"{name.removesuffix('_test').removesuffix('_train')}.yaml")


def labelled(table: pa.Table, task: Task) -> Labelled:
    return load_labelled(table, task, LabelOptions(), Settings())


def split(task: Task, table: pa.Table, early: int, last: pa.Table) -> Split:
    corpus = [premise for premise in render(table[:CORPUS_ROWS], task, None) if isinstance(premise, Premise)]
    return Split(task, labelled(table[:early], task), corpus, labelled(last, task))


def split_set(folder: Path, name: str, reported: int) -> Split:
    table = read_set(folder, name)
    return split(read_task(folder, name), table[:-LAST_ROWS], EARLY_ROWS[name], table[-reported:])
