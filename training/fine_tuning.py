"""`engine train`."""

import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

from engine.analysis import load_labelled, pack_hashes
from engine.io import writing_folder
from engine.model import embedder_for, with_model
from engine.settings import TaskOptions
from engine.task import GivenTask, Task, find_task, task_path
from export.errors import UsageError
from export.folder import EMBEDDER, ModelFolder
from training.learning import assess, learn, learn_pairs, read_pairs, read_unlabelled
from training.model import save_student, write_model_card
from training.settings import TrainKeywords, TrainOptions

log = logging.getLogger(__name__)


def train(
    labelled: Any, output: str | Path, task: GivenTask = None, **options: Unpack[TrainKeywords]
) -> dict[str, Any]:
    """Writes the model folder `output`, and returns the run's record. `options` are those of `engine train`."""
    started, chosen, output = time.monotonic(), TrainOptions.parse(options), Path(output).expanduser().absolute()
    if chosen.pairs and task not in (None, TaskOptions()):
        raise UsageError("--pairs trains a model for any task. Leave out --task and --labels.")
    found = None if chosen.pairs else find_task(task, chosen.learning.settings.model, labelled)
    settings = with_model(chosen.learning.settings, found)
    chosen = replace(chosen, learning=(learning := replace(chosen.learning, settings=settings)))
    sources = [settings.model, task_path(task, settings.model, labelled)]
    with writing_folder(output, sources, chosen.overwrite) as (target, saved):
        if chosen.pairs:
            rows, classes, hypotheses = read_pairs(labelled, chosen)
            trained = learn_pairs(rows, classes, hypotheses, chosen, saved)
        else:
            rows = load_labelled(labelled, found, learning.known, settings, task)
            corpus = read_unlabelled(rows.task, learning, saved)
            trained = assess(learn(rows, rows.task, chosen, corpus, saved), rows, chosen, corpus, saved)
        hashes = pack_hashes(rows.premises, trained.student.start.manifest.trained_on, rows.task.tuned_on)
        folder = save_student(trained.student, target, output.name, hashes)
        record = trained.record | {"seconds": round(time.monotonic() - started, 1)}
        write_model_card(target, trained.task and _with_own_blend(trained.task, folder), record)
        folder.seal()
    log.info("Wrote %s, as of epoch %d. Use it with --model %s", output, record["chosen_epoch"], output)
    return record


def _with_own_blend(task: Task, folder: ModelFolder) -> Task:
    """A blend names the checkpoint, which is only now on disk. Its embedding model joins the folder."""
    if not task.blend:
        return task
    fit = task.blend.fit | {"model": folder.manifest.source, "model_origin": folder.manifest.origin}
    embedder_for(folder, fit["embedder"], fit["embedder_revision"]).copy_to(folder.path / EMBEDDER).seal()
    return replace(task, blend=replace(task.blend, fit=fit))
