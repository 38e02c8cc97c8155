"""`engine distill`: a small single-pass model, trained on an NLI model's scores."""

import logging
import time
from dataclasses import replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from scipy import special

from engine.analysis import Counts, overall, pack_hashes, plain
from engine.io import writing_folder
from engine.model import default_embedder, with_model
from engine.predict import ExactPredictor, Job, predict_all
from engine.predict.agreement import RISK, Comparison, Head, lower_bound
from engine.runtime import Meter
from engine.task import GivenTask, Task, required_task, task_path
from engine.text import Corpus, Premise, Premises, open_corpus
from export.errors import UsageError
from export.folder import ModelFolder
from training.learning import Classifying, Examples, Schedule, fit, for_fixed_head, head_kind, progress_file, record_of
from training.model import Student, last_layer, new_student, save_student, write_model_card
from training.settings import DistillKeywords, DistillOptions

log = logging.getLogger(__name__)

MIN_TEXTS = 50
HELD_SHARE = 0.1
SURE = 1e-3  # scores nearer to 0 or 1 than this are all alike to the head
HEAD_ROWS = 2000  # the head's fit grows with the cube of its rows


def distill(
    corpus: Any, output: str | Path, task: GivenTask = None, **options: Unpack[DistillKeywords]
) -> dict[str, Any]:
    """Writes the model folder `output`, and returns the run's record. `options` are those of `engine distill`."""
    started, chosen, output = time.monotonic(), DistillOptions.parse(options), Path(output).expanduser().absolute()
    settings = chosen.settings
    found = required_task(task, settings.model, corpus)
    sources = [with_model(settings, found).model, chosen.student, task_path(task, settings.model, corpus)]
    with writing_folder(output, sources, chosen.overwrite) as (target, saved):
        with open_corpus(corpus, chosen.reading, found.premise, settings.text_column) as texts:
            premises = _sample(texts, chosen)
        teacher = Job(found, replace(settings, cache=settings.cache or saved))  # its scores are the saved progress
        name = chosen.student or default_embedder(teacher.manifest)
        student = new_student(replace(settings, model=name, revision=None), found.names, head=head_kind(found))
        advice = "" if settings.precision or settings.layout else " --precision int8 and --layout shared are faster."
        log.info(f"Labelling {len(premises):,} texts.{advice}")
        taught = predict_all(teacher.exact, premises, Meter())
        held, targets = round(HELD_SHARE * len(premises)), taught.ruled_scores.clip(0, 1)
        record = _learn(student, Examples(Premises(premises[held:]), targets[held:], found.multi_label), chosen, saved)
        folder = save_student(
            student, target, output.name, pack_hashes([], teacher.manifest.trained_on, found.tuned_on)
        )
        found = for_fixed_head(replace(found, blend=None, temperature=None))  # the student has learnt their scores
        record |= {"teacher": {key: teacher.record()[key] for key in ("model", "revision", "settings")}}
        record |= _agreement(folder, student, found, premises[:held], taught.chosen[:held])
        record |= {"seconds": round(time.monotonic() - started, 1)}
        write_model_card(target, found, record)
        folder.seal()
    log.info(
        f"It agrees with its teacher on {record['agreement']:.1%} of {held:,} rows that it never saw "
        f"(at least {record['agreement_lower_bound']:.1%}, with 95% confidence)."
    )
    log.info("Wrote %s. Use it with --model %s", output, output)
    return record


def _sample(corpus: Corpus, options: DistillOptions) -> list[Premise]:
    """Distinct texts in random order."""
    drawn = corpus.shuffled(options.samples, options.settings.seed)[: 3 * options.samples]
    premises = list({premise.text: premise for premise in drawn}.values())[: options.samples]
    if len(premises) < MIN_TEXTS:
        raise UsageError(
            f"The sample has {len(premises)} distinct texts, and distill needs {MIN_TEXTS}, or better thousands."
        )
    return premises


def _learn(student: Student, examples: Examples, options: DistillOptions, saved: Path) -> dict[str, Any]:
    objective = Classifying(student, examples)
    schedule = Schedule.of("distill", options.schedule, student, len(examples.targets), options.settings.seed)
    _fit_head(student, objective)
    file = progress_file(saved, student, options, examples.premises.items, examples.targets.tolist(), repr(schedule))
    history = fit(student, objective, schedule, saved=file)
    return {"method": "distill", "rows": len(examples.targets)} | record_of(student, schedule, history)


def _fit_head(student: Student, objective: Classifying) -> None:
    """Fine-tuning starts from a fitted head, so that its first steps do not undo what the encoder knows."""
    examples, classifier = objective.examples, last_layer(student.network)
    targets = examples.targets[:HEAD_ROWS].clip(SURE, 1 - SURE)
    features = student.features(examples.premises.items[:HEAD_ROWS])
    scale = np.linalg.norm(features - features.mean(0), axis=1).mean() + 1e-9  # the fit expects vectors of length 1
    logits = special.logit(targets) if examples.multi_label else np.log(targets)
    head, _ = Head.fit(features / scale, np.zeros((targets.shape[1], features.shape[1])), logits, targets)
    weights, bias = (part[..., : targets.shape[1]] for part in (head.weights, head.means - head.centre @ head.weights))
    classifier.load_state_dict({"weight": torch.tensor(weights.T / scale), "bias": torch.tensor(bias)}, strict=False)


def _agreement(
    folder: ModelFolder, student: Student, task: Task, premises: list[Premise], teacher: np.ndarray
) -> dict[str, Any]:
    """Of the exported graph."""
    chosen = predict_all(ExactPredictor(task, student.scorer(folder)), premises, Meter()).chosen
    agreeing = Comparison(chosen, teacher).agreeing
    return {
        "held_out_rows": len(premises),
        "agreement": agreeing / len(premises),
        "agreement_lower_bound": lower_bound(agreeing, len(premises), RISK),
        "macro_f1_against_teacher": plain(overall(Counts.of(teacher, chosen), task.multi_label)["macro_f1"]),
    }
