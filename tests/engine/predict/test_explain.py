"""`--explain`."""

import html
import re

import numpy as np
import pyarrow as pa
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from engine import Classifier, Label, Task, evaluate
from engine.model.logits import unscored
from engine.predict.explaining import find_evidence, without_span
from engine.predict.predictions import Predictions
from engine.predict.rules import Ruling
from engine.runtime.runner import Meter
from engine.text.premises import Premise, Renderer

LABELS = ["zoo", "bank"]


class Lions:
    """A scorer whose logit is the number of lions in the premise."""

    pairs = 0

    def score(self, premises, hypotheses, wanted, meter):
        logits = unscored(*wanted.shape)
        logits["entailment"][wanted] = [premise.string.count("lion") for premise in premises.items]
        self.pairs += wanted.sum()
        return logits


def evidence(premise, scorer=None):
    chosen = np.array([[True, False]])
    predictions = Predictions(chosen, chosen, chosen, Ruling(chosen, ~chosen, chosen), chosen)
    return find_evidence(scorer or Lions(), Task.from_labels(LABELS), [premise], predictions, Meter())[0, 0]


@given(st.integers(0, 38), st.integers(0, 38), st.sampled_from(["word ", "字"]))
def test_a_short_text_is_explained_by_a_few_words(before, after, filler):
    text = f"{filler * before}lion {filler * after}"
    found = evidence(Premise(text))
    assert "lion" in found.text and text[found.start : found.end] == found.text and len(found.text) <= len(text) / 3 + 8


@given(st.integers(0, 300))
def test_a_long_text_is_explained_by_a_sentence_in_a_few_rounds(place):
    sentences, scorer = ["Nothing is here."] * 300, Lions()
    sentences.insert(place, "Mr. J. Smith saw a lion, i.e. a cat!")
    assert evidence(Premise(" ".join(sentences)), scorer).text == sentences[place] and scorer.pairs <= 24


def test_offsets_are_in_the_text_and_never_in_its_context():
    row = pa.table({"before": ["lion lion"], "text": ["😀 a lion roars"]})
    (premise,) = Renderer(row.schema, "{before}: {text} ({before})", None).render(row)
    assert evidence(premise) == ("lion", 4, 8) and without_span(premise, (4, 8)).text == "😀 a roars"


@pytest.mark.parametrize("multi_label", [False, True])
def test_explaining_adds_a_column_and_changes_no_other(model, multi_label):
    labels = (Label("zoo", "A zoo.", threshold=0.01), Label("bank", "A bank.", threshold=0.01))
    texts, task = [*tiny.corpus(8), ""], Task(labels, multi_label=True) if multi_label else LABELS
    plain, explained = (Classifier(task, model=model, explain=explain).classify(texts) for explain in (False, True))
    assert explained.drop_columns("evidence").equals(plain) and explained["evidence"][-1].as_py() is None
    for row in explained.to_pylist()[:-1]:
        spans = row["evidence"] if multi_label else [row["evidence"]]
        assert not multi_label or [span["label"] for span in spans] == row["prediction"]
        assert spans and all(row["text"][span["start"] : span["end"]] == span["text"] for span in spans)


def test_the_error_report_marks_the_evidence(model, tmp_path):
    texts = tiny.corpus(5)
    result = Classifier(LABELS, model=model, explain=True).classify(texts).to_pylist()
    wrong = [LABELS[row["prediction"] == "zoo"] for row in result]
    evaluate({"text": texts, "label": wrong}, LABELS, model=model, report=tmp_path / "r.html")
    marked = re.findall("<mark>(.*?)</mark>", (tmp_path / "r.html").read_text())
    assert sorted(map(html.unescape, marked)) == sorted(row["evidence"]["text"] for row in result)
