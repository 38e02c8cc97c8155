"""The Python API."""

from pathlib import Path
from typing import Any

import pyarrow as pa

from engine.io import Journal, Source, as_table
from engine.predict import Job
from engine.run import Run, classify_file
from engine.settings import FileOptions, Settings
from engine.task import Task, find_task
from export.errors import UsageError


class Classifier:
    """A task and a loaded model.

    `task` is a Task, a task file's path, or None for the task saved in the model's folder.
    `settings` are the options of `engine classify` as keywords, such as model=, device= and long_text=.
    """

    def __init__(self, task: Task | str | Path | None = None, **settings: Any) -> None:
        checked = Settings.parse(settings)
        found = find_task(task, checked.model, None)
        if found is None:
            raise UsageError("There is no task. Pass one, such as Task.from_labels(['health', 'defense']).")
        self.task, self._job = found, Job(found, checked)
        self._job.exact  # noqa: B018  (load now, so that a wrong model fails here)

    def classify(self, rows: Any) -> pa.Table:
        """`rows` are strings, or a table from Arrow, pandas, Polars or the like. Returns them with their results."""
        return Run([self._job], Source.of(as_table(rows, self._job.settings.text_column or "text")), Journal()).table()

    def stream(self, reader: Any) -> pa.RecordBatchReader:
        """Like `classify`, a batch at a time and in bounded memory. `reader` is any Arrow stream."""
        reader = pa.RecordBatchReader.from_stream(reader)
        if self._job.settings.agreement:
            raise UsageError(
                "agreement reads its input more than once, and a stream cannot be. Use classify or classify_file."
            )
        run = Run([self._job], Source(reader.schema, 0, lambda: reader), Journal())  # its rows cannot be counted
        return pa.RecordBatchReader.from_batches(run.schema, run.batches())

    def classify_file(self, input: str | Path, output: str | Path | None = None, **options: Any) -> dict[str, Any]:
        """Does what `engine classify` does, and returns the run's summary. `options` such as overwrite=True."""
        return classify_file([self._job], input, output, FileOptions.parse(options))
