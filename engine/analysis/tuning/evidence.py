"""The labelled rows' logits for every wording of every label."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from engine.analysis.known.labelled import Labelled
from engine.io import Count, showing
from engine.model import ChunkBudget, Scorer, unscored
from engine.predict import Ruling, apply_rules, deciding
from engine.runtime import Meter
from engine.settings import DEFAULT_TEMPLATE
from engine.task import Task, fill_template
from engine.text import Premises

STOCK_TEMPLATES = (DEFAULT_TEMPLATE, "This example is {}.", "The topic of this text is {}.", "This text expresses {}.")


@dataclass(frozen=True)
class Evidence:
    """A label's first wording is its current one."""

    wordings: list[list[str]]
    logits: list[np.ndarray]  # for each label, [rows, wordings]
    ruling: Ruling
    truth: np.ndarray  # [rows, labels]

    def take(self, rows: np.ndarray) -> "Evidence":
        return Evidence(self.wordings, [table[rows] for table in self.logits], self.ruling.take(rows), self.truth[rows])

    def picked(self, picks: list[int]) -> np.ndarray:
        return np.column_stack([table[:, pick] for table, pick in zip(self.logits, picks, strict=True)])


def gather(task: Task, wordings: list[list[str]], rows: Labelled, scorer: Scorer, meter: Meter) -> Evidence:
    """The labels' first wordings are scored as one task, then their second ones, and so on.

    In the shared layout a score depends on the words that all hypotheses have in common, so each such set gets the
    scores that `classify` would give it. `scorer` has a cache, and no pair is scored twice.
    """
    sets = [tuple(own[rank % len(own)] for own in wordings) for rank in range(max(map(len, wordings)))]
    pieces = []
    with showing(done := Count(), len(rows)):
        for piece in ChunkBudget.of(scorer, task.hypotheses).pieces(rows.premises, len(sets)):
            place = {premise: index for index, premise in enumerate(dict.fromkeys(rows.premises[row] for row in piece))}
            some, order = Premises(list(place)), [place[rows.premises[row]] for row in piece]
            ruling = apply_rules(task, scorer, some, unscored(len(some), len(task.labels)), meter)
            logits = np.stack([deciding(task, scorer.score(some, own, ruling.open, meter)) for own in sets], -1)
            pieces.append([part[order] for part in (logits, ruling.open, ruling.chosen, ruling.names)])
            done.done += len(piece)
    logits, *ruled = (np.concatenate(parts) for parts in zip(*pieces, strict=True))
    return Evidence(
        wordings, [logits[:, label, : len(own)] for label, own in enumerate(wordings)], Ruling(*ruled), rows.truth
    )


def wordings_of(task: Task) -> list[list[str]]:
    """Each label's own first. A task with nothing else to try gets the stock templates."""
    found = [[label.hypothesis, *label.alternatives] for label in task.labels]
    is_plain = task.hypotheses == Task.from_labels(task.names).hypotheses
    if all(len(set(own)) == 1 for own in found) and (is_plain or not task.multi_label):
        found = [
            [*own, *(fill_template(template, name) for template in STOCK_TEMPLATES)]
            for name, own in zip(task.names, found, strict=True)
        ]
    owners = Counter(wording for own in found for wording in set(own))  # two labels may not end with one hypothesis
    return [
        list(dict.fromkeys([first, *(other for other in others if owners[other] == 1)])) for first, *others in found
    ]
