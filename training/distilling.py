"""`engine distill`: a small single-pass model, trained on an NLI model's scores."""

import logging
import time
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import special

from engine.agreement.beliefs import Head
from engine.agreement.bounds import RISK, Comparison, lower_bound
from engine.agreement.certify import Certificate
from engine.agreement.sample import Sampler
from engine.classifier import opened
from engine.decide import Judgement
from engine.embedding import default_embedder
from engine.evaluation.metrics import Counts, overall, plain
from engine.journal import SavedJournal
from engine.judging import judge
from engine.labeller import Labeller
from engine.outputs import writing_folder
from engine.premises import Premise, Renderer
from engine.runner import Meter
from engine.scoring import Premises
from engine.settings import RunSettings, Settings
from engine.tally import Tally
from engine.task import Task
from engine.task_file import GivenTask, required_task, task_path
from export.errors import UsageError
from export.folder import ModelFolder
from training.loop import Schedule, fit
from training.methods import for_fixed_head, head_kind, judged, progress_file, record_of, ruled_scores
from training.network import last_layer
from training.objectives import Classifying, Examples
from training.saving import write_papers
from training.settings import DistillOptions
from training.student import Student

log = logging.getLogger(__name__)

MIN_TEXTS = 50
HELD_SHARE = 0.1
SURE = 1e-3  # scores nearer to 0 or 1 than this are all alike to the head
HEAD_ROWS = 2000  # the head's fit grows with the cube of its rows


def distill(corpus: Any, output: str | Path, task: GivenTask = None, **options: Any) -> dict[str, Any]:
    """Writes the model folder `output`, and returns the run's record. `options` are those of `engine distill`."""
    started, settings, output = time.monotonic(), DistillOptions(**options), Path(output).expanduser().absolute()
    found = required_task(task, settings.model, corpus)
    teacher = Labeller(found, Settings.of(settings))
    sources = [teacher.settings.model, settings.student, task_path(task, settings.model, corpus)]
    with (
        writing_folder(output, sources, settings.overwrite) as (target, saved),
        opened(corpus, found, settings, settings.text_column) as source,
        SavedJournal(saved) as journal,
    ):
        renderer = Renderer(source.schema, found.premise, settings.text_column)
        name = settings.student or default_embedder(teacher.scorer.arranger.manifest)
        student = Student(RunSettings.of(settings, model=name, revision=None), found.names, head=head_kind(found))
        sampler = Sampler(teacher.stages, source, renderer, teacher.pace(), journal, Tally(found))
        premises, judgement = _taught(sampler, settings)
        held, targets = round(HELD_SHARE * len(premises)), ruled_scores(judgement, "exact").clip(0, 1)
        record = _learn(
            student, Examples(Premises(premises[held:]), targets[held:], found.multi_label), settings, saved
        )
        found = for_fixed_head(found)
        folder = student.save(target, output.name, teacher.scorer.arranger.manifest.trained_on)
        record |= {"teacher": {key: teacher.record[key] for key in ("model", "revision", "settings")}}
        record |= _agreement(folder, student, found, premises[:held], judgement.chosen[:held])
        record |= {"seconds": round(time.monotonic() - started, 1)}
        write_papers(target, found, record)
        folder.seal()
    log.info(
        f"It agrees with its teacher on {record['agreement']:.1%} of {held:,} rows that it never saw "
        f"(at least {record['agreement_lower_bound']:.1%}, with 95% confidence)."
    )
    log.info("Wrote %s. Use it with --model %s", output, output)
    return record


def _taught(sampler: Sampler, settings: DistillOptions) -> tuple[list[Premise], Judgement]:
    """Distinct texts in random order, and the teacher's results for them, rules included."""
    premises = []
    if sampler.texts:
        sampler.shuffle(settings.samples, settings.seed)
        premises = list({item.text: item for item in sampler.draw(3 * settings.samples)}.values())[: settings.samples]
    if len(premises) < MIN_TEXTS:
        raise UsageError(
            f"The sample has {len(premises)} distinct texts, and distill needs {MIN_TEXTS}, or better thousands."
        )
    advice = "" if settings.precision or settings.layout else " --precision int8 and --layout shared make this faster."
    log.info(f"Labelling {len(premises):,} texts.{advice}")
    sampler.exact(premises)
    return premises, judge(sampler.stages, Premises(premises), Certificate(None, 1, sampler.known, {}), Meter())


def _learn(student: Student, examples: Examples, settings: DistillOptions, saved: Path) -> dict[str, Any]:
    objective = Classifying(student, examples)
    schedule = Schedule.of("distill", settings, student, len(examples.targets))
    _fit_head(student, objective)
    file = progress_file(saved, student, examples.premises.items, examples.targets.tolist(), repr(schedule))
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
    chosen = judged(student.scorer(folder), task, premises).chosen
    agreeing = Comparison(chosen, teacher).agreeing
    return {
        "held_out_rows": len(premises),
        "agreement": agreeing / len(premises),
        "agreement_lower_bound": lower_bound(agreeing, len(premises), RISK),
        "macro_f1_against_teacher": plain(overall(Counts.of(teacher, chosen), task.multi_label)["macro_f1"]),
    }
