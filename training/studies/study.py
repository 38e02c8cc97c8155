"""Runs a study's grid, keeping each finished run."""

import json
import logging
import shutil
from contextlib import closing
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from engine.evaluation.labelled import Labelled, inferred_task, labelled_rows, read_table
from engine.evaluation.metrics import Counts, by_label, overall, plain
from engine.evaluation.seen import text_hash
from engine.journal import FILE, SavedJournal, digest
from engine.models import with_model
from engine.outputs import claim, replacing, write_text
from engine.task import Task
from engine.task_file import GivenTask, find_task, task_flags
from export.errors import UsageError
from export.store import entry_path
from training.settings import StudyOptions
from training.studies.grid import Cell, cells, learns_from_a_corpus
from training.studies.report import study_report
from training.studies.runs import Result, Setup
from training.studies.search import search
from training.unlabelled import corpus_digest

log = logging.getLogger(__name__)

RUNS, REPORT = "runs.parquet", "report.html"
TEST_SHARE = 0.3
# They choose the runs, or where they run, and change no run's result.
GRID_OPTIONS = ("methods", "model", "models", "sizes", "seeds", "seed", "test", "overwrite", "threads", "device")


def study(labelled: Any, output: str | Path, task: GivenTask = None, **options: Any) -> pa.Table:
    """Writes the runs and a report into the folder `output`, and returns the runs. `options` are `engine study`'s."""
    settings, output = StudyOptions(**options), Path(output).expanduser().absolute()
    found = find_task(task, settings.model, labelled)
    table, _ = read_table(labelled, settings, found, settings.text_column)
    found = found or inferred_task(table, [settings.label_column], task_flags(task))
    settings = with_model(settings, found)
    rows, test = _split(labelled_rows(table, found, settings).sample(settings.samples, settings.seed), found, settings)
    grid, setup, results = cells(settings, len(rows)), Setup(found, settings, output), {}
    common = {name: str(value) for name, value in asdict(settings).items() if name not in GRID_OPTIONS}
    corpus = corpus_digest(found, settings)

    def identity(cell: Cell, fitted: Labelled, others: Labelled) -> bytes:
        model = entry_path(cell.model or settings.model or "", None, "").name
        data = [fitted.premises, fitted.truth.tolist(), fitted.documents.tolist(), others.premises]
        return digest(common, found.to_dict(), asdict(cell), model, data, learns_from_a_corpus(cell.method) and corpus)

    with claim(output), closing(_open(output, settings)) as journal:

        def run(cell: Cell, fitted: Labelled, others: Labelled, choices: dict[str, Any]) -> Result:
            key = identity(cell, fitted, others) + digest(choices)
            return Result.from_bytes(journal.remember(key, lambda: setup.run(cell, fitted, others, choices).to_bytes()))

        for number, cell in enumerate(grid, 1):
            what = " from ".join(filter(None, [cell.method, cell.model]))
            log.info(f"Run {number} of {len(grid)}: {what}, {cell.size:,} rows, seed {cell.seed}")
            sample = rows.sample(cell.size, cell.seed) if cell.size else rows.take(np.arange(0))
            results[cell] = run(cell, sample, test, search(setup, cell, sample, run))
        runs = pa.Table.from_pylist([_row(cell, result, found, test) for cell, result in results.items()])
        write_text(output / REPORT, study_report(found, test, runs, results))
        with replacing(output / RUNS) as sink:
            pq.write_table(runs, sink)
        shutil.rmtree(setup.progress, ignore_errors=True)
    log.info("Wrote %s and %s", output / RUNS, output / REPORT)
    return runs


def _split(rows: Labelled, task: Task, settings: StudyOptions) -> tuple[Labelled, Labelled]:
    """The rows to train on, and the test rows, none of whose texts is among the former."""
    if settings.test:
        table, _ = read_table(settings.test, settings, task, settings.text_column)
        test = labelled_rows(table, task, replace(settings, document_column=None))
    else:
        rows, test = rows.split(TEST_SHARE, settings.seed)
    known = set(map(text_hash, rows.premises))
    repeated = np.array([text_hash(premise) in known for premise in test.premises], bool)
    if repeated.all() or not len(rows):
        raise UsageError(
            "The study needs rows to train on and other rows to test on. Label more, or name others with --test."
        )
    if repeated.any():
        log.warning(f"Leaving out {repeated.sum():,} test rows whose text is also among the rows to train on.")
    return rows, test.without(repeated, "seen")


def _open(output: Path, settings: StudyOptions) -> SavedJournal:
    if output.exists() and not (output.is_dir() and ((output / FILE).exists() or not any(output.iterdir()))):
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
        "test_rows": len(test),
        "training_seconds": result.training_seconds,
        "texts_per_second": result.texts_per_second,
        "choices": json.dumps(result.choices),
    }
