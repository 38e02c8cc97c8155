"""The Python API with the real pandas, Polars, DuckDB, datasets, scikit-learn and transformers."""

import os
import pickle

import datasets
import duckdb
import numpy as np
import pandas as pd
import polars
import pytest
import tiny
import torch
import transformers
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import training.settings
from engine import Classifier, Estimator, Task, UsageError, pipeline
from engine.settings import commands, keywords  # keep
from engine.settings.groups import Settings

LABELS, TEXTS = ["zoo", "bank", "war"], tiny.corpus(6)


@pytest.fixture(scope="module")
def classifier(model):
    return Classifier(LABELS, model=model, threads=1)  # so that no test depends on how many ran before it


def confidence(classifier, texts):
    return pytest.approx(classifier.classify(list(texts))["confidence"].to_pylist(), abs=1e-5)


@pytest.mark.parametrize("rows", [[4, 1, 2], slice(2, None), slice(None, None, -2)])
def test_a_series_keeps_its_index(classifier, rows):
    frame = pd.DataFrame({"body": TEXTS}).iloc[rows].copy()
    frame["p"] = classifier.classify(frame["body"]).to_pandas()["confidence"]
    assert frame["p"].tolist() == confidence(classifier, frame["body"])


def test_polars_and_duckdb(classifier):
    frame = polars.DataFrame({"text": TEXTS})
    assert polars.from_arrow(classifier.classify(frame))["confidence"].to_list() == confidence(classifier, TEXTS)
    for classify in (classifier.classify, classifier.stream):
        labelled = classify(duckdb.connect().sql("SELECT text FROM frame"))
        found = duckdb.connect().from_arrow(labelled).select("confidence").fetchall()
        assert [value for (value,) in found] == confidence(classifier, TEXTS)


@pytest.mark.parametrize("options", [{}, {"batched": True}, {"batched": True, "num_proc": 2}])
def test_datasets_map(classifier, options):
    data = datasets.Dataset.from_dict({"text": ["", *TEXTS], "id": range(7)})
    mapped = data.map(classifier, **options)
    assert list(mapped["id"]) == list(range(7)) and list(mapped["confidence"])[1:] == confidence(classifier, TEXTS)
    assert classifier.classify(data.select([3, 1]))["id"].to_pylist() == [3, 1]


def test_a_classifier_is_pickled_and_closed(model):
    with Classifier({"zoo": "It is a zoo.", "bank": "It is a bank."}, model=model, prefix="x_") as classifier:
        assert pickle.loads(pickle.dumps(classifier)).classify(TEXTS) == classifier.classify(TEXTS)
    with pytest.raises(UsageError, match="closed"):
        classifier.classify(TEXTS)


def test_an_estimator_in_scikit_learns_tools(model, classifier):
    rows = tiny.topics(60).to_pandas()
    X, y, estimator = rows["text"], rows["label"], Estimator(LABELS, model=model, blend=False)
    assert estimator.predict(X).tolist() == classifier.classify(X)["prediction"].to_pylist()
    steps = make_pipeline(FunctionTransformer(lambda texts: texts.str.lower()), estimator)
    assert np.isfinite(cross_val_score(steps, X, y, cv=2, scoring="neg_log_loss", error_score="raise")).all()
    search = GridSearchCV(steps, {"estimator__blend": [False, True]}, cv=2, error_score="raise").fit(X, y)
    assert search.best_params_ == {"estimator__blend": True} and search.classes_.tolist() == sorted(LABELS)
    assert (search.classes_[search.predict_proba(X).argmax(1)] == search.predict(X)).all()
    assert (pickle.loads(pickle.dumps(search.best_estimator_[-1])).predict(X.str.lower()) == search.predict(X)).all()
    with pytest.raises(UsageError, match="did you mean 'blend'"):
        estimator.set_params(blnd=True)


def test_an_estimator_takes_codes_indicators_or_no_labels(model):
    rows = tiny.topics(40).to_pydict()
    codes = np.array([{"zoo": 2, "bank": 10, "war": 1}[name] for name in rows["label"]])
    fitted = Estimator({"2": "A zoo.", "10": "A bank.", "1": "A war."}, model=model).fit(rows["text"], codes)
    assert fitted.classes_.tolist() == [1, 2, 10] and fitted.score(rows["text"], codes) > 0.5
    flags = np.array([[name == label for label in LABELS] for name in rows["label"]], int)
    fitted = Estimator(Task.from_labels(LABELS, multi_label=True), model=model).fit(rows["text"], flags)
    assert fitted.predict(rows["text"]).shape == fitted.predict_proba(rows["text"]).shape == flags.shape
    assert Estimator(LABELS, model=model).fit(tiny.corpus(300)).task_.blend


@pytest.mark.parametrize("loaded", [(), ("tokenizer",), ("model", "tokenizer")])
def test_a_script_for_transformers_runs_after_changing_the_import(model, loaded):
    network, tokenizer = tiny.load(model)
    if "model" in loaded:
        network.classifier.bias.data += 1  # as by training, so that its name no longer leads to it
        network.classifier.weight.data *= -1
    parts = {"model": network if "model" in loaded else str(model), "tokenizer": tokenizer if loaded else str(model)}
    options = {
        "dtype": torch.float32,
        "device": "cpu",
        "token": "x",
        "use_fast": True,
        "batch_size": 4,
        "num_workers": 0,
    }
    ours, theirs = (
        make("zero-shot-classification", **parts, **options)(TEXTS[:2], LABELS, truncation=True, multi_label=True)
        for make in (pipeline, transformers.pipeline)
    )
    assert ours == [row | {"scores": pytest.approx(row["scores"], abs=1e-4)} for row in theirs]
    assert os.environ.get("HF_TOKEN") != "x"


def test_a_pipeline_truncates_when_asked_and_refuses_a_misspelling(model):
    classify, text = pipeline(model=model, device_map={"": "cpu"}), "zoo " * 700
    assert (
        classify(text + "bank", LABELS, truncation=True)["scores"] == classify(text, LABELS, truncation=True)["scores"]
    )
    with pytest.raises(UsageError, match="did you mean 'multi_label'"):
        classify("a", LABELS, multilabel=True)


@pytest.mark.parametrize(
    "name",
    ["File", "Export", "Evaluate", "Tune", "Sample", "Estimate", "Bench", "Train", "Distill", "Study", "Settings"],
)
def test_the_typed_keywords_are_the_options(name):
    known = vars(commands) | vars(keywords) | vars(training.settings)
    flags = set(known.get(f"{name}Options", Settings).flags()) - ({"model"} if name == "Export" else set())
    assert set(known[f"{name}Keywords"].__annotations__) == flags
