"""Finds the cheapest cascade for an agreement level by replaying candidates on a plan's sample."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special
from threadpoolctl import threadpool_limits

from engine.predict.agreement.beliefs import Head, Noise, shared_features, usual_features
from engine.predict.agreement.bounds import Comparison
from engine.predict.agreement.cascade import Cascade
from engine.predict.agreement.plan import Plan
from engine.predict.agreement.stages import Prices, Stage
from engine.predict.predictions import choose, deciding, scores_of
from engine.task import Task

TOLERANCES = 0.4 * 0.84 ** np.arange(54)
AIM = 0.6  # of the allowed disagreement; the rest is the margin that certifying needs
STRICTER, LOOSER = 7, 7  # rungs of the ladder on either side of the tolerance aimed at
# Further rungs below those. A lucky fit aims too high, and if the first rung fails the whole input is scored exactly.
SAFETY = np.array([1 / 3, 1 / 12])
RARE_ROWS = 5
CARE = 0.2  # a label's doubts count in proportion to its rarity to this power, which evens out recall


@dataclass(frozen=True)
class Rung:
    cascade: Cascade
    cost: float  # against exact scoring


# On such small matrices more threads only wait for each other.
@threadpool_limits.wrap(1, "blas")  # type: ignore[untyped-decorator]
def ladder(plan: Plan, task: Task, prices: Prices, target: float) -> list[Rung]:
    """One cascade at several tolerances, the strictest first."""
    exact = deciding(task, plan.exact).astype(np.float64)
    chosen, everything = choose(task, scores_of(task, exact + plan.shifts)), np.ones(exact.shape, bool)
    shifts = np.broadcast_to(plan.shifts, exact.shape)
    # The sample's int8 logits are stood in for by exact ones with int8's errors; certifying uses real ones.
    errors = np.random.default_rng(0).choice(plan.int8_errors, exact.shape) if len(plan.int8_errors) else 0
    tables = {Stage.SHARED: plan.shared, Stage.INT8: exact + errors, Stage.PAIRS: exact}

    def replay(cascade: Cascade, features: np.ndarray) -> tuple[float, bool]:
        """The cost, and whether the cascade is within the aim."""
        costs = [prices.embedding * float(plan.lengths.sum()) * (cascade.head is not None)]

        def ask(stage: Stage, wanted: np.ndarray) -> np.ndarray:
            costs.append(prices.of(stage, wanted, plan.lengths))
            return tables[stage]

        settled = cascade.settle(features, prices.pairs(plan.lengths), shifts, ask)
        comparison = Comparison(choose(task, scores_of(task, settled.logits + shifts)), chosen)
        # A few hundred rows cannot show a rate of 1%, so the modelled doubt counts as much as the rows seen wrong.
        wrong = (1 - comparison.agreeing / len(exact) + settled.doubt.mean()) / 2
        good = wrong <= AIM * (1 - target) and comparison.keeps_rare_labels(target)
        return sum(costs) / prices.of(Stage.PAIRS, everything, plan.lengths), good

    # A branch tells less than a pair does, and pays only where it is much cheaper.
    shortlist = min(2.5 * prices.branch_lengths.mean() / prices.pairs(plan.lengths).mean(), 1)
    aimed = []
    for cascade, features in _candidates(plan, task, exact, chosen, float(np.median(prices.pairs(plan.lengths)))):
        for index in range(0, len(TOLERANCES), 2):
            cascade = replace(cascade, tolerance=TOLERANCES[index], shortlist=shortlist * TOLERANCES[index])
            cost, good = replay(cascade, features)
            if good:
                break
        aimed.append((cost, index, cascade, features))
    _, index, best, features = min(aimed, key=lambda item: item[0])
    near = TOLERANCES[max(index - LOOSER, 0) : index + STRICTER + 1]
    rungs = [replace(best, tolerance=tolerance) for tolerance in (*near, *near[-1] * SAFETY)]
    return [Rung(cascade, replay(cascade, features)[0]) for cascade in reversed(rungs)]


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
            thresholds=special.logit(task.thresholds) * (task.temperature or 1) if task.multi_label else None,
            rare=(chosen.sum(0) < RARE_ROWS) & skewed,
            care=(counts.mean() / counts) ** CARE,
            length=length,
        )
        candidates.append((cascade, features))
        if plan.shared.size:
            noise = Noise.fit(shared_features(plan.shared, location, cascade.shared_bias), exact, np.ones_like(exact))
            candidates.append((replace(cascade, shared=noise), features))
    return candidates
