"""Decides a chunk's premises: by the rules, then by the model or by a certified cascade."""

from typing import TYPE_CHECKING

import numpy as np

from engine import decide
from engine.agreement.stages import Stage, Stages
from engine.logits import any_truncated, unscored
from engine.rules import apply_rules
from engine.runner import Meter
from engine.scoring import Premises

if TYPE_CHECKING:  # SciPy loads only under --agreement
    from engine.agreement.cascade import Cascade, Settled
    from engine.agreement.certify import Certificate

EXACT = len(Stage)  # the stage of a row whose open labels were all scored as pairs


def judge(stages: Stages, premises: Premises, certificate: "Certificate | None", meter: Meter) -> decide.Judgement:
    task, scorer = stages.task, stages.exact
    logits, cascade = unscored(len(premises), len(task.labels)), certificate.cascade if certificate else None
    if certificate:
        for row, premise in enumerate(premises.items):
            logits[row] = certificate.known.get(premise.key(), logits[row])
    ruling = apply_rules(task, scorer, premises, logits, meter)
    # The cascade was certified without rules. Scoring exactly the rows that a rule caught can only add agreement.
    drafted = ruling.open.all(1) & np.isnan(logits["entailment"]).any(1) & (cascade is not None)
    scorer.fill(logits, premises, task.hypotheses, ruling.open & ~drafted[:, None], meter)

    values = decide.deciding(task, logits).astype(np.float64)
    reached = np.full(logits.shape, EXACT)
    truncated = any_truncated(logits)
    if cascade and drafted.any():
        rest = Premises([premises.items[row] for row in np.flatnonzero(drafted).tolist()])
        settled = _settle(cascade, stages, rest, meter)
        values[drafted], reached[drafted] = settled.logits, settled.stages
        truncated[drafted] = scorer.arranger.truncates(rest, task.hypotheses)

    scores = decide.scores_of(task, values if task.multi_label else np.where(ruling.open, values, np.nan))
    chosen = (decide.choose(task, scores) & ruling.open) | ruling.chosen
    if not task.multi_label:
        # Labels that the deciding stage left out keep their estimated share, so a lone contender does not get 1.0.
        deciding = reached[np.arange(len(chosen)), chosen.argmax(1)]
        scores[reached < deciding[:, None]], reached = np.nan, deciding
    if not (certificate or task.has_rules):
        return decide.Judgement(scores, chosen, truncated)
    names = np.array([*(stage.name.lower() for stage in Stage), "exact" if certificate else "model"])
    return decide.Judgement(
        scores, chosen, truncated, np.where(ruling.names.astype(bool), ruling.names, names[reached])
    )


def _settle(cascade: "Cascade", stages: Stages, premises: Premises, meter: Meter) -> "Settled":
    def ask(stage: Stage, wanted: np.ndarray) -> np.ndarray:
        return decide.deciding(stages.task, stages.score(stage, premises, wanted, meter))

    embeddings = stages.embed(premises, meter) if cascade.head else np.zeros((len(premises), 0))
    return cascade.settle(cascade.features(embeddings), stages.prices().pairs(stages.lengths(premises)), ask)
