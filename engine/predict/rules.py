"""Applies a task's rules. A hypothesis is scored once, and only for rows whose outcome still depends on it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.model import Scorer, unscored
from engine.runtime import Meter
from engine.task import Rule, Task
from engine.text import Premises


@dataclass(frozen=True)
class Ruling:
    open: np.ndarray  # [premises, labels]: left to the model's scores
    chosen: np.ndarray  # [premises, labels]: picked by rules
    names: np.ndarray  # the rule that decided, or None: [premises], or [premises, labels] for multi-label

    def pin(self, scores: np.ndarray, labels: slice | list[int] = slice(None)) -> np.ndarray:
        """The scores for `labels`, with ±inf where a rule decided, so that no threshold or rival can change that."""
        return np.where(self.open[:, labels], scores, np.where(self.chosen[:, labels], np.inf, -np.inf))

    def take(self, rows: np.ndarray) -> "Ruling":
        return Ruling(self.open[rows], self.chosen[rows], self.names[rows])


def apply_rules(task: Task, scorer: Scorer, premises: Premises, logits: np.ndarray, meter: Meter) -> Ruling:
    """`logits` is [premises, labels] of LOGITS. What it knows is used, and what the rules score is added to it."""
    conditions = _Conditions(task, scorer, premises, logits, meter)
    open, chosen, names = np.ones(logits.shape, bool), np.zeros(logits.shape, bool), np.full(logits.shape, None)

    def apply(column: int, rules: Sequence[Rule]) -> None:
        for rule in rules:
            caught = conditions.hold(rule, open[:, column])
            open[caught, column], chosen[caught, column], names[caught, column] = False, rule.then, rule.name
            if rule.then and not task.multi_label:
                open[caught], names[caught] = False, rule.name

    # Rules that can only rule a label out wait until it is known that no other label is picked outright.
    picking = [
        max((place + 1 for place, rule in enumerate(label.rules) if rule.then), default=0) for label in task.labels
    ]
    for column, label in enumerate(task.labels):
        apply(column, label.rules[: picking[column]])
    for column, label in enumerate(task.labels):
        apply(column, label.rules[picking[column] :])
    if task.multi_label:
        return Ruling(open, chosen, names)

    # With one label left, or none, the model has nothing to decide. The first label's rule gets the credit.
    settled = open.sum(1) <= 1
    first = names[np.arange(len(open)), open.argmin(1)]
    return Ruling(
        open & ~settled[:, None], chosen | (open & settled[:, None]), np.where(settled, first, np.array(None))
    )


class _Conditions:
    def __init__(self, task: Task, scorer: Scorer, premises: Premises, logits: np.ndarray, meter: Meter) -> None:
        self._scorer, self._premises, self._meter = scorer, premises, meter
        # Apart from the labels' own, so that adding a rule leaves the shared layout's trunk as it was.
        extra = task.rule_hypotheses
        self._tables = (task.hypotheses, logits), (extra, unscored(len(premises), len(extra)))

    def hold(self, rule: Rule, rows: np.ndarray) -> np.ndarray:
        """Those of `rows`, [premises] of bool, that meet all the rule's conditions."""
        holds = rows.copy()
        if rule.matches or rule.contains:
            holds[rows] = [rule.fits(self._premises.items[row].text) for row in np.flatnonzero(rows).tolist()]
        claims = [(hypothesis, True) for hypothesis in rule.entails] + [
            (hypothesis, False) for hypothesis in rule.not_entails
        ]
        for scoring in (False, True):  # first with what is known already
            for hypothesis, expected in claims:
                margins = self._margins(hypothesis, holds & scoring)
                holds &= np.isnan(margins) | ((margins >= 0) == expected)
        return holds

    def _margins(self, hypothesis: str, rows: np.ndarray) -> np.ndarray:
        hypotheses, logits = next(table for table in self._tables if hypothesis in table[0])
        column, wanted = hypotheses.index(hypothesis), np.zeros(logits.shape, bool)
        wanted[:, column] = rows & np.isnan(logits["margin"][:, column])
        self._scorer.fill(logits, self._premises, hypotheses, wanted, self._meter)
        close = wanted & (np.abs(logits["margin"]) < 2 * self._scorer.near_tie)
        self._scorer.rescore(logits, self._premises, hypotheses, close, self._meter)
        return logits["margin"][:, column]
