"""Trains an NLI model again, on its few labelled rows and on the labels that it and a blend guess for a corpus.

A model's own guesses teach it little. The blend makes other mistakes, so it guesses too, even where it is not kept.
"""

import logging
from dataclasses import replace
from pathlib import Path

import numpy as np

from engine.analysis import Labelled, Scored, blended_logits, score_all
from engine.model import Embedder, Scorer
from engine.predict import embed_texts, scores_of
from engine.runtime import Meter
from engine.task import Task
from engine.text import Premise, Premises
from training.learning.guessing import surest
from training.learning.loop import Schedule, fit
from training.learning.methods import Trained
from training.learning.naming import progress_file
from training.learning.objectives import Entailing, Examples
from training.model import new_student
from training.settings import TrainOptions

log = logging.getLogger(__name__)

GUESSED_TEXTS, CALIBRATING_TEXTS = 1000, 200
MIN_TEXTS_A_LABEL = 20  # of the guessed ones
SURE_SHARE = 0.7
TEMPERATURES = np.geomspace(0.25, 8, 100)


def self_train(
    trained: Trained,
    rows: Labelled,
    scorer: Scorer,
    blended: Task,
    corpus: tuple[list[Premise], Embedder],
    options: TrainOptions,
    saved: Path,
) -> Trained:
    """A new student for the calibrated task of `trained`; or `trained` itself, where self-training does not apply."""
    learning, settings, task = options.learning, options.learning.settings, trained.task
    assert task
    known = {premise.text for premise in rows.premises}
    texts = list({premise.text: premise for premise in corpus[0] if premise.text not in known}.values())
    spare, texts = texts[-CALIBRATING_TEXTS:], texts[:-CALIBRATING_TEXTS][:GUESSED_TEXTS]
    # No rows are left to show harm, so this keeps to the kind of run on which it was measured.
    is_plain = not (len(trained.held) or task.judges_alone or task.rule_hypotheses or learning.shares)
    if not is_plain or len(texts) < max(MIN_TEXTS_A_LABEL * len(task.labels), len(rows)):
        return trained

    def read(premises: list[Premise], scorer: Scorer) -> Scored:
        return Scored(score_all(task, premises, scorer, Meter()), embed_texts(corpus[1], premises, Meter()))

    log.info(f"Guessing the labels of {len(texts):,} texts of the corpus.")
    first = read(texts, scorer)
    guesses = scores_of(blended, blended_logits(blended, first))
    sure = surest(guesses, SURE_SHARE)

    student = new_student(settings)
    student.lay_out(settings.layout, task.hypotheses)
    # In one pass, the labelled rows come up as often as they did before.
    schedule = Schedule.of("nli", learning.schedule, student, len(rows), settings.seed)
    premises = [*rows.premises * schedule.epochs, *(texts[row] for row in sure)]
    guessed = np.eye(len(task.labels), dtype=bool)[guesses[sure].argmax(1)]
    targets = np.vstack([*[rows.truth] * schedule.epochs, guessed])
    objective = Entailing(student, Examples(Premises(premises), targets, False), task.hypotheses, learning.wrong_labels)
    file = progress_file(saved, student, options, "self-training", task.hypotheses, premises, targets.tolist())
    log.info(f"Training again, with the surest {len(sure):,} guesses.")
    fit(student, objective, replace(schedule, epochs=1), saved=file)
    student.divide_logits(matching_temperature(task, first, read(spare, student.scorer())))
    return replace(trained, student=student, record=trained.record | {"guessed_rows": len(sure)})


def matching_temperature(task: Task, calibrated: Scored, new: Scored) -> float:
    """The lowest by which the `new` model's logits make it no surer, on average, than the `calibrated` one."""

    def confidence(rows: Scored, temperature: float) -> float:
        logits = blended_logits(task, replace(rows, logits=rows.logits / temperature))
        return scores_of(task, logits).max(1).mean()

    most = confidence(calibrated, 1)
    return float(TEMPERATURES[np.argmin([max(confidence(new, own), most) for own in TEMPERATURES])])
