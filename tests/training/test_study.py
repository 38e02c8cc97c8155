import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import f1_score
from sklearn.naive_bayes import MultinomialNB

from engine import Task, UsageError, evaluate, tune
from training import study, train
from training.studies.baselines import ESTIMATORS, FEATURES
from training.studies.setup import Setup

TASK = Task.from_labels("zoo,bank,war")


@pytest.fixture
def runs(monkeypatch):
    """Each run's cell, and the texts that it was fitted to and asked about."""
    calls, run = [], Setup.run

    def recorded(self, cell, rows, others, choices):
        calls.append((cell, *({premise.text for premise in part.premises} for part in (rows, others))))
        return run(self, cell, rows, others, choices)

    monkeypatch.setattr(Setup, "run", recorded)
    return calls


def test_the_command_with_no_options_writes_runs_and_a_report(cli, model, tmp_path):
    pq.write_table(tiny.topics(30), tmp_path / "in.parquet")
    run = cli("study", "in.parquet", "-o", "out", "--model", model, "--epochs", 1)
    table = pq.read_table(tmp_path / "out" / "runs.parquet").to_pydict()
    assert (run.status, "logistic" in run.out) == (0, True)
    assert sorted(zip(table["method"], table["size"], table["seed"], strict=True)) == [
        *((method, 21, seed) for method in ("logistic", "nli", "svm") for seed in (0, 1)),
        ("zero-shot", 0, 0),
    ]
    assert set(table["test_rows"]) == {9}
    assert "of the<br>ensemble" in (tmp_path / "out" / "report.html").read_text()
    assert "--overwrite" in cli("study", "in.parquet", "-o", "out", "--model", model).err


@pytest.mark.parametrize("multi_label", [False, True])
def test_every_baseline_runs_on_every_kind_of_feature(model, tmp_path, multi_label):
    methods = [*ESTIMATORS, *(f"{name}:{features}" for name in ("bayes", "svm") for features in FEATURES)]
    task = Task.from_labels("zoo,bank,war,unused", multi_label=multi_label)
    table = study(tiny.topics(60), tmp_path / "out", task, model=model, methods=methods, sizes=["all"], seeds=1)
    scores = dict(zip(table["method"].to_pylist(), table["macro_f1"].to_pylist(), strict=True))
    assert set(scores) == set(methods)
    assert min(score for name, score in scores.items() if "embeddings" not in name) > 0.8


def test_scores_equal_scikit_learns_and_evaluates(model, tmp_path):
    rows, test = (pa.table({"text": tiny.corpus(60, seed), "label": TASK.names * 20}) for seed in (0, 1))
    pq.write_table(test, tmp_path / "test.parquet")
    options = {
        "model": model,
        "methods": "bayes,zero-shot",
        "sizes": "all",
        "seeds": 1,
        "test": tmp_path / "test.parquet",
    }
    words = CountVectorizer(token_pattern=r"\w+").fit(rows["text"].to_pylist())
    bayes = MultinomialNB().fit(words.transform(rows["text"].to_pylist()), rows["label"].to_pylist())
    theirs = f1_score(
        test["label"].to_pylist(), bayes.predict(words.transform(test["text"].to_pylist())), average="macro"
    )
    ours = study(rows, tmp_path / "out", TASK, **options)["macro_f1"].to_pylist()
    assert ours == pytest.approx([theirs, evaluate(test, TASK, model=model)["macro_f1"]])


def test_a_search_never_meets_the_test_rows(model, tmp_path, runs):
    rows = tiny.topics(40).append_column("note", [["so"] * 40])
    task = Task.from_labels(TASK.names, premise="{note} {text}")
    table = study(rows, tmp_path / "out", task, model=model, methods="svm,nli", sizes="12", seeds=1, trials=2, epochs=1)
    test = runs[-1][2]
    assert len(test) == 12
    assert sum(asked == test for _, _, asked in runs) == 2 < 10 < len(runs)
    assert all(not fitted & test and (asked == test or not asked & test) for _, fitted, asked in runs)
    assert all(
        set(json.loads(choices)) <= {"context", "knob", "wording", "learning_rate", "batch_size"}
        for choices in table["choices"].to_pylist()
    )


def test_a_stopped_study_repeats_no_finished_run(model, tmp_path, runs, monkeypatch):
    options, run = {"model": model, "methods": "svm,head", "sizes": "6,12", "epochs": 1, "seeds": 1}, Setup.run

    def stopping(*call):
        if len(runs) == 3:
            raise KeyboardInterrupt
        return run(*call)

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Setup, "run", stopping)
        study(tiny.topics(30), tmp_path / "out", **options)
    assert len(study(tiny.topics(30), tmp_path / "out", **options)) == len(runs) == 4
    study(tiny.topics(30, seed=1), tmp_path / "out", **options, overwrite=True)
    assert len(runs) == 8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"methods": "svn"}, "did you mean 'svm'"),
        ({"methods": "mixtext"}, "--unlabelled"),
        ({"sizes": "500"}, "21 are there"),
    ],
)
def test_mistakes_are_found_before_any_run(tmp_path, options, message):
    with pytest.raises(UsageError, match=message):
        study(tiny.topics(30), tmp_path / "out", **options)
    assert not list(tmp_path.iterdir())


def test_rows_that_tuned_the_task_or_trained_the_model_are_never_test_rows(model, tmp_path, runs):
    rows = tiny.topics(90)
    train(rows[:30], tmp_path / "model", TASK, model=model, epochs=1)
    tune(rows[30:60], tmp_path / "tuned.yaml", TASK, model=model)
    study(rows, tmp_path / "out", tmp_path / "tuned.yaml", model=tmp_path / "model", methods="zero-shot")
    assert set() < runs[0][2] <= set(rows["text"][60:].to_pylist())
