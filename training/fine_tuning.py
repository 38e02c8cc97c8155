"""`engine train`."""

import logging
import time
from pathlib import Path
from typing import Any

from engine.evaluation import seen
from engine.evaluation.labelled import given_task, inferred_task, read_labelled, read_table, render, task_options
from engine.models import with_model
from engine.outputs import writing_folder
from engine.settings import TaskOptions
from engine.task import Task
from export.errors import UsageError
from training.methods import learn
from training.pairs import learn_pairs, read_pairs
from training.saving import write_folder, write_record
from training.settings import TrainOptions
from training.unlabelled import read_unlabelled

log = logging.getLogger(__name__)


def train(
    labelled: Any, output: str | Path, task: Task | TaskOptions | str | Path | None = None, **options: Any
) -> dict[str, Any]:
    """Writes the model folder `output`, and returns the run's record. `options` are those of `engine train`."""
    started, settings, output = time.monotonic(), TrainOptions(**options), Path(output).expanduser().absolute()
    if settings.pairs and task not in (None, TaskOptions()):
        raise UsageError("--pairs trains a model for any task. Leave out --task and --labels.")
    found = None if settings.pairs else given_task(task, settings.model, labelled)
    settings = with_model(settings, found)
    with writing_folder(output, settings.model, settings.overwrite) as (target, saved):
        if settings.pairs:
            rows, classes, hypotheses = read_pairs(labelled, settings)
            trained = learn_pairs(rows, classes, hypotheses, settings, saved)
        else:
            table, _ = read_table(labelled, settings, found, settings.text_column)
            found = found or inferred_task(table, [settings.label_column], task_options(task))
            rows = read_labelled(table, found, settings, render(table, found, settings.text_column))
            rows = rows.sample(settings.samples, settings.seed)
            trained = learn(rows, found, settings, read_unlabelled(found, settings, saved), saved)
        hashes = seen.pack(rows.premises, trained.student.start.trained_on, found and found.tuned_on)
        folder = write_folder(trained.student, trained.task, hashes, target, output.name)
        record = trained.record | {"seconds": round(time.monotonic() - started, 1)}
        write_record(target, record, trained.task is not None)
        folder.seal()
    log.info("Wrote %s, as of epoch %d. Use it with --model %s", output, record["chosen_epoch"], output)
    return record
