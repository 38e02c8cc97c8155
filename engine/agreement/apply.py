"""Scores a chunk's premises under a certificate."""

import numpy as np

from engine import decide
from engine.agreement.certify import Certificate
from engine.agreement.stages import Stage, Stages
from engine.logits import any_truncated, unscored
from engine.runner import Meter
from engine.scoring import Premises

NAMES = np.array([*(stage.name.lower() for stage in Stage), "exact"])
EXACT = len(Stage)


def judge(certificate: Certificate, stages: Stages, premises: Premises, meter: Meter) -> decide.Judgement:
    task, cascade = stages.task, certificate.cascade
    exact, sampled = unscored(len(premises), len(task.labels)), np.zeros(len(premises), bool)
    for row, premise in enumerate(premises.items):
        if (known := certificate.known.get(premise.key())) is not None:
            exact[row], sampled[row] = known, True
    rest = Premises([premise for premise, known in zip(premises.items, sampled, strict=True) if not known])
    if cascade is None:
        exact[~sampled] = stages.score(Stage.PAIRS, rest, np.ones(exact[~sampled].shape, bool), meter)
    logits, reached, truncated = (
        decide.deciding(task, exact).astype(np.float64),
        np.full(exact.shape, EXACT),
        any_truncated(exact),
    )

    if cascade and len(rest):
        embeddings = stages.embed(rest, meter) if cascade.head else np.zeros((len(rest), 0))
        settled = cascade.settle(
            cascade.features(embeddings),
            lambda stage, wanted: decide.deciding(task, stages.score(stage, rest, wanted, meter)),
        )
        logits[~sampled], reached[~sampled] = settled.logits, settled.stages
        truncated[~sampled] = stages.exact.arranger.truncates(rest, task.hypotheses)

    scores = decide.scores_of(task, logits)
    chosen = decide.choose(task, scores)
    if not task.multi_label:
        # Labels that the deciding stage left out keep their estimated share, so a lone contender does not get 1.0.
        deciding = reached[chosen]
        scores[reached < deciding[:, None]], reached = np.nan, deciding
    return decide.Judgement(scores, chosen, truncated, NAMES[reached])
