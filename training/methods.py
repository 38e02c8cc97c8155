"""Labelled rows -> a trained student and its task. `train` and `study` both come through here."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from engine.agreement.stages import Stages
from engine.decide import Judgement
from engine.evaluation.labelled import Labelled
from engine.evaluation.metrics import Counts, aim, overall
from engine.evaluation.thresholds import retuned, with_rules
from engine.journal import digest
from engine.judging import judge
from engine.premises import Premise
from engine.runner import Meter
from engine.scoring import Premises, Scorer
from engine.settings import Settings
from engine.task import Task
from export.errors import UsageError
from export.store import entry_path
from training.adapting import adapt
from training.loop import Schedule, fit
from training.mixtext import MixText
from training.objectives import Classifying, Entailing, Examples, Objective
from training.resuming import best_epoch
from training.settings import TrainOptions
from training.student import Student
from training.unlabelled import Unlabelled

log = logging.getLogger(__name__)

MIN_VALIDATION_ROWS = 24  # fewer would choose by luck, and are better spent on training


@dataclass(frozen=True)
class Trained:
    student: Student
    task: Task | None
    record: dict[str, Any]


def learn(
    rows: Labelled, task: Task, options: TrainOptions, corpus: Unlabelled | None = None, saved: Path | None = None
) -> Trained:
    """`saved` is a folder for progress."""
    ratios = sampling_ratios(task, rows, options.shares)
    fitted, held = hold_out(rows, options)
    if lacking := [name for name, count in zip(task.names, fitted.truth.sum(0), strict=True) if not count]:
        outcome = "keep their zero-shot hypotheses" if options.method == "nli" else "will hardly ever be predicted"
        log.warning("These labels have no training rows, and %s: %s.", outcome, ", ".join(lacking[:20]))
    examples = Examples(Premises(fitted.premises), fitted.truth, task.multi_label, np.log(ratios))
    objective: Objective
    if options.method == "nli":
        student = Student(options)
        student.lay_out(options.layout, task.hypotheses)
        student.scorer().for_task(task)
        objective = Entailing(student, examples, task.hypotheses, options.wrong_labels)
    else:
        task, student = for_fixed_head(task), Student(options, task.names, head=head_kind(task))
        objective = Classifying(student, examples)
    if corpus and options.method == "mixtext":
        groups = [label.group for label in task.labels] if options.groups else []
        objective = MixText(student, examples, corpus, groups)

    schedule, metric = Schedule.of(options.method, options, student, len(fitted)), aim(task, options.metric)
    identity = [task.to_dict(), rows.premises, rows.truth.tolist(), rows.documents.tolist(), corpus and asdict(corpus)]
    if corpus and options.adapt:
        adapt(student, corpus.premises, progress_file(saved, student, "adapt", corpus.premises))

    def validate(task: Task = task) -> float:
        # Scores count as fractions of a prediction: a few rows' hard counts jump about, and depend on thresholds.
        weights = None if task.multi_label else 1 / (held.truth @ ratios)
        shares = scores_on(student, task, held.premises).clip(0, 1)
        return float(np.nan_to_num(overall(Counts.of(held.truth, shares, weights), task.multi_label)[metric]))

    log.info(f"Training on {len(fitted):,} rows, with {len(held):,} for validation, on {student.device.name}.")
    file = progress_file(saved, student, options.method, identity)
    history = fit(student, objective, schedule, validate=validate, validation_rows=len(held), saved=file)
    if len(held) and task.rule_hypotheses:
        task = without_spoilt_rules(task, validate)
    elif task.rule_hypotheses:
        log.warning("Training also moves the hypotheses of rules, and no validation rows could check them. Evaluate.")
    if task.multi_label:
        scores = scores_on(student, task, held.premises) if len(held) else np.zeros(held.truth.shape)
        task = retuned(task, fitted.truth.sum(0) > 0, scores, held.truth, metric)
    record = {"method": options.method, "rows": len(fitted), "validation_rows": len(held), "metric": metric}
    return Trained(student, task, record | {"shares": options.shares} | record_of(student, schedule, history))


def hold_out(rows: Labelled, options: TrainOptions) -> tuple[Labelled, Labelled]:
    """The rows to train on, and those to validate on. Validation never takes a label's only examples."""
    fitted, held = rows.split(options.validation, options.seed)
    needed = np.isin(held.documents, held.documents[held.truth[:, ~fitted.truth.any(0)].any(1)])
    is_held = np.isin(rows.documents, held.documents[~needed])
    if is_held.sum() < MIN_VALIDATION_ROWS:
        is_held[:] = False
    return rows.take(np.flatnonzero(~is_held)), rows.take(np.flatnonzero(is_held))


def judged(scorer: Scorer, task: Task, premises: Sequence[Premise]) -> Judgement:
    return judge(Stages(task, Settings(), scorer.for_task(task)), Premises(premises), None, Meter())


def scores_on(student: Student, task: Task, premises: Sequence[Premise]) -> np.ndarray:
    return ruled_scores(judged(student.scorer(), task, premises))


def ruled_scores(judgement: Judgement, by_the_model: str = "model") -> np.ndarray:
    """[rows, labels], with ±inf where a rule decided."""
    ruled = np.isnan(judgement.scores)
    if judgement.decided_by is not None:
        ruled |= (judgement.decided_by != by_the_model).reshape(len(ruled), -1)
    return with_rules(judgement.scores, judgement.chosen, ruled)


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


def progress_file(saved: Path | None, student: Student, *work: Any) -> Path | None:
    """Named by all that determines the weights, so that other work is never resumed."""
    settings, start = student.settings, student.checkpoint
    placed = ("overwrite", "threads", "device")
    chosen = {name: str(value) for name, value in asdict(settings).items() if name not in placed}
    key = digest(entry_path(str(start.path), start.revision, "").name, chosen, work)
    return saved and saved / f"{key.hex()[:24]}.safetensors"


def record_of(student: Student, schedule: Schedule, history: list[dict[str, float]]) -> dict[str, Any]:
    return {
        "start": student.checkpoint.source,
        "start_revision": student.checkpoint.revision,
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
