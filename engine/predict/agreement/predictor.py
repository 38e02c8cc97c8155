"""The predictor of a run under --agreement: the rules, then the certified cascade."""

from dataclasses import replace

import numpy as np

from engine.model import ScoreCache, any_truncated, unscored
from engine.predict.agreement.cascade import Cascade, Settled, stage_name
from engine.predict.agreement.certifying import Certificate
from engine.predict.agreement.stages import Stage, Stages
from engine.predict.predictions import Predictions, decide, deciding
from engine.predict.rules import apply_rules
from engine.runtime import Meter
from engine.text import Premises
from export.identity import digest

EXACT = len(Stage)  # the stage of a row whose open labels were all scored as pairs


class CascadePredictor:
    def __init__(self, stages: Stages, certificate: Certificate, memory: ScoreCache | None = None) -> None:
        self.task, self._stages, self._certificate, self._memory = stages.task, stages, certificate, memory
        self.budget = stages.budget.scaled(certificate.cost)
        self.identity = digest(
            stages.identity(drafts=bool(certificate.cascade)).hex(), certificate.summary, certificate.plan
        )

    def predict(self, premises: Premises, meter: Meter) -> Predictions:
        task, scorer, cascade = self.task, self._stages.exact.remembering(self._memory), self._certificate.cascade
        logits = unscored(len(premises), len(task.labels))
        for row, premise in enumerate(premises.items):
            logits[row] = self._certificate.known.get(premise.key(), logits[row])
        ruling = apply_rules(task, scorer, premises, logits, meter)
        # The cascade was certified without rules. Scoring exactly the rows that a rule caught can only add agreement.
        drafted = ruling.open.all(1) & np.isnan(logits["entailment"]).any(1) & (cascade is not None)
        scorer.fill(logits, premises, task.hypotheses, ruling.open & ~drafted[:, None], meter)

        values, truncated = deciding(task, logits).astype(np.float64), any_truncated(logits)
        reached, shifts = np.full(logits.shape, EXACT), self._stages.shifts(premises, meter, self._memory)
        for row in np.flatnonzero(drafted).tolist():
            if (draft := self._certificate.drafts.get(premises.items[row].key())) is not None:
                values[row], reached[row], truncated[row] = deciding(task, draft), Stage.INT8, draft["truncated"].any()
                drafted[row] = False
        if cascade and drafted.any():
            settled = self._settle(cascade, rest := premises.take(np.flatnonzero(drafted)), shifts[drafted], meter)
            values[drafted], reached[drafted] = settled.logits, settled.stages
            truncated[drafted] = scorer.arranger.truncates(rest, task.hypotheses)
        predictions = decide(task, values + shifts, ruling, truncated)
        if not task.multi_label:
            # Labels that the deciding stage left out keep their estimated share, so a lone contender does not get 1.0.
            winner = reached[np.arange(len(reached)), predictions.chosen.argmax(1)]
            predictions.scores[reached < winner[:, None]], reached = np.nan, winner
        names = [stage_name(stage, cascade) for stage in Stage]
        return replace(predictions, stages=np.array([*names, "exact"])[reached])

    def _settle(self, cascade: Cascade, premises: Premises, shifts: np.ndarray, meter: Meter) -> Settled:
        stages = self._stages

        def ask(stage: Stage, wanted: np.ndarray) -> np.ndarray:
            return deciding(self.task, stages.score(stage, premises, wanted, meter, self._memory))

        embeddings = stages.embed(premises, meter) if cascade.head else np.zeros((len(premises), 0))
        return cascade.settle(
            cascade.features(embeddings), stages.prices().pairs(stages.lengths(premises)), shifts, ask
        )
