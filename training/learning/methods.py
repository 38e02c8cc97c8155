"""Labelled rows -> a trained student and its task. `train` and `study` both come through here."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from scipy import special

from engine.analysis import Counts, Labelled, aim, groups, overall, related_rows, retuned, without_straddlers
from engine.model import embedder_beside
from engine.predict import ExactPredictor
from engine.runtime import Meter
from engine.task import Task
from engine.text import Premise, Premises
from export.errors import UsageError
from training.learning.adapting import adapt
from training.learning.guessing import guess
from training.learning.loop import Schedule, fit
from training.learning.mixtext import ROUNDS, MixText, require_mixable
from training.learning.naming import progress_file
from training.learning.objectives import Classifying, Entailing, Examples, Objective
from training.learning.resuming import best_epoch
from training.learning.unlabelled import Unlabelled
from training.model import Student, last_layer, new_student
from training.settings import LearningOptions, TrainOptions

log = logging.getLogger(__name__)

MIN_VALIDATION_ROWS = 24  # fewer would choose by luck, and are better spent on training


@dataclass(frozen=True)
class Trained:
    student: Student
    task: Task | None
    record: dict[str, Any]
    held: Labelled  # the validation rows


def learn(
    rows: Labelled, task: Task, options: TrainOptions, corpus: Unlabelled | None = None, saved: Path | None = None
) -> Trained:
    """`saved` is a folder for progress."""
    if task.blend:
        log.info("The blend belongs to the starting model, so the trained model's task does without it.")
    trained = _learn(rows, task.unblended(), options, corpus, saved)
    if not (len(trained.held) and (options.adapt or options.method == "mixtext")):
        return trained
    log.info("Training without the unlabelled text, to see whether it helped.")
    alone = replace(options.learning, unlabelled=None, paraphrase_column=None, back_translate=None)
    plain = _learn(rows, task.unblended(), replace(options, method="head", adapt=False, learning=alone), None, saved)
    ours, theirs = (own.record["history"][own.record["chosen_epoch"] - 1]["validation"] for own in (trained, plain))
    if theirs > ours:
        log.warning(
            f"The unlabelled text lowers the validation score from {theirs:.3f} to {ours:.3f}, "
            "so the model trained without it is kept."
        )
    kept = plain if theirs > ours else trained
    return replace(kept, record=kept.record | {"validation_with_corpus": ours, "validation_without": theirs})


def _learn(rows: Labelled, task: Task, options: TrainOptions, corpus: Unlabelled | None, saved: Path | None) -> Trained:
    learning, settings = options.learning, options.learning.settings
    ratios = sampling_ratios(task, rows, learning.shares)
    fitted, held = hold_out(rows, learning)
    if lacking := [name for name, count in zip(task.names, fitted.truth.sum(0), strict=True) if not count]:
        outcome = "keep their zero-shot hypotheses" if options.method == "nli" else "will hardly ever be predicted"
        log.warning("These labels have no training rows, and %s: %s.", outcome, ", ".join(lacking[:20]))
    examples = Examples(Premises(fitted.premises), fitted.truth, task.multi_label, np.log(ratios))
    objective: Objective
    if options.method == "nli":
        student = new_student(settings)
        student.lay_out(settings.layout, task.hypotheses)
        student.scorer().for_task(task)
        none_logit = task.none_logit if task.competes_with_none else None
        objective = Entailing(student, examples, task.hypotheses, learning.wrong_labels, none_logit)
    else:
        task, student = for_fixed_head(task), new_student(settings, task.names, head=head_kind(task))
        objective = Classifying(student, examples)
        if task.multi_label and student.start.manifest.outputs != task.names:
            start_at_shares(student, fitted.truth)
    if options.method == "mixtext":
        require_mixable(student)

    schedule = Schedule.of(options.method, learning.schedule, student, len(fitted), settings.seed)
    metric = aim(task, learning.known.metric)
    identity: list[object] = [
        task.to_dict(),
        rows.premises,
        rows.truth.tolist(),
        rows.documents.tolist(),
        corpus and asdict(corpus),
    ]
    if corpus and options.adapt:
        adapt(student, corpus.premises, settings.seed, progress_file(saved, student, options, "adapt", corpus.premises))

    def validate(task: Task = task) -> float:
        # Scores count as fractions of a prediction: a few rows' hard counts jump about, and depend on thresholds.
        weights = None if task.multi_label else 1 / (held.truth @ ratios)
        shares = scores_on(student, task, held.premises).clip(0, 1)
        return float(np.nan_to_num(overall(Counts.of(held.truth, shares, weights), task.multi_label)[metric]))

    log.info(f"Training on {len(fitted):,} rows, with {len(held):,} for validation, on {student.device.name}.")
    if corpus and options.method == "mixtext":
        label_groups = [label.group for label in task.labels] if options.groups else []
        embedder = embedder_beside(settings)
        for round in range(ROUNDS):  # the first trains on the labelled rows alone
            own = schedule if round else Schedule.of("head", learning.schedule, student, len(fitted), settings.seed)
            file = progress_file(saved, student, options, round, identity, split=(rows, held))
            fit(student, objective, own, saved=file, keep=True)
            objective = MixText(student, examples, guess(student, embedder, corpus, examples), label_groups)
        identity.append(ROUNDS)
    file = progress_file(saved, student, options, options.method, identity, split=(rows, held))
    history = fit(student, objective, schedule, validate=validate, validation_rows=len(held), saved=file)
    if len(held) and task.rule_hypotheses:
        task = without_spoilt_rules(task, validate)
    elif task.rule_hypotheses:
        log.warning("Training also moves the hypotheses of rules, and no validation rows could check them. Evaluate.")
    if task.multi_label:
        scores = scores_on(student, task, held.premises) if len(held) else np.zeros(held.truth.shape)
        task = retuned(task, fitted.truth.sum(0) > 0, scores, held.truth, metric)
    record = {"method": options.method, "rows": len(fitted), "validation_rows": len(held), "metric": metric}
    return Trained(student, task, record | {"shares": learning.shares} | record_of(student, schedule, history), held)


def hold_out(rows: Labelled, options: LearningOptions) -> tuple[Labelled, Labelled]:
    """The rows to train on, and those to validate on. Validation never takes a label's only examples."""
    share, related = options.validation, related_rows(rows.premises)
    part = rows.parts([1 - share, share], options.settings.seed) if share else np.zeros(len(rows), int)
    group, only_held = groups(rows.documents, related), ~rows.truth[part == 0].any(0)
    part[np.isin(group, group[rows.truth[:, only_held].any(1)])] = 0
    kept = np.where(part < 0, 1, part)  # a row that was dropped is looked at again, since its relatives may have moved
    part = without_straddlers(kept, related)
    if (part == 1).sum() < MIN_VALIDATION_ROWS:
        part[:] = 0
    return rows.take(np.flatnonzero(part == 0)), rows.take(np.flatnonzero(part == 1))


def start_at_shares(student: Student, truth: np.ndarray) -> None:
    """Or a new multi-label head would spend its few steps on learning that most labels are rare."""
    bias = special.logit((truth.sum(0) + 0.5) / (len(truth) + 1))
    last_layer(student.network).load_state_dict({"bias": student.network.tensor(bias)}, strict=False)


def scores_on(student: Student, task: Task, premises: Sequence[Premise]) -> np.ndarray:
    """[rows, labels], with ±inf where a rule decided."""
    return ExactPredictor(task, student.scorer()).predict(Premises(premises), Meter()).ruled_scores


def head_kind(task: Task) -> str:
    return "multi" if task.multi_label else "single"


def for_fixed_head(task: Task) -> Task:
    """Without the rules that ask for other hypotheses."""
    own, labels = set(task.hypotheses) if task.multi_label else set(), []
    for label in task.labels:
        rules = tuple(rule for rule in label.rules if {*rule.entails, *rule.not_entails} <= own)
        for rule in (rule for rule in label.rules if rule not in rules):
            log.warning("A fixed head cannot score hypotheses, so its task does without the rule %r.", rule.name)
        labels.append(replace(label, rules=rules))
    return replace(task, labels=tuple(labels))


def without_spoilt_rules(task: Task, validate: Callable[[Task], float]) -> Task:
    """An untrained hypothesis drifts towards the trained ones, and its rule may then undo the model's best work."""
    score, untrained = validate(task), set(task.rule_hypotheses)
    for index, label in enumerate(task.labels):
        for rule in (rule for rule in label.rules if untrained & {*rule.entails, *rule.not_entails}):
            labels = list(task.labels)
            labels[index] = replace(label, rules=tuple(other for other in labels[index].rules if other != rule))
            if (without := validate(lean := replace(task, labels=tuple(labels)))) > score:
                log.warning(
                    f"The model's task does without the rule {rule.name!r}: after training it lowers the validation "
                    f"score from {without:.3f} to {score:.3f}. To keep it, classify with your own --task."
                )
                task, score = lean, without
    return task


def record_of(student: Student, schedule: Schedule, history: list[dict[str, float]]) -> dict[str, Any]:
    return {
        "start": student.start.source,
        "start_revision": student.start.revision,
        "layout": None if student.manifest.head else student.manifest.layout,
        "device": student.device.kind,
        **asdict(schedule),
        "chosen_epoch": best_epoch(history),
        "history": history,
    }


def sampling_ratios(task: Task, rows: Labelled, shares: str | None) -> np.ndarray:
    """[labels]: each label's share of these rows over its share of the corpus."""
    if not shares:
        return np.ones(len(task.labels))
    if task.multi_label:
        raise UsageError("--shares is for single-label tasks. In a multi-label task, set the thresholds instead.")
    here, there = (rows.truth.sum(0) + 0.5) / (len(rows) + 0.5 * len(task.labels)), np.zeros(len(task.labels))
    try:
        for name, _, share in (item.rpartition("=") for item in shares.split(",")):
            there[task.names.index(name.strip())] = float(share) or np.nan
    except ValueError as error:
        raise UsageError(f"--shares is {shares!r}; it takes the task's labels, as in {task.names[0]}=0.5.") from error
    rest = there == 0
    there[rest] = (1 - there.sum()) * here[rest] / here[rest].sum() if rest.any() else 0
    if not ((there > 0).all() and abs(there.sum() - 1) < 0.02):
        raise UsageError(
            "--shares must be above 0, and sum to 1; or to less, if some labels are left to share the rest."
        )
    return here / there
