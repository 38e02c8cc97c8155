"""`engine distill`: a small single-pass model, trained on an NLI model's scores."""

import logging
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import torch
from scipy import special

from engine.analysis import Counts, overall, pack_hashes, plain
from engine.io import Journal, writing_folder
from engine.model import CALIBRATION_ROWS, Arbiter, Sample, Scorer, default_embedder, to_int8, with_model
from engine.predict import ExactPredictor, Job, Predictions, predict_all
from engine.predict.agreement import RISK, Comparison, Head, lower_bound
from engine.runtime import Meter
from engine.task import GivenTask, Task, required_task, task_path
from engine.text import Corpus, Premise, Premises, open_corpus
from export.atomic import remove
from export.errors import UsageError
from export.folder import INT8, ModelFolder
from training.learning import Classifying, Examples, Schedule, fit, for_fixed_head, head_kind, progress_file, record_of
from training.model import Student, last_layer, new_student, save_student, write_model_card
from training.settings import DistillKeywords, DistillOptions

log = logging.getLogger(__name__)

AGREEMENT = 0.95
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
        taught, about = _label(teacher, premises)
        held, targets = round(HELD_SHARE * len(premises)), _targets(taught)
        record = _learn(student, Examples(Premises(premises[held:]), targets[held:], found.multi_label), chosen, saved)
        hashes = pack_hashes([], teacher.manifest.trained_on, found.tuned_on)
        folder = save_student(student, target, output.name, hashes)
        found = for_fixed_head(replace(found, blend=None, temperature=None))  # the student has learnt their scores
        measure = partial(_agreement, found, premises[:held], taught.chosen[:held])
        record |= {"teacher": about} | measure(student.scorer(folder))
        record |= {"int8": _add_int8(folder, student, premises[held:], measure, record["agreement"])}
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


def _label(teacher: Job, premises: list[Premise]) -> tuple[Predictions, dict[str, Any]]:
    """The teacher's predictions and its record. Unless a speed setting is given, it runs under --agreement."""
    settings, scorer = teacher.settings, teacher.exact.scorer
    if not (settings.agreement or settings.precision or settings.layout or scorer.manifest.head):
        teacher = Job(teacher.task, replace(settings, agreement=AGREEMENT), lambda _: scorer)
    log.info(f"Labelling {len(premises):,} texts.")
    certificate = teacher.certify(Corpus.of(premises), Journal(), Meter())
    taught, record = predict_all(teacher.predictor(certificate), premises, Meter()), teacher.record(certificate)
    return taught, {key: record[key] for key in ("model", "revision", "settings")}


def _targets(taught: Predictions) -> np.ndarray:
    """The labels that a cascade left unscored share what is left."""
    scores = taught.ruled_scores.clip(0, 1)
    left = (1 - np.nansum(scores, 1, keepdims=True)).clip(0) / np.isnan(scores).sum(1, keepdims=True).clip(1)
    return np.where(np.isnan(scores), left, scores).astype(np.float32)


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


def _add_int8(
    folder: ModelFolder,
    student: Student,
    premises: list[Premise],
    measure: Callable[[Scorer], dict[str, Any]],
    agreement: float,
) -> bool:
    """Whether the folder got an int8 graph, which CPUs then use. It must agree with the teacher as often as fp32."""
    (target := folder.path / INT8).mkdir()
    with suppress(UsageError):  # the architecture has no int8, or int8 damages it
        small = to_int8(folder, target, Sample("your", premises[:CALIBRATION_ROWS], ("",)), torch.get_num_threads())
        scorer = student.scorer(small)
        if measure(replace(scorer, arbiter=Arbiter(folder, small.manifest, scorer.device)))["agreement"] >= agreement:
            small.seal()
            return True
    remove(target)
    return False


def _agreement(task: Task, premises: list[Premise], teacher: np.ndarray, scorer: Scorer) -> dict[str, Any]:
    chosen = predict_all(ExactPredictor(task, scorer), premises, Meter()).chosen
    agreeing = Comparison(chosen, teacher).agreeing
    return {
        "held_out_rows": len(premises),
        "agreement": agreeing / len(premises),
        "agreement_lower_bound": lower_bound(agreeing, len(premises), RISK),
        "macro_f1_against_teacher": plain(overall(Counts.of(teacher, chosen), task.multi_label)["macro_f1"]),
    }
