"""The Python API."""

import logging
from pathlib import Path
from typing import Any, Self, Unpack

import pyarrow as pa

from engine.io import Journal, Source, as_table
from engine.predict import Job
from engine.run import Run, classify_file
from engine.settings import FileKeywords, FileOptions, Settings, SettingsKeywords
from engine.task import GivenTask, Task, find_task, no_task
from export.errors import UsageError

log = logging.getLogger(__name__)


class Classifier:
    """A task and a loaded model. It can be pickled, and is a context manager that frees the model.

    `task` is a list of label names, a mapping from name to hypothesis, a Task, a task file's path, or None for the
    task saved in the model's folder. `settings` are the options of `engine classify`, such as model= and device=.
    """

    def __init__(self, task: GivenTask = None, **settings: Unpack[SettingsKeywords]) -> None:
        checked = Settings.parse(settings)
        found = find_task(task, checked.model, None)
        if found is None:
            raise no_task(checked.model, "Pass one, such as ['health', 'defense'].")
        self.task = found
        self._open: Job | None = Job(found, checked)
        self._job.exact  # noqa: B018  (load now, so that a wrong model fails here)

    def classify(self, rows: Any) -> pa.Table:
        """`rows` are strings, or a table from Arrow, pandas, Polars or the like. Returns them with their results."""
        return Run([self._job], Source.of(as_table(rows, self._job.settings.text_column or "text")), Journal()).table()

    __call__ = classify

    def stream(self, reader: Any) -> pa.RecordBatchReader:
        """Like `classify`, a batch at a time and in bounded memory. `reader` is any Arrow stream."""
        reader = pa.RecordBatchReader.from_stream(reader)
        if self._job.settings.agreement:
            raise UsageError(
                "agreement reads its input more than once, and a stream cannot be. Use classify or classify_file."
            )
        run = Run([self._job], Source(reader.schema, 0, lambda: reader), Journal())  # its rows cannot be counted
        return pa.RecordBatchReader.from_batches(run.schema, run.batches())

    def classify_file(
        self, input: str | Path, output: str | Path | None = None, **options: Unpack[FileKeywords]
    ) -> dict[str, Any]:
        """Does what `engine classify` does, and returns the run's summary. `options` such as overwrite=True."""
        return classify_file([self._job], input, output, FileOptions.parse(options))

    def close(self) -> None:
        self._open = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        """The identity also tells `datasets` that results cached for another model do not hold."""
        return _reopened, (type(self), self.task, self._job.portable_settings(), self._job.exact.identity)

    @property
    def _job(self) -> Job:
        if self._open is None:
            raise UsageError("This Classifier is closed. Make a new one.")
        return self._open


def _reopened(kind: type[Classifier], task: Task, settings: Settings, identity: bytes) -> Classifier:
    classifier = kind(task, **settings.keywords())
    if classifier._job.exact.identity != identity:
        log.warning("The model or its precision has changed since this Classifier was pickled, and so will its scores.")
    return classifier
