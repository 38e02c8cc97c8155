"""Certifies a cascade on a fresh sample of the input, or falls back to exact scoring.

A ladder of tolerances is fixed before the sample is seen, and tested from the strictest until one fails.
Testing in a fixed order spends the risk only once, so the run may use the last rung that passed.
"""

import logging
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from engine.io import check_target, writing
from engine.predict.agreement.bounds import RISK, Comparison, lower_bound, sample_size
from engine.predict.agreement.cascade import Cascade, stage_name
from engine.predict.agreement.fit import Rung, ladder
from engine.predict.agreement.plan import Plan
from engine.predict.agreement.sample_scorer import SampleScorer
from engine.predict.agreement.stages import Stage, Stages
from engine.predict.predictions import choose, deciding, scores_of
from engine.settings import Settings
from engine.text import Corpus, Premise, Premises
from export.errors import UsageError
from export.identity import checksum, digest
from export.store import cache_root

log = logging.getLogger(__name__)

FIT_ROWS = 300
REPAYS = 1.5  # a corpus must have this many times the rows of its samples


@dataclass(frozen=True)
class Certificate:
    cascade: Cascade | None  # None: score exactly
    cost: float  # against exact scoring
    known: dict[bytes, np.ndarray]  # the samples' exact logits, by premise
    summary: dict[str, Any]
    plan: str = ""  # a checksum of the rows that the cascade was fitted to


def certify(sampler: SampleScorer, corpus: Corpus, settings: Settings) -> Certificate:
    target, (texts, content) = settings.agreement or 1, corpus.survey
    rows = sample_size(target, texts)
    if texts < REPAYS * rows:
        return _exact(sampler, target, f"{texts:,} texts are too few to repay a sample of {rows:,}")
    path, former = _plan_paths(sampler.stages, settings)
    found = next(filter(Path.exists, (path, former)), None)
    # As the first attempt found it: a resumed run must not mistake its own plan for a stored one.
    stored = sampler.journal.remember(sampler.stages.identity(), lambda: found.read_bytes() if found else b"")
    plan = Plan.from_bytes(stored)
    if plan is None and texts < REPAYS * (rows + FIT_ROWS):
        return _exact(sampler, target, f"{texts:,} texts are too few to repay samples of {rows + FIT_ROWS:,}")

    undrawn = iter(corpus.shuffled(FIT_ROWS + 2 * rows, settings.seed))
    attempts, sample = (["stored", "refitted"], []) if plan else (["fitted"], list(islice(undrawn, FIT_ROWS)))
    for attempt in attempts:
        if plan is None or attempt == "refitted":
            log.info("Fitting a plan: scoring %d rows with every stage.", len(sample))
            plan = sampler.plan(sample)
        sampler.known.update(fitted := plan.known())
        sample = list(islice((premise for premise in undrawn if premise.key() not in fitted), rows))
        if lower_bound(len(sample), len(sample), RISK / len(attempts)) < target:
            return _exact(sampler, target, "the input has too few distinct texts")
        log.info("Certifying the %s plan: scoring %d rows exactly.", attempt, len(sample))
        rungs = ladder(plan, sampler.stages.task, sampler.stages.prices(), target)
        if passed := _climb(rungs, sampler, sample, target, RISK / len(attempts)):
            if attempt != "stored":
                with writing(path) as sink:
                    sink.write(plan.to_bytes())
            certificate = _certified(sampler, *passed, target, RISK / len(attempts), attempt, content)
            return replace(certificate, plan=checksum([plan.keys.tobytes()]))
        log.info("The %s plan did not pass.", attempt)
    return _exact(sampler, target, "no plan passed")


def _climb(
    rungs: list[Rung], sampler: SampleScorer, sample: list[Premise], target: float, risk: float
) -> tuple[Rung, Comparison] | None:
    task = sampler.stages.task
    exact = deciding(task, sampler.exact(sample))
    tables = {Stage.PAIRS: exact, Stage.SHARED: np.full_like(exact, np.nan), Stage.INT8: np.full_like(exact, np.nan)}

    def ask(stage: Stage, wanted: np.ndarray) -> np.ndarray:
        new = wanted & np.isnan(tables[stage])
        tables[stage][new] = deciding(task, sampler.score(stage, sample, new))[new]
        return tables[stage]

    first, passed = rungs[0].cascade, None
    features = first.features(sampler.embed(sample) if first.head else exact[:, :0])
    lengths = sampler.stages.prices().pairs(sampler.stages.lengths(Premises(sample)))
    shifts = sampler.shifts(sample)
    for rung in rungs:
        ours = rung.cascade.settle(features, lengths, shifts, ask).logits
        comparison = Comparison(*(choose(task, scores_of(task, logits + shifts)) for logits in (ours, exact)))
        if lower_bound(comparison.agreeing, len(sample), risk) < target or not comparison.keeps_rare_labels(target):
            break
        passed = rung, comparison
    return passed


def _certified(
    sampler: SampleScorer, rung: Rung, comparison: Comparison, target: float, risk: float, attempt: str, content: str
) -> Certificate:
    if rung.cost >= 1:
        return _exact(sampler, target, "no plan is cheaper")
    cascade, rows, held = rung.cascade, len(comparison.exact), comparison.exact.sum(0).tolist()
    used = {
        Stage.EMBEDDING: True,
        Stage.SHARED: cascade.shared,
        Stage.INT8: cascade.int8_scale,
        Stage.PAIRS: True,
    }
    labels = list(zip(sampler.stages.task.names, comparison.found.tolist(), held, strict=True))
    summary = {
        "target": target,
        "certified": True,
        "plan": attempt,
        "stages": [stage_name(stage, cascade) for stage in Stage if used[stage]],
        "tolerance": float(cascade.tolerance),
        "relative_cost": round(rung.cost, 4),
        "sample_rows": rows,
        "sample_agreement": comparison.agreeing / rows,
        "lower_bound": lower_bound(comparison.agreeing, rows, risk),
        "risk": risk,
        "recall": {name: found / count if count else None for name, found, count in labels},
        "sample_rows_by_label": {name: count for name, _, count in labels},
        "input": content,
    }
    log.info(
        f"Certified: at least {summary['lower_bound']:.1%} agreement, at about {rung.cost:.0%} of exact scoring's cost."
    )
    return Certificate(cascade, rung.cost, sampler.known, summary)


def _exact(sampler: SampleScorer, target: float, reason: str) -> Certificate:
    log.warning("Scoring exactly: %s.", reason)
    recall = dict.fromkeys(sampler.stages.task.names, 1.0)
    return Certificate(
        None, 1, sampler.known, {"target": target, "certified": False, "reason": reason, "recall": recall}
    )


def _plan_paths(stages: Stages, settings: Settings) -> list[Path]:
    """Where the plan is kept, and where it was kept under the fingerprints of format 1."""
    folder = settings.plan or cache_root() / "plans"
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise UsageError(
            f"Cannot keep a plan in {folder}: {error.strerror}. Name a writable folder with --plan."
        ) from error
    names = (digest(stages.models(former=former), stages.task.to_dict()).hex()[:24] for former in (False, True))
    paths = [folder / f"plan-{name}.npz" for name in names]
    check_target(paths[0], ())
    return paths
