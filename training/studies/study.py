"""Runs a study's grid, keeping each finished run."""

import json
import logging
import shutil
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from engine.analysis import (
    Counts,
    Labelled,
    by_label,
    load_labelled,
    measure,
    overall,
    plain,
    related_rows,
    without_straddlers,
)
from engine.io import JOURNAL, SavedJournal, claim, write_text, writing
from engine.model import describe_model, with_model
from engine.task import GivenTask, Task, find_task
from export.checkpoint import Checkpoint
from export.errors import UsageError
from export.identity import digest
from export.store import entry_path
from training.learning import corpus_digest, deciding_options, former_options, splits_as_before
from training.settings import StudyKeywords, StudyOptions
from training.studies.grid import Cell, cells, learns_from_a_corpus
from training.studies.report import study_report
from training.studies.search import search
from training.studies.setup import Result, Setup

log = logging.getLogger(__name__)

RUNS, REPORT = "runs.parquet", "report.html"
TEST_SHARE = 0.3
# They choose the runs, and change no run's result.
GRID_OPTIONS = ("methods", "model", "models", "sizes", "seeds", "seed", "test")


def study(labelled: Any, output: str | Path, task: GivenTask = None, **options: Unpack[StudyKeywords]) -> pa.Table:
    """Writes the runs and a report into the folder `output`, and returns the runs. `options` are `engine study`'s."""
    chosen, output = StudyOptions.parse(options), Path(output).expanduser().absolute()
    learning = chosen.learning
    known = find_task(task, learning.settings.model, labelled)
    rows = load_labelled(labelled, known, learning.known, learning.settings, task)
    found, settings = rows.task, with_model(learning.settings, rows.task)
    chosen = replace(chosen, learning=replace(learning, settings=settings))
    rows, test = _split(rows, chosen)
    grid, setup, results = cells(chosen, len(rows)), Setup(found, chosen, output), {}
    starts = {cell.model: describe_model(setup.start(cell)) for cell in grid if cell.model}
    test = test.unseen(found.tuned_on, *(start.manifest.trained_on for start in starts.values()))
    models = {name: start.manifest.fingerprint or Checkpoint(start.path, "").identity for name, start in starts.items()}
    corpus = corpus_digest(found, learning)

    def identities(cell: Cell, fitted: Labelled, others: Labelled) -> list[bytes]:
        """The run's identity, and the one that format 1 gave it."""
        data = [fitted.premises, fitted.truth.tolist(), fitted.documents.tolist(), others.premises]
        model = cell.model or settings.model or ""
        return [
            digest(common, found.to_dict(), asdict(cell), start, data, learns_from_a_corpus(cell.method) and corpus)
            for common, start in (
                (deciding_options(chosen, *GRID_OPTIONS), models[cell.model] if cell.model else model),
                (former_options(chosen, *GRID_OPTIONS), entry_path(model, None, "").name),
            )
        ]

    with claim(output), closing(_open(output, chosen)) as journal:

        def run(cell: Cell, fitted: Labelled, others: Labelled, choices: dict[str, Any]) -> Result:
            key, former = (identity + digest(choices) for identity in identities(cell, fitted, others))
            if journal.has_format_1 and (not len(fitted) or splits_as_before(fitted)):
                journal.migrate(former, key)
            return Result.from_bytes(journal.remember(key, lambda: setup.run(cell, fitted, others, choices).to_bytes()))

        for number, cell in enumerate(grid, 1):
            what = " from ".join(filter(None, [cell.method, cell.model]))
            log.info(f"Run {number} of {len(grid)}: {what}, {cell.size:,} rows, seed {cell.seed}")
            sample = rows.sample(cell.size, cell.seed) if cell.size else rows.take(np.arange(0))
            results[cell] = run(cell, sample, test, search(setup, cell, sample, run))
        runs = pa.Table.from_pylist([_row(cell, result, found, test) for cell, result in results.items()])
        write_text(output / REPORT, study_report(found, test, runs, results))
        with writing(output / RUNS) as sink:
            pq.write_table(runs, sink)
        shutil.rmtree(setup.progress, ignore_errors=True)
    log.info("Wrote %s and %s", output / RUNS, output / REPORT)
    return runs


def _split(rows: Labelled, options: StudyOptions) -> tuple[Labelled, Labelled]:
    """The rows to train on, and the test rows, none of whose texts is among the former."""
    settings = options.learning.settings
    if options.test:
        whole = replace(options.learning.known, document_column=None, samples=None)
        test = load_labelled(options.test, rows.task, whole, settings)
    else:
        rows, test = rows.split(TEST_SHARE, settings.seed)
    part = np.repeat([0, 1], [len(rows), len(test)])
    repeated = without_straddlers(part, related_rows([*rows.premises, *test.premises]))[len(rows) :] < 0
    if repeated.all() or not len(rows):
        raise UsageError(
            "The study needs rows to train on and other rows to test on. Label more, or name others with --test."
        )
    if repeated.any():
        log.warning(
            f"Leaving out {repeated.sum():,} test rows that share a text, or their context, with a row to train on."
        )
    return rows, test.without(repeated, "seen")


def _open(output: Path, settings: StudyOptions) -> SavedJournal:
    if output.exists() and not (output.is_dir() and ((output / JOURNAL).exists() or not any(output.iterdir()))):
        raise UsageError(f"{output} exists and is not a study's folder. Name a new or empty folder.")
    if (output / RUNS).exists() and not settings.overwrite:
        raise UsageError(f"{output} holds a finished study. Add --overwrite: the runs that it shares are not repeated.")
    return SavedJournal(output)


def _row(cell: Cell, result: Result, task: Task, test: Labelled) -> dict[str, Any]:
    counts = Counts.of(test.truth, result.chosen)
    labels = by_label(counts)
    return {
        **asdict(cell),
        **{name: plain(value) for name, value in overall(counts, task.multi_label).items()},
        **{
            f"{name}_by_label": dict(zip(task.names, labels[name].tolist(), strict=True))
            for name in ("f1", "binary_macro_f1")
        },
        "macro_f1_interval": measure(task, test.truth, result.chosen, test.documents, 0)["intervals"]["macro_f1"],
        "test_rows": len(test),
        "training_seconds": result.training_seconds,
        "texts_per_second": result.texts_per_second,
        "choices": json.dumps(result.choices),
    }
