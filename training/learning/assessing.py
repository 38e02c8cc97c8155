"""Measures a trained model beside its start on rows that it did not see, and calibrates it on them."""

import logging
from contextlib import closing, suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np

from engine.analysis import Counts, Labelled, aim, are_seen, overall, plain, rescaled, tune_trained
from engine.io import SavedJournal
from engine.model import LOGITS, PairKeys, ScoreCache, Scorer, embedder_beside, load_scorer
from engine.predict import ExactPredictor, predict_all
from engine.runtime import Device, Meter
from engine.task import Task
from engine.text import Premises
from export.errors import UsageError
from export.identity import digest
from training.learning.methods import MIN_VALIDATION_ROWS, Trained, learn, sampling_ratios
from training.learning.naming import deciding_options
from training.learning.self_training import self_train
from training.learning.unlabelled import Unlabelled
from training.settings import TrainOptions

log = logging.getLogger(__name__)

FOLDS = 3  # each costs two thirds of the training again
MIN_DOCUMENTS = 5


def assess(trained: Trained, rows: Labelled, options: TrainOptions, corpus: Unlabelled | None, saved: Path) -> Trained:
    """With `quality` in its record, calibrated scores and, given a corpus, a blend and self-training."""
    learning, settings, task = options.learning, options.learning.settings, trained.task
    assert task
    fold = rows.parts([1 / FOLDS] * FOLDS, settings.seed)
    held = trained.held if len(trained.held) else rows.take(np.flatnonzero(fold >= 0))
    held = held.without(are_seen(held.premises, trained.student.start.manifest.trained_on), "seen")
    if reason := _obstacle(held, options):
        log.warning("The model's quality is not measured and its scores are not calibrated, because %s.", reason)
        return replace(trained, record=trained.record | {"quality": {"reason": reason}})
    scorer, metric = trained.student.scorer().remembering(ScoreCache()).for_task(task), aim(task, learning.known.metric)
    parts = (
        [(held, _logits(scorer, task, held))] if len(trained.held) else _folds(rows, fold, task, options, corpus, saved)
    )
    # Those of a sample that is not random are moved to its shares, as they are in training.
    offsets, hypotheses = np.log(sampling_ratios(task, rows, learning.shares)), _keys(task, scorer)
    for part, logits in parts:
        for field in ("entailment", "margin"):
            logits[field] += offsets
        assert scorer.cache
        keys = PairKeys(scorer.identity(hypotheses), part.premises, hypotheses)
        scorer.cache.write(keys, np.ones((len(part), len(hypotheses)), bool), logits[:, : len(hypotheses)])
    blending = None
    if corpus and options.method == "nli":
        blending = corpus.premises, embedder_beside(settings)
    tuned, blended, report = tune_trained(task, rows.truth.sum(0) > 0, held, scorer, metric, settings.seed, blending)
    quality = {
        "measured_by": "validation" if len(trained.held) else "cross-validation",
        "rows": len(held),
        "metric": metric,
        "trained": report["cross_validated"][metric],
        "interval": report["interval"],
        "labels_without_rows": int((~held.truth.any(0)).sum()),
        "start": _start(rows.task, held, options, trained.student.device),
        "blend": bool(tuned.blend),
    }
    if blending:
        log.info("A blend %s.", "helps, and is kept" if tuned.blend else "does not help, and is left out")
        trained = self_train(replace(trained, task=tuned), rows, scorer, blended, blending, options, saved)
    _say(quality)
    if "guessed_rows" in trained.record:
        log.info("That is from before self-training, which these rows cannot measure: they shaped its guesses.")
    return replace(trained, task=_absorbed(tuned, trained), record=trained.record | {"quality": quality})


def _say(quality: dict[str, Any]) -> None:
    found = "On {rows:,} held-out rows, {metric} is {trained:.3f} (95%: {interval[0]:.3f} to {interval[1]:.3f})"
    start = "" if quality["start"] is None else ", against {start:.3f} for the starting model"
    log.info(f"{found}{start}.".format(**quality))
    if lacking := quality["labels_without_rows"]:
        log.warning("Those rows lack %d of the labels, so over all labels the figure is probably lower.", lacking)


def _obstacle(held: Labelled, options: TrainOptions) -> str | None:
    if not options.learning.validation:
        return "--validation is 0"
    if len(held) < MIN_VALIDATION_ROWS or len(np.unique(held.documents)) < MIN_DOCUMENTS:
        return (
            f"that takes {MIN_VALIDATION_ROWS} rows that no training has seen, from {MIN_DOCUMENTS} or more documents"
        )
    return None


def _folds(
    rows: Labelled, fold: np.ndarray, task: Task, options: TrainOptions, corpus: Unlabelled | None, saved: Path
) -> list[tuple[Labelled, np.ndarray]]:
    """Each third of the rows, with its logits from a model that was trained on the others."""
    options, found = replace(options, learning=replace(options.learning, validation=0)), []
    work = deciding_options(options), task.to_dict(), rows.premises, rows.truth.tolist(), corpus and asdict(corpus)
    with closing(SavedJournal(saved)) as journal:
        for index in np.unique(fold[fold >= 0]).tolist():
            fitted, held = (rows.take(np.flatnonzero((fold >= 0) & own)) for own in (fold != index, fold == index))

            def logits() -> bytes:
                log.info("Too few rows to set any aside, so training again without part %d of %d.", index + 1, FOLDS)  # noqa: B023
                scorer = learn(fitted, task, options, corpus, saved).student.scorer().for_task(task)  # noqa: B023
                return _logits(scorer, task, held).tobytes()  # noqa: B023

            stored = journal.remember(digest(work, held.premises), logits)
            found.append((held, np.frombuffer(stored, LOGITS).reshape(held.truth.shape).copy()))
    return found


def _logits(scorer: Scorer, task: Task, rows: Labelled) -> np.ndarray:
    return replace(scorer, cache=None).score(
        Premises(rows.premises), task.hypotheses, np.ones_like(rows.truth), Meter()
    )


def _keys(task: Task, scorer: Scorer) -> tuple[str, ...]:
    """Under which the scorer looks for the labels' logits."""
    return tuple(task.names) if scorer.manifest.head else tuple(filter(None, task.hypotheses))


def _start(task: Task, rows: Labelled, options: TrainOptions, device: Device) -> float | None:
    """None for an encoder that cannot classify before it is trained."""
    with suppress(UsageError):
        settings = replace(options.learning.settings, layout=None, runtime="torch" if device.is_gpu else "onnx")
        chosen = predict_all(ExactPredictor(task.unblended(), load_scorer(settings)), rows.premises, Meter()).chosen
        return plain(overall(Counts.of(rows.truth, chosen), task.multi_label)[aim(task, options.learning.known.metric)])
    return None


def _absorbed(task: Task, trained: Trained) -> Task:
    """A temperature goes into the last layer, so that transformers gives the same scores. A blend keeps its own."""
    if task.blend or not task.temperature:
        return task
    trained.student.divide_logits(task.temperature)
    # A multi-label task's thresholds already apply to the calibrated scores.
    return replace(task if task.multi_label else rescaled(task, task.temperature), temperature=None)
