"""Finds the cheapest cascade for an agreement level by replaying candidates on a plan's sample."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

from engine.predict.agreement.beliefs import Head, Noise, shared_features, usual_features
from engine.predict.agreement.bounds import Comparison
from engine.predict.agreement.cascade import Cascade
from engine.predict.agreement.plan import Plan
from engine.predict.agreement.sizing import Rung
from engine.predict.agreement.stages import Prices, Stage
from engine.predict.predictions import choose, deciding, scores_of, threshold_logits
from engine.task import Task

MAX_TOLERANCE, STEP = 0.5, 0.84
TOLERANCES = 0.4 * STEP ** np.arange(0, 54, 2)
AIM = 0.6  # of the allowed disagreement; the rest is the margin that certifying needs
# The ladder's rungs, as steps from the tolerance aimed at. It starts far stricter, because a lucky fit aims too high,
# and if the first rung fails the whole input is scored exactly.
STEPS = np.array([*range(24, 7, -2), *range(7, -8, -1)])
RARE_ROWS, RARE_SHARE = 5, 1 / 60
CARE = 0.2  # a label's doubts count in proportion to its rarity to this power, which evens out recall
DRIFT_ALARM = 0.01


@dataclass(frozen=True)
class Ladder:
    rungs: list[Rung]  # one cascade at several tolerances, the strictest first
    minority: float  # the share of rows with another label than the majority's
    mistakes: np.ndarray  # [rows]: those that the cascade gets wrong at the tolerance aimed at

    def has_drifted(self, earlier: int) -> bool:
        """Whether it errs more often after the first `earlier` rows than chance explains."""
        wrong, rows = int(self.mistakes.sum()), len(self.mistakes)
        return bool(special.bdtr(self.mistakes[:earlier].sum(), wrong, earlier / rows) < DRIFT_ALARM)


# On such small matrices more threads only wait for each other.
@threadpool_limits.wrap(1, "blas")  # type: ignore[untyped-decorator]
def fit_ladder(plan: Plan, task: Task, prices: Prices, target: float) -> Ladder:
    exact, shifts = deciding(task, plan.exact).astype(np.float64), plan.shifts
    chosen, everything = choose(task, scores_of(task, exact + shifts)), np.ones(exact.shape, bool)
    # The sample's int8 logits are stood in for by exact ones with int8's errors; certifying uses real ones.
    errors = np.random.default_rng(0).choice(plan.int8_errors, exact.shape) if len(plan.int8_errors) else 0
    tables = {Stage.SHARED: plan.shared, Stage.INT8: exact + errors, Stage.PAIRS: exact}

    def replay(cascade: Cascade, features: np.ndarray) -> tuple[Rung, Comparison]:
        costs = [prices.embedding * float(plan.lengths.sum()) * (cascade.head is not None)]

        def ask(stage: Stage, wanted: np.ndarray) -> np.ndarray:
            costs.append(prices.of(stage, wanted, plan.lengths))
            return tables[stage]

        settled = cascade.settle(features, prices.pairs(plan.lengths), shifts, ask)
        comparison = Comparison(choose(task, scores_of(task, settled.logits + shifts)), chosen)
        # A few hundred rows cannot show a rate of 1%, so the modelled doubt counts as much as the rows seen wrong.
        wrong = (1 - comparison.agreeing / len(exact) + settled.doubt.mean()) / 2
        return Rung(cascade, sum(costs) / prices.of(Stage.PAIRS, everything, plan.lengths), wrong), comparison

    # A branch tells less than a pair does, and pays only where it is much cheaper.
    shortlist = min(2.5 * prices.branch_share(plan.lengths), 1)
    aimed = []
    for cascade, features in _candidates(plan, task, exact, chosen, float(np.median(prices.pairs(plan.lengths)))):
        for tolerance in TOLERANCES:
            rung, comparison = replay(replace(cascade, tolerance=tolerance, shortlist=shortlist * tolerance), features)
            if rung.wrong <= AIM * (1 - target) and comparison.keeps_rare_labels(target):
                break
        aimed.append((rung, comparison, features))
    best, comparison, features = min(aimed, key=lambda item: item[0].cost)
    rungs = []
    for step in STEPS[best.cascade.tolerance * STEP**STEPS < MAX_TOLERANCE]:
        rung, own = replay(replace(best.cascade, tolerance=best.cascade.tolerance * STEP**step), features)
        if step < 0 and not own.keeps_rare_labels(target):
            break
        rungs.append(rung)
    minority = chosen[:, chosen.mean(0) <= 0.5].any(1).mean()
    return Ladder(rungs, float(minority), (comparison.ours != chosen).any(1))


def _candidates(
    plan: Plan, task: Task, exact: np.ndarray, chosen: np.ndarray, length: float
) -> list[tuple[Cascade, np.ndarray]]:
    """With and without the head, with and without the shared layout; each with its features for the sample."""
    heads: list[tuple[Head | None, np.ndarray]] = [(None, usual_features(exact.mean(0), len(exact)))]
    if plan.embeddings.size:
        heads.append(Head.fit(plan.embeddings, plan.hypotheses, exact, scores_of(task, exact)))
    # Among many labels of similar frequency, few rows each is normal, and the labels inform each other.
    skewed = task.multi_label or chosen.mean(0).max() > 0.5
    # Most pairs are plainly false. What decides a row is how the high logits behave.
    height, labels = np.sqrt(scores_of(task, exact + plan.shifts)) + 1e-9, exact.shape[1]
    importance, counts, candidates = 1 + 2 * height / height.mean(), chosen.sum(0) + 2, []
    for head, features in heads:
        prior = Noise.fit(features, exact, importance)
        location, scale = prior.predict(features)
        errors = (exact - location) / scale
        kinship = (errors.mean(1).var() / (errors.var() + 1e-12) * labels - 1) / max(labels - 1, 1)
        cascade = Cascade(
            usual=exact.mean(0),
            head=head,
            prior=prior,
            kinship=float(np.clip(kinship, 0, 0.9)),
            shared=None,
            shared_bias=(exact - plan.shared).mean(0) if plan.shared.size else np.zeros(0),
            int8_scale=float(np.abs(plan.int8_errors).mean() / np.log(4) + 1e-6) if len(plan.int8_errors) else None,
            thresholds=threshold_logits(task) if task.multi_label else None,
            rare=(chosen.sum(0) < max(RARE_ROWS, RARE_SHARE * len(exact))) & skewed,
            care=(counts.mean() / counts) ** CARE,
            length=length,
        )
        candidates.append((cascade, features))
        if plan.shared.size:
            noise = Noise.fit(shared_features(plan.shared, location, cascade.shared_bias), exact, np.ones_like(exact))
            candidates.append((replace(cascade, shared=noise), features))
    return candidates
