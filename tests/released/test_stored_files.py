"""What the release 4c4bbc7 stored still opens, and gives the same results. make.py says how each file was made."""

import sys
import tarfile
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import tiny

from engine import Classifier, Task, UsageError, compare, evaluate, export_model
from training import study, train


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("4c4bbc7.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("NLI_ENGINE_CACHE", str(tmp_path / "cache"))


def assert_same(ours, name, tolerance=1e-5):
    ours, theirs = pq.read_table(ours), pq.read_table(f"expected/{name}.parquet")
    assert ours.schema == theirs.schema
    assert ours.select(["text", "prediction_status"]) == theirs.select(["text", "prediction_status"])
    np.testing.assert_allclose(tiny.scores(ours), tiny.scores(theirs), atol=tolerance)
    assert tolerance > 1e-5 or ours["prediction"] == theirs["prediction"]


@pytest.mark.parametrize("name", ["fp32", "fp16", "int8", "trained", "distilled"])
def test_a_model_folder(name):
    Classifier(model=name).classify_file("small.parquet", "new.parquet")
    assert_same("new.parquet", name, 2e-3 if name in ("fp16", "int8") else 1e-5)  # processors round those differently
    graph = Path(name, "model.onnx")
    graph.write_bytes(graph.read_bytes()[:-64] + bytes(64))
    with pytest.raises(UsageError, match="damaged"):
        Classifier(model=name)


def test_a_tuned_task_and_a_trained_model_remember_their_rows():
    Classifier("tuned.yaml").classify_file("small.parquet", "new.parquet")
    assert_same("new.parquet", "tuned")
    assert evaluate("coded.parquet", "tuned.yaml")["skipped"]["seen"] == 40
    with pytest.raises(UsageError, match="trained this model"):
        evaluate("coded.parquet", model="trained")


def test_a_score_cache_serves_the_folder_and_a_new_export_of_it():
    export_model("fp32", "again")
    for model in ("fp32", "again"):
        summary = Classifier(model=model, cache="scores").classify_file("small.parquet", f"{model}.parquet")
        assert (summary["pairs_scored"], summary["pairs_cached"]) == (0, 3 * 59)
        assert_same(f"{model}.parquet", "fp32")


def test_a_plan():
    summary = Classifier(model="fp32", agreement=0.9, plan="plans").classify_file("large.parquet", "new.parquet")
    assert summary["agreement"]["plan"] == "stored"
    ours, theirs = (pq.read_table(name)["prediction"].to_numpy() for name in ("new.parquet", "expected/stored.parquet"))
    assert np.mean(ours == theirs) > 0.99


def test_saved_progress(monkeypatch):
    monkeypatch.setattr("engine.run.chunks.MAX_ROWS", 10)
    assert Classifier(model="fp32").classify_file("small.parquet", "resumed.parquet")["rows_resumed"] == 30
    assert_same("resumed.parquet", "fp32")


def test_training_progress_and_a_study(monkeypatch, caplog):
    caplog.set_level("INFO", "training")
    for module in ("training.learning.naming", study.__module__):
        monkeypatch.setattr(sys.modules[module], "entry_path", lambda *_: Path("checkpoint"))
    monkeypatch.setattr("training.fine_tuning.assess", lambda trained, *_: trained)  # it would calibrate the scores
    train("coded.parquet", "resumed", "task.yaml", model="checkpoint", epochs=2, batch_size=12, learning_rate=1e-3)
    assert "Resuming at step 7 of 10" in caplog.text
    Classifier(model="resumed").classify_file("small.parquet", "new.parquet")
    assert_same("new.parquet", "trained", 2e-3)

    runs = pq.read_table("study/runs.parquet")
    options = {"model": "checkpoint", "methods": "svm,zero-shot", "seeds": 1, "overwrite": True}
    again = study("coded.parquet", "study", "task.yaml", **options)
    assert again.select(runs.column_names) == runs  # with their timings, so none ran again


def test_a_bench_file():
    assert [ratio["A ÷ B"] for ratio in compare("bench.json", "bench.json")["ratios"]] == [1, 1]


def test_an_output_keeps_its_task_when_it_is_classified_again():
    first = pq.read_table("output.parquet")
    again = Classifier(Task.from_labels("a,b"), model="fp32", prefix="new_").classify(first)
    result = evaluate(again.append_column("label", first["prediction"]), prediction_column="prediction")
    assert (list(result["labels"]), result["accuracy"]) == (["zoo", "bank", "war"], 1)
