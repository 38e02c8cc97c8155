"""The labelled rows' logits for every wording of every label."""

import logging
import math
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from engine.analysis.known.labelled import Labelled
from engine.io import Count, showing
from engine.model import ChunkBudget, Scorer, unscored
from engine.predict import Ruling, apply_rules, deciding
from engine.runtime import Meter
from engine.settings import DEFAULT_TEMPLATE
from engine.task import Task, fill_template
from engine.text import Premise, Premises

log = logging.getLogger(__name__)

PILOTS_A_CHUNK = 5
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

    def picked(self, picks: list[int] | None = None) -> np.ndarray:
        """[rows, labels], by default for the current wordings."""
        picks = picks or [0] * len(self.logits)
        return np.column_stack([table[:, pick] for table, pick in zip(self.logits, picks, strict=True)])


def gather(
    task: Task, wordings: list[list[str]], rows: Labelled, scorer: Scorer, meter: Meter, what: str = ""
) -> Evidence:
    """The labels' first wordings are scored as one task, then their second ones, and so on.

    In the shared layout a score depends on the words that all hypotheses have in common, so each such set gets the
    scores that `classify` would give it. `scorer` has a cache, and no pair is scored twice.
    """
    sets = [tuple(own[rank % len(own)] for own in wordings) for rank in range(max(map(len, wordings)))]
    scorer, pieces = scorer.for_task(task), []
    for piece in _paced(ChunkBudget.of(scorer, task.hypotheses).scaled(len(sets)), rows.premises, what):
        place = {premise: index for index, premise in enumerate(dict.fromkeys(piece))}
        some, order = Premises(list(place)), [place[premise] for premise in piece]
        ruling = apply_rules(task, scorer, some, unscored(len(some), len(task.labels)), meter)
        logits = np.stack([deciding(task, scorer.score(some, own, ruling.open, meter)) for own in sets], -1)
        pieces.append([part[order] for part in (logits, ruling.open, ruling.chosen, ruling.names)])
    logits, *ruled = (np.concatenate(parts) for parts in zip(*pieces, strict=True))
    tables = [logits[:, label, : len(own)] for label, own in enumerate(wordings)]
    return Evidence(wordings, tables, Ruling(*ruled), rows.truth)


def score_all(task: Task, premises: list[Premise], scorer: Scorer, meter: Meter, what: str = "") -> np.ndarray:
    """[premises, labels], whatever the rules say."""
    scorer, found = scorer.for_task(task), []
    for piece in _paced(ChunkBudget.of(scorer, task.hypotheses), premises, what):
        wanted = np.ones((len(piece), len(task.labels)), bool)
        found.append(deciding(task, scorer.score(Premises(piece), task.hypotheses, wanted, meter)))
    return np.concatenate(found)


def own_wordings(task: Task) -> list[list[str]]:
    return [[hypothesis] for hypothesis in task.hypotheses]


def _paced(budget: ChunkBudget, premises: list[Premise], what: str) -> Iterator[list[Premise]]:
    """The premises in pieces. The first is small, and its time says how long scoring `what` will take."""
    first, started = len(budget.scaled(PILOTS_A_CHUNK).pieces(premises)[0]), time.monotonic()
    with showing(done := Count(), len(premises)):
        yield premises[:first]
        done.done, rest = first, premises[first:]
        if what:
            seconds = (
                (time.monotonic() - started) * sum(map(budget.cost, premises)) / sum(map(budget.cost, premises[:first]))
            )
            log.info(
                "Scoring %s. That will take %s.",
                what,
                f"about {seconds / 60:.0f} minutes" if seconds > 90 else f"about {math.ceil(seconds / 5) * 5} seconds",
            )
        for piece in budget.pieces(rest):
            yield [rest[row] for row in piece]
            done.done += len(piece)


def wordings_of(task: Task) -> list[list[str]]:
    """Each label's own first. A task with nothing else to try gets the stock templates."""
    found = [[label.hypothesis, *label.alternatives] for label in task.own_labels]
    is_plain = all(label.hypothesis == fill_template(DEFAULT_TEMPLATE, label.name) for label in task.own_labels)
    if all(len(set(own)) == 1 for own in found) and (is_plain or not task.multi_label):
        found = [
            [*own, *(fill_template(template, name) for template in STOCK_TEMPLATES)]
            for name, own in zip(task.names, found, strict=False)
        ]
    owners = Counter(wording for own in found for wording in set(own))  # two labels may not end with one hypothesis
    found += [[""]] * task.competes_with_none
    return [
        list(dict.fromkeys([first, *(other for other in others if owners[other] == 1)])) for first, *others in found
    ]
