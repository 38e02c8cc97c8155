"""Certifies a cascade on a fresh sample of the input, or falls back to exact scoring.

A ladder of tolerances is fixed before the sample is seen, and tested from the strictest until one fails.
Testing in a fixed order spends the risk only once, so the run may use the last rung that passed.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np

from engine.io import check_target, writing
from engine.predict.agreement.bounds import RISK, Comparison, lower_bound
from engine.predict.agreement.cascade import Cascade, stage_name
from engine.predict.agreement.fit import Ladder, fit_ladder
from engine.predict.agreement.plan import Plan, most_rows
from engine.predict.agreement.sample_scorer import SampleScorer
from engine.predict.agreement.sizing import Rung, fit_rows, largest_sample, sample_size, smallest_sample
from engine.predict.agreement.stages import Stage, Stages
from engine.predict.predictions import choose, deciding, scores_of
from engine.settings import Settings
from engine.text import Corpus, Premise, Premises
from export.errors import UsageError
from export.identity import digest
from export.store import cache_root

log = logging.getLogger(__name__)

MIN_DISTINCT_ROWS = 30
REPAYS = 2  # a corpus must have this many times the rows of the smallest sample
NEW_SHARE = 0.25  # of its fitting rows, an input supplies at least this share itself


@dataclass(frozen=True)
class Certificate:
    cascade: Cascade | None  # None: score exactly
    cost: float  # against exact scoring
    known: dict[bytes, np.ndarray]  # the samples' exact logits, by premise
    summary: dict[str, Any]
    plan: str = ""  # a checksum of the rows that the cascade was fitted to
    drafts: dict[bytes, np.ndarray] = field(default_factory=dict)  # the logits of the drafted ones among those


def certify(sampler: SampleScorer, corpus: Corpus, settings: Settings) -> Certificate:
    target, (texts, content), stages = settings.agreement or 1, corpus.survey, sampler.stages
    if texts < REPAYS * (least := smallest_sample(target, RISK)):
        return _exact(sampler, target, f"{texts:,} texts are too few to repay a sample of {least:,}")
    path, former = _plan_paths(stages, settings)
    found = next(filter(Path.exists, (path, former)), None)
    # As the first attempt found it: a resumed run must not mistake its own plan for a stored one.
    stored = Plan.from_bytes(sampler.journal.remember(stages.identity(), lambda: found.read_bytes() if found else b""))
    sampler.known.update(stored.known(drafted=False) if stored else {})
    # The same input again starts from the same rows, so it ends as it did. What it scored then is not scored again.
    most, again = most_rows(len(stages.task.labels)), stored if stored and stored.input == content else None
    earlier = again[: again.earlier] if again else stored and stored[-most:]

    # The plan seeds the draw, because a sample that it has learnt from could not test it.
    wanted, seed = (
        min(fit_rows(texts), most),
        [settings.seed, int(content, 16), int(earlier.checksum if earlier else "0", 16)],
    )
    drawn = corpus.draws(wanted + largest_sample(target, texts), seed)
    if len(set(drawn[:wanted])) < MIN_DISTINCT_ROWS:
        return _exact(sampler, target, "the input has too few distinct texts")
    plan, kept, ladder = _fit(sampler, earlier, again, drawn[:wanted], target)
    rows = sample_size(ladder.rungs, texts, ladder.minority, target, RISK)
    log.info("Certifying the plan: scoring %d rows exactly.", len(set(sample := drawn[wanted : wanted + rows])))
    passed = _climb(ladder.rungs, plan, sampler, sample, target)
    _store(plan, kept, sample, content, sampler, path)
    if not passed:
        return _exact(sampler, target, "no plan passed")
    origin = "refitted" if earlier and not kept else "stored" if stored else "fitted"
    return _certified(sampler, plan, *passed, target, origin, content)


def _fit(
    sampler: SampleScorer, earlier: Plan | None, again: Plan | None, drawn: list[Premise], target: float
) -> tuple[Plan, int, Ladder]:
    """The plan, how many of its rows are `earlier` inputs', and its ladder. Those go if this input is unlike them."""
    task, prices = sampler.stages.task, sampler.stages.prices()
    known = set(map(bytes, earlier.keys)) if earlier else set()
    count = max(len(drawn) - len(known), round(NEW_SHARE * len(drawn)))
    new = [premise for premise in dict.fromkeys(drawn[:count]) if premise.key() not in known]
    plan = _extended(earlier, new, again, sampler)
    ladder = fit_ladder(plan, task, prices, target)
    if earlier and ladder.has_drifted(len(earlier)):
        log.info("This input is unlike those that the plan has seen, so it is fitted anew.")
        return _fit(sampler, None, plan, drawn, target)
    return plan, len(earlier or ()), ladder


def _extended(plan: Plan | None, premises: list[Premise], scored: Plan | None, sampler: SampleScorer) -> Plan:
    """With these premises after its own. Those that `scored` has are taken from there."""
    place = {bytes(key): row for row, key in enumerate(scored.keys)} if scored else {}
    parts = [plan, scored and scored[[place[key] for key in map(Premise.key, premises) if key in place]]]
    if new := [premise for premise in premises if premise.key() not in place]:
        log.info("Scoring %d rows for the plan.", len(new))
        parts.append(sampler.plan(new, plan or scored))
    return reduce(add, filter(None, parts))


def _store(plan: Plan, earlier: int, sample: list[Premise], content: str, sampler: SampleScorer, path: Path) -> None:
    """Later inputs also learn from this one's sample."""
    known = set(map(bytes, plan.keys))
    new = [premise for premise in dict.fromkeys(sample) if premise.key() not in known][: most_rows(plan.exact.shape[1])]
    plan = plan + sampler.plan(new, plan) if new else plan
    with writing(path) as sink:
        sink.write(replace(plan, input=content, earlier=earlier).to_bytes())


def _climb(
    rungs: Sequence[Rung], plan: Plan, sampler: SampleScorer, sample: list[Premise], target: float
) -> tuple[Rung, Comparison] | None:
    """What is tested is what the run will do: a row of the plan keeps its logits, and any other gets the cascade."""
    task, place = sampler.stages.task, {premise: row for row, premise in enumerate(dict.fromkeys(sample))}
    distinct, drawn, fitted = list(place), [place[premise] for premise in sample], plan.known(True) | plan.known(False)
    exact, shifts = deciding(task, sampler.exact(distinct)), sampler.shifts(distinct)
    ours = np.array(
        [deciding(task, fitted.get(premise.key(), sampler.known[premise.key()])) for premise in distinct], float
    )
    others = np.array([premise.key() not in fitted for premise in distinct])
    rest = [distinct[row] for row in np.flatnonzero(others)]
    tables = {stage: np.full_like(exact[others], np.nan) for stage in Stage} | {Stage.PAIRS: exact[others]}

    def ask(stage: Stage, wanted: np.ndarray) -> np.ndarray:
        new = wanted & np.isnan(tables[stage])
        tables[stage][new] = deciding(task, sampler.score(stage, rest, new))[new]
        return tables[stage]

    first, passed = rungs[0].cascade, None
    features = first.features(sampler.embed(distinct) if first.head else exact[:, :0])[others]
    lengths = sampler.stages.prices().pairs(sampler.stages.lengths(Premises(distinct)))[others]
    for rung in rungs:
        ours[others] = rung.cascade.settle(features, lengths, shifts[others], ask).logits
        comparison = Comparison(*(choose(task, scores_of(task, logits + shifts))[drawn] for logits in (ours, exact)))
        if lower_bound(comparison.agreeing, len(sample), RISK) < target or not comparison.keeps_rare_labels(target):
            break
        passed = rung, comparison
    return passed


def _certified(
    sampler: SampleScorer, plan: Plan, rung: Rung, comparison: Comparison, target: float, origin: str, content: str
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
        "plan": origin,
        "stages": [stage_name(stage, cascade) for stage in Stage if used[stage]],
        "tolerance": float(cascade.tolerance),
        "relative_cost": round(rung.cost, 4),
        "fit_rows": len(plan),
        "sample_rows": rows,
        "sample_agreement": comparison.agreeing / rows,
        "lower_bound": lower_bound(comparison.agreeing, rows, RISK),
        "risk": RISK,
        "recall": {name: found / count if count else None for name, found, count in labels},
        "sample_rows_by_label": {name: count for name, _, count in labels},
        "input": content,
    }
    log.info(
        f"Certified: at least {summary['lower_bound']:.1%} agreement, at about {rung.cost:.0%} of exact scoring's cost."
    )
    return Certificate(cascade, rung.cost, sampler.known, summary, plan.checksum, plan.known(drafted=True))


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
