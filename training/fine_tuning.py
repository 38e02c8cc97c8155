"""`engine train`."""

import logging
import time
from pathlib import Path
from typing import Any

from engine.evaluation import seen
from engine.evaluation.labelled import inferred_task, labelled_rows, read_table
from engine.models import with_model
from engine.outputs import writing_folder
from engine.settings import TaskOptions
from engine.task_file import GivenTask, find_task, task_flags, task_path
from export.errors import UsageError
from training.methods import learn
from training.pairs import learn_pairs, read_pairs
from training.saving import write_papers
from training.settings import TrainOptions
from training.unlabelled import read_unlabelled

log = logging.getLogger(__name__)


def train(labelled: Any, output: str | Path, task: GivenTask = None, **options: Any) -> dict[str, Any]:
    """Writes the model folder `output`, and returns the run's record. `options` are those of `engine train`."""
    started, settings, output = time.monotonic(), TrainOptions(**options), Path(output).expanduser().absolute()
    if settings.pairs and task not in (None, TaskOptions()):
        raise UsageError("--pairs trains a model for any task. Leave out --task and --labels.")
    found = None if settings.pairs else find_task(task, settings.model, labelled)
    settings = with_model(settings, found)
    sources = [settings.model, task_path(task, settings.model, labelled)]
    with writing_folder(output, sources, settings.overwrite) as (target, saved):
        if settings.pairs:
            rows, classes, hypotheses = read_pairs(labelled, settings)
            trained = learn_pairs(rows, classes, hypotheses, settings, saved)
        else:
            table, _ = read_table(labelled, settings, found, settings.text_column)
            found = found or inferred_task(table, [settings.label_column], task_flags(task))
            rows = labelled_rows(table, found, settings).sample(settings.samples, settings.seed)
            trained = learn(rows, found, settings, read_unlabelled(found, settings, saved), saved)
        hashes = seen.pack(rows.premises, trained.student.start.trained_on, found.tuned_on if found else None)
        folder = trained.student.save(target, output.name, hashes)
        record = trained.record | {"seconds": round(time.monotonic() - started, 1)}
        write_papers(target, trained.task, record)
        folder.seal()
    log.info("Wrote %s, as of epoch %d. Use it with --model %s", output, record["chosen_epoch"], output)
    return record
