"""`engine tune`: better wordings and thresholds from a few known labels."""

import logging
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from engine.analysis.intervals import gain_interval
from engine.analysis.known.labelled import Labelled
from engine.analysis.known.loading import load_labelled
from engine.analysis.known.seen import are_seen, pack_hashes
from engine.analysis.metrics import Counts, aim, overall, plain
from engine.analysis.tuning.evidence import gather, wordings_of
from engine.analysis.tuning.search import search
from engine.io import check_targets, write_json, write_text
from engine.model import ScoreCache, Scorer
from engine.predict import ExactPredictor, Job, predict_all
from engine.runtime import Meter
from engine.settings import Metric, TuneOptions
from engine.task import GivenTask, Task, required_task, rewritten, task_path
from export.errors import UsageError

log = logging.getLogger(__name__)

FOLDS = 5


def tune(labelled: Any, output: str | Path, task: GivenTask = None, **options: Any) -> dict[str, Any]:
    """Writes the tuned task to `output`, and returns the cross-validated gain. `options` are `engine tune`'s."""
    chosen, output = TuneOptions.parse(options), Path(output).expanduser()
    settings = chosen.settings
    start, source = required_task(task, settings.model, labelled), task_path(task, settings.model, labelled)
    rows = load_labelled(labelled, start, chosen.known, settings)
    _check_output(output, chosen, [*rows.paths, source])
    if len(np.unique(rows.documents)) < FOLDS:
        raise UsageError(f"tune needs at least {FOLDS} labelled texts or documents, to cross-validate. Label more.")

    job, metric = Job(start, settings), aim(start, chosen.known.metric)
    manifest = job.manifest
    if are_seen(rows.premises, manifest.trained_on).any():
        log.warning("Some of these rows trained the model, so it does better on them than it will on others.")
    tuner = Tuner(start, rows, job.exact.scorer, metric)
    result = {"rows": len(rows), **_cross_validate(tuner, settings.seed)}
    tuned = tuner.fit(np.ones(len(rows), bool)) if result["gain"] > 0 else start
    model = job.settings.model
    tuned = replace(
        tuned,
        model=str(Path(model).resolve()) if model and Path(model).is_dir() else model,
        revision=None if model and Path(model).is_dir() else manifest.revision,
        tuned_on=pack_hashes(rows.premises, start.tuned_on),
    )
    write_text(output, rewritten(source, tuned))
    result |= {"pairs_scored": tuner.meter.pairs, "task": tuned.to_dict()}
    if chosen.json:
        write_json(chosen.json, result)
    if result["gain"] <= 0:
        log.info("Tuning did not help on rows that it had not seen, so the wordings and thresholds stay as they were.")
    log.info("Wrote %s", output)
    return result


def _check_output(output: Path, settings: TuneOptions, inputs: list[Path | None]) -> None:
    check_targets([output, settings.json], inputs)
    if output.suffix.lower() not in (".yaml", ".yml"):
        raise UsageError(f"The output {output} is a task file, and must end in .yaml.")
    if output.exists() and not settings.overwrite:
        raise UsageError(f"{output} exists. Add --overwrite to replace it, or name another output with -o.")


class Tuner:
    """Fits a task to some of the labelled rows, and predicts others."""

    def __init__(self, task: Task, rows: Labelled, scorer: Scorer, metric: Metric) -> None:
        self.task, self.rows, self.metric, self.meter = task, rows, metric, Meter()
        self._scorer = scorer.remembering(ScoreCache())
        wordings = _own_wordings(task) if scorer.manifest.head else wordings_of(task)
        log.info(f"Scoring {len(rows):,} texts against {sum(map(len, wordings)):,} wordings.")
        self._evidence = gather(task, wordings, rows, self._scorer, self.meter)

    def fit(self, rows: np.ndarray) -> Task:
        task = search(self.task, self._evidence.take(rows), self.metric)
        if task.multi_label and self._scorer.layout == "shared":  # a mixture of wordings has scores of its own
            evidence = gather(task, _own_wordings(task), self.rows, self._scorer, self.meter)
            task = search(task, evidence.take(rows), self.metric)
        return task

    def predict(self, task: Task, rows: np.ndarray) -> np.ndarray:
        """As `classify` would."""
        premises = [self.rows.premises[row] for row in np.flatnonzero(rows)]
        return predict_all(ExactPredictor(task, self._scorer), premises, self.meter).chosen


def _own_wordings(task: Task) -> list[list[str]]:
    return [[hypothesis] for hypothesis in task.hypotheses]


def _cross_validate(tuner: Tuner, seed: int) -> dict[str, Any]:
    """Each row is predicted by a search that never saw it."""
    task, rows, metric = tuner.task, tuner.rows, tuner.metric
    fold, before = rows.parts([1 / FOLDS] * FOLDS, seed), tuner.predict(task, np.ones(len(rows), bool))
    after = before.copy()
    for held in (fold == index for index in np.unique(fold[fold >= 0])):
        after[held] = tuner.predict(tuner.fit(~held & (fold >= 0)), held)
    old, new = (overall(Counts.of(rows.truth, chosen), task.multi_label) for chosen in (before, after))
    return {
        "metric": metric,
        "gain": float(np.nan_to_num(new[metric] - old[metric])),
        "gain_interval": gain_interval(task, metric, rows.truth, before, after, rows.documents, seed),
        "before": {name: plain(value) for name, value in old.items()},
        "cross_validated": {name: plain(value) for name, value in new.items()},
    }
