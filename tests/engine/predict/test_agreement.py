"""--agreement through the command and the API, on tiny models."""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny

from engine import Classifier, Task, UsageError

LABELS = ["zoo", "bank", "war", "sport", "money"]
TEXTS = [*tiny.corpus(1500), None, " ".join(tiny.WORDS[:200])]


@pytest.mark.parametrize("multi_label", [False, True])
def test_a_certified_run_and_the_next_night(model, tmp_path, multi_label):
    task = Task.from_labels(LABELS, multi_label=multi_label)
    exact = Classifier(task, model=model, long_text="truncate").classify(TEXTS)
    classifier = Classifier(task, model=model, long_text="truncate", agreement=0.9, plan=tmp_path)
    first, second = classifier.classify(TEXTS), classifier.classify(TEXTS)
    for table, plan in ((first, "fitted"), (second, "stored")):
        record = json.loads(table.schema.metadata[b"nli-engine"])["agreement"]
        assert (record["plan"], list(record["recall"])) == (plan, LABELS)
        assert record["lower_bound"] >= 0.9
        assert (
            np.mean(
                [a == b for a, b in zip(table["prediction"].to_pylist(), exact["prediction"].to_pylist(), strict=True)]
            )
            >= 0.9
        )
        assert table["prediction_status"] == exact["prediction_status"]
    assert classifier.classify(TEXTS) == second

    stages = (first["decided_by"].flatten()[0] if multi_label else first["decided_by"]).to_numpy()
    assert {"exact", None} < set(stages) <= {"exact", "embedding", "prior", "shared", "int8", "pairs", None}
    np.testing.assert_allclose(tiny.scores(first)[stages == "exact"], tiny.scores(exact)[stages == "exact"], atol=1e-6)
    if not multi_label:
        assert first["confidence"].to_pylist()[:1500] == np.nanmax(tiny.scores(first)[:1500], axis=1).tolist()
        assert np.isnan(tiny.scores(first)[stages == "int8"]).any()


def test_a_small_corpus_is_scored_exactly_and_says_so(classify, tmp_path):
    pq.write_table(pa.table({"text": TEXTS[:50]}), tmp_path / "in.parquet")
    run = classify("in.parquet", "--agreement", 0.95, "--summary", "run.json")
    assert "Scoring exactly: 50 texts are too few" in run.err
    assert json.loads((tmp_path / "run.json").read_text())["agreement"]["certified"] is False
    assert set(pq.read_table(tmp_path / "in.classified.parquet")["decided_by"].to_pylist()) == {"exact"}


def test_a_corpus_of_a_few_repeated_texts_is_scored_exactly(model, tmp_path):
    table = Classifier(Task.from_labels(LABELS), model=model, agreement=0.9, plan=tmp_path).classify(TEXTS[:3] * 600)
    assert set(table["decided_by"].to_pylist()) == {"exact"}


def test_a_damaged_plan_is_fitted_again_and_holds_no_text(model, tmp_path):
    classifier = Classifier(Task.from_labels(LABELS), model=model, agreement=0.9, plan=tmp_path)
    first = classifier.classify([f"confidential {text}" for text in TEXTS])
    (plan,) = tmp_path.iterdir()
    assert b"confidential" not in plan.read_bytes()
    plan.write_bytes(plan.read_bytes()[:1000])
    assert classifier.classify(first["text"]) == first


def test_refusals(model):
    task = Task.from_labels(LABELS)
    with pytest.raises(UsageError, match="more than once"):
        Classifier(task, model=model, agreement=0.9).stream(pa.table({"text": ["ok"]}))
    with pytest.raises(UsageError, match="between 0 and 1"):
        Classifier(task, model=model, agreement=95)
    with pytest.raises(UsageError, match="Leave out --precision"):
        Classifier(task, model=model, agreement=0.9, precision="int8")
