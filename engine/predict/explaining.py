"""Finds the part of a text on which a label most rests: the one without which the label's logit is lowest."""

import math
from collections.abc import Sequence
from itertools import islice, pairwise
from typing import NamedTuple

import numpy as np
import regex

from engine.model import Scorer
from engine.predict.predictions import Predictions, deciding
from engine.runtime import Meter
from engine.task import Task
from engine.text import Part, Premise, Premises

SHORT_WORDS = 40  # a longer text is explained by a sentence
WORD_TRIALS, SENTENCE_TRIALS = 16, 8  # deletions that are scored in a round
PHRASE_SHARE = 1 / 6  # of a short text's words
CASES_AT_ONCE = 200
UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}"
WORD = regex.compile(rf"\p{{Thai}}{{1,4}}|[{UNSPACED}]|[^\s{UNSPACED}]+")
# A full stop ends no sentence after an initial or a title, or before a small letter.
SENTENCE_END = regex.compile(r"""(?<!\b(?:\p{Lu}|Mrs?|Ms|Dr|St))[.!?…]+["'”’)]*+(?=\s++\P{Ll})|[。！？]+|\n\s*\n""")

Span = tuple[int, int]


class Passage(NamedTuple):
    text: str
    start: int  # in characters of the text column
    end: int


def find_evidence(
    scorer: Scorer, task: Task, premises: Sequence[Premise], predictions: Predictions, meter: Meter
) -> dict[tuple[int, int], Passage]:
    """By premise and label, for the predicted labels. A label that a rule gave, and the none label, have none."""
    wanted = predictions.chosen & np.array(task.hypotheses, bool) & predictions.ruling.open
    cases, found = [(int(row), int(label)) for row, label in np.argwhere(wanted)], dict[tuple[int, int], Passage]()
    for first in range(0, len(cases), CASES_AT_ONCE):
        searches = {case: _Search(premises[case[0]]) for case in cases[first : first + CASES_AT_ONCE]}
        while trials := {case: spans for case, search in searches.items() if len(spans := search.trials()) > 1}:
            shortened = [without_span(premises[row], span) for (row, _), spans in trials.items() for span in spans]
            labels = np.array([label for (_, label), spans in trials.items() for _ in spans])
            asked = labels[:, None] == np.arange(len(task.labels))
            logits = iter(deciding(task, scorer.score(Premises(shortened), task.hypotheses, asked, meter))[asked])
            for case, spans in trials.items():
                searches[case].narrow(spans[int(np.argmin(list(islice(logits, len(spans)))))])
        found |= {case: search.evidence() for case, search in searches.items()}
    return found


def without_span(premise: Premise, span: Span) -> Premise:
    """`span` is in the premise's first text. Its context stays."""
    offset, (start, end) = _first_text(premise)[0], span
    text = premise.string[offset:]
    end += text[end : min(end + 1, _first_text(premise)[1] - offset)] == " " and text[max(start - 1, 0) : start] in (
        "",
        " ",
    )
    parts = tuple((edge - (end - start) * (edge > offset), kind) for edge, kind in premise.parts)
    return Premise(premise.string[: offset + start] + text[end:], parts)


def _first_text(premise: Premise) -> Span:
    starts = [0, *(end for end, _ in premise.parts)]
    spans = ((start, end) for start, (end, kind) in zip(starts, premise.parts, strict=False) if kind == Part.TEXT)
    return next((span for span in spans if premise.string[slice(*span)].strip()), (0, len(premise.string)))


class _Search:
    """Among sentences it narrows down round by round, so a long text costs a few readings and not one for each."""

    def __init__(self, premise: Premise) -> None:
        self._text = premise.string[slice(*_first_text(premise))]
        self._units = [match.span() for match in WORD.finditer(self._text)] or [(0, len(self._text))]
        sentences = self._sentences() if len(self._units) > SHORT_WORDS else []
        self._by_sentence = len(sentences) > 1
        self._units = sentences if self._by_sentence else self._units

    def trials(self) -> list[Span]:
        units = self._units
        if self._by_sentence:
            size = step = math.ceil(len(units) / SENTENCE_TRIALS)
        else:
            size, step = math.ceil(len(units) * PHRASE_SHARE), math.ceil(len(units) / WORD_TRIALS)
        starts = range(0, len(units) - size + step, step)
        return [(units[start][0], units[min(start + size, len(units)) - 1][1]) for start in starts]

    def narrow(self, span: Span) -> None:
        inside = [unit for unit in self._units if span[0] <= unit[0] < span[1]]
        self._units = inside if self._by_sentence else [span]

    def evidence(self) -> Passage:
        start, end = self._units[0]
        return Passage(self._text[start:end], start, end)

    def _sentences(self) -> list[Span]:
        edges = [0, *(match.end() for match in SENTENCE_END.finditer(self._text)), len(self._text)]
        pieces = ((start, self._text[start:end]) for start, end in pairwise(edges))
        return [
            (start + len(piece) - len(piece.lstrip()), start + len(piece.rstrip()))
            for start, piece in pieces
            if piece.strip()
        ]
