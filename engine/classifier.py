"""The Python API."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pyarrow as pa

from engine import jobs
from engine.chunks import cut
from engine.journal import Journal
from engine.labeller import Labeller
from engine.premises import expected_column
from engine.reading.inputs import open_input
from engine.reading.source import Source
from engine.runs import Run
from engine.settings import FileOptions, ReadOptions, Settings
from engine.streaming import label
from engine.tally import Tally
from engine.task import Task
from engine.task_file import find_task
from export.errors import UsageError


class Classifier:
    """A task and a loaded model.

    `task` is a Task, a task file's path, or None for the task saved in the model's folder.
    `settings` are the options of `engine classify` as keywords, such as model=, device= and long_text=.
    """

    def __init__(self, task: Task | str | Path | None = None, **settings: Any) -> None:
        checked = Settings(**settings)
        found = find_task(task, checked.model, None)
        if found is None:
            raise UsageError("There is no task. Pass one, such as Task.from_labels(['health', 'defense']).")
        self.task = found
        self._labeller = Labeller(found, checked)
        self._labeller.scorer  # noqa: B018  (load now, so that a wrong model fails here)

    def classify(self, rows: Any) -> pa.Table:
        """`rows` are strings, or a table from Arrow, pandas, Polars or the like. Returns them with their results."""
        return classify_table(self._labeller, as_table(rows, self._labeller.settings.text_column or "text"))

    def stream(self, reader: Any) -> pa.RecordBatchReader:
        """Like `classify`, a batch at a time and in bounded memory. `reader` is any Arrow stream."""
        labeller, reader = self._labeller, pa.RecordBatchReader.from_stream(reader)
        if labeller.settings.agreement:
            raise UsageError(
                "agreement reads its input more than once, and a stream cannot be. Use classify or classify_file."
            )
        chunks = cut(reader, labeller.renderer(reader.schema), labeller.pace())
        schema = labeller.output_schema(reader.schema, labeller.record)
        return pa.RecordBatchReader.from_batches(schema, label(chunks, labeller.results, schema, Tally(self.task)))

    def classify_file(self, input: str | Path, output: str | Path | None = None, **options: Any) -> dict[str, Any]:
        """Does what `engine classify` does, and returns the run's summary. `options` such as overwrite=True."""
        return jobs.classify_file(self._labeller, input, output, FileOptions(**options))


def classify_table(labeller: Labeller, table: pa.Table) -> pa.Table:
    run = Run(labeller, Source.of(table), Journal())
    with run.labelled(run.chunks()) as batches:
        return pa.Table.from_batches(batches, run.schema)


@contextmanager
def opened(data: Any, task: Task | None, options: ReadOptions, text_column: str | None) -> Iterator[Source]:
    """`data` is an input's path, or rows that `as_table` takes."""
    if isinstance(data, str | Path):
        with open_input(data, options, expected_column(task.premise if task else None, text_column)) as source:
            yield source
    else:
        yield Source.of(as_table(data, text_column or "text"))


def as_table(rows: Any, text_column: str) -> pa.Table:
    try:
        if isinstance(rows, dict) or hasattr(rows, "columns") or hasattr(rows, "schema"):
            return pa.table(rows)
        if hasattr(rows, "__arrow_c_stream__") and not hasattr(rows, "iloc"):
            return pa.table({text_column: pa.chunked_array(rows)})
        rows = [rows] if isinstance(rows, str) else rows if hasattr(rows, "__array__") else list(rows)
        texts = pa.array(rows, from_pandas=True) if len(rows) else pa.array([], pa.string())
        return pa.Table.from_struct_array(texts) if pa.types.is_struct(texts.type) else pa.table({text_column: texts})
    except (pa.ArrowException, TypeError, UnicodeError) as error:
        raise UsageError(f"Expected strings or a table that Arrow can read: {error}") from error
