"""`none_label` in a single-label task."""

import json
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import tiny
from scipy import special

from engine import Classifier, Label, Rule, Task, evaluate, tune
from engine.task.writing import write_task

NAMES = ["zoo", "bank"]
TEXTS = tiny.corpus(1500)


@pytest.fixture(scope="module")
def alone(model):
    """Each label's own score."""
    return tiny.scores(Classifier(Task.from_labels(NAMES, multi_label=True), model=model).classify(TEXTS))


@pytest.fixture(scope="module")
def task(alone):
    return Task.from_labels(NAMES, none_label="other", none_threshold=float(np.quantile(alone.max(1), 0.3001)))


@pytest.fixture(scope="module")
def right(alone, task):
    return np.where(alone.max(1) >= task.none_threshold, np.array(NAMES)[alone.argmax(1)], "other")


def test_it_is_predicted_when_no_label_reaches_the_threshold_and_costs_no_pair(model, task, right, tmp_path):
    (tmp_path / "in.txt").write_text("\n".join(TEXTS))
    summary = Classifier(task, model=model).classify_file(tmp_path / "in.txt")
    table = pq.read_table(tmp_path / "in.classified.parquet")
    assert np.mean(table["prediction"].to_numpy() == right) > 0.998
    assert (summary["pairs_scored"], summary["labels"]["other"]) == (2 * len(TEXTS), pytest.approx(450, abs=2))
    np.testing.assert_allclose(tiny.scores(table).sum(1), 1, atol=1e-6)
    write_task(task, tmp_path)
    assert Task.load(tmp_path / "task.yaml") == task


def test_it_is_what_rules_leave(model):
    task = Task(
        tuple(Label(name, f"About {name}.", rules=(Rule("no", False, "never"),)) for name in NAMES), none_label="other"
    )
    assert Classifier(task, model=model).classify("never")["prediction"].to_pylist() == ["other"]


def test_it_is_a_row_in_the_metrics_however_labels_are_written(model, task, right):
    names = {"text": TEXTS[:100], "label": right[:100]}
    flags = {"text": TEXTS[:100], **{name: right[:100] == name for name in NAMES}}
    for rows in (names, flags):
        assert evaluate(rows, task, model=model)["labels"]["other"]["f1"] == 1


@pytest.mark.parametrize("blend", [False, True])
def test_tune_moves_it(model, task, right, tmp_path, blend):
    start = replace(task, none_threshold=float(special.expit(task.none_logit - 2)))
    result = tune({"text": TEXTS[:200], "label": right[:200]}, tmp_path / "tuned.yaml", start, model=model, blend=blend)
    rest = {"text": TEXTS[200:500], "label": right[200:500]}
    assert result["gain"] > 0.2
    assert evaluate(rest, tmp_path / "tuned.yaml")["labels"]["other"]["f1"] > 0.8


def test_a_blend_without_labels_keeps_its_share(model, task, tmp_path):
    tune(None, tmp_path / "tuned.yaml", task, model=model, unlabelled=TEXTS)
    predictions = Classifier(tmp_path / "tuned.yaml").classify(TEXTS)["prediction"].to_numpy()
    assert np.mean(predictions == "other") == pytest.approx(0.3, abs=0.08)


def test_under_agreement(model, task, right, tmp_path):
    table = Classifier(task, model=model, agreement=0.9, plan=tmp_path).classify(TEXTS)
    assert json.loads(table.schema.metadata[b"nli-engine"])["agreement"]["certified"]
    assert np.mean(table["prediction"].to_numpy() == right) >= 0.9
