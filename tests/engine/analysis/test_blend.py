"""`tune` with a blend, and the tuned task in every command. A tiny model knows nothing, so a blend has all to gain."""

import json
import os
import shutil
from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import tiny
from safetensors.numpy import load_file
from scipy import special
from sklearn.preprocessing import normalize
from transformers import AutoModel

from engine import Classifier, Label, Rule, Task, UsageError, evaluate, export_model, tune
from engine.analysis.metrics import Counts, overall
from engine.analysis.tuning.likeness import Recipe, fit_likeness
from engine.predict.predictions import choose, scores_of
from engine.task.blend import unit
from training import distill, study, train

TASK = Task.from_labels("zoo,bank,war")
CORPUS, FRESH = tiny.topics(300, seed=2).select(["text"]), tiny.topics(90, seed=1)


@pytest.fixture(scope="module")
def tuned(model, tmp_path_factory):
    path = tmp_path_factory.mktemp("tuned") / "tuned.yaml"
    result = tune(tiny.topics(150), path, TASK, model=model, unlabelled=CORPUS)
    assert "blend" in result["method"]
    return path


@pytest.fixture(scope="module")
def expected(tuned):
    return tiny.scores(Classifier(tuned).classify(FRESH))


def test_known_labels_make_it_more_accurate_than_the_model_on_other_rows(model, tuned):
    assert evaluate(FRESH, tuned)["macro_f1"] > evaluate(FRESH, TASK, model=model)["macro_f1"] + 0.3
    table = Classifier(tuned).classify(FRESH)
    assert np.mean(table["confidence"].to_numpy()) == pytest.approx(evaluate(FRESH, tuned)["accuracy"], abs=0.12)


def test_its_scores_are_the_stated_function_of_both_models(model, tuned, expected):
    task, stored = Task.load(tuned), load_file(tuned.with_name("tuned.blend.safetensors"))
    encoder, tokenizer = AutoModel.from_pretrained(embedder := os.environ["TINY_EMBEDDER"]), tiny.load(embedder)[1]
    states = [
        encoder(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].mean(0).detach()
        for text in FRESH["text"].to_pylist()
    ]
    embeddings = normalize(normalize(np.stack(states)) - stored["centre"])
    logits = (
        np.log(tiny.scores(Classifier(task.unblended()).classify(FRESH)))
        + embeddings @ stored["weights"]
        + stored["bias"]
    )
    np.testing.assert_allclose(expected, special.softmax(logits / task.temperature, 1), atol=2e-3)
    assert not any(
        word in tuned.with_name("tuned.blend.safetensors").read_bytes() for word in (b"zoo", b"bank", b"This text")
    )


def test_without_labels_it_claims_no_gain_and_says_what_changed(cli, model, tmp_path):
    pq.write_table(CORPUS, tmp_path / "corpus.parquet")
    (tmp_path / "task.yaml").write_text("# Mine\nlabels: [zoo, bank, war]")
    run = cli("tune", "--unlabelled", "corpus.parquet", "-o", "tuned.yaml", "--model", model, "--json", "result.json")
    result, text = json.loads((tmp_path / "result.json").read_text()), (tmp_path / "tuned.yaml").read_text()
    assert (run.status, "That will take about" in run.err, "gain" in result) == (0, True, False)
    assert ("# Mine" in text, "blend: tuned.blend.safetensors" in text, "tuned_on" in text) == (True, True, False)
    texts = sorted(set(CORPUS["text"].to_pylist()))
    before, after = (
        Classifier(tmp_path / name, model=model).classify(texts)["prediction"].to_numpy()
        for name in ("task.yaml", "tuned.yaml")
    )
    assert (result["sample_rows"], result["changed"]) == (len(texts), (before != after).sum())


@pytest.mark.parametrize("multi_label", [False, True])
@pytest.mark.parametrize("related", [True, False])
def test_likeness_helps_where_embeddings_see_the_labels_and_is_quiet_elsewhere(multi_label, related):
    random, task = np.random.default_rng(0), Task.from_labels(list("abcdef"), multi_label=multi_label)
    centres, truth = random.normal(size=(6, 32)), np.eye(6, dtype=bool)[random.integers(6, size=2000)]
    corpus = unit(related * truth @ centres + 1.5 * random.normal(size=(2000, 32)))
    logits, wordings = 3 * truth - 2 + 1.5 * random.normal(size=truth.shape), centres + random.normal(size=(2, 6, 32))
    found = fit_likeness(task, corpus, corpus[:400], logits[:400], wordings, Recipe())
    before, after = (
        overall(Counts.of(truth[400:], choose(task, scores_of(task, values[400:]))), multi_label)["macro_f1"]
        for values in (logits, logits + found.weight * corpus @ found.directions + found.bias)
    )
    assert after - before > (0.08 if related else -0.01)


def test_a_blend_that_does_not_help_is_not_kept(model, tmp_path):
    rows = {"text": (texts := tiny.corpus(60)), "label": Classifier(TASK, model=model).classify(texts)["prediction"]}
    result = tune(rows, tmp_path / "tuned.yaml", TASK, model=model)
    assert (result["method"], result["gain"], [path.name for path in tmp_path.iterdir()]) == (
        "as written",
        0,
        ["tuned.yaml"],
    )
    assert Task.load(tmp_path / "tuned.yaml").temperature < 1  # it was always right, and now says so
    assert [row["f1"] for row in result["wordings"] if row["chosen"]] == [1, 1, 1]


def test_multi_label_with_context_rules_and_long_texts(model, tmp_path):
    def rows(table):
        texts = [" ".join([text] * (1 + 40 * (row % 10 == 0))) for row, text in enumerate(table["text"].to_pylist())]
        return {
            "text": texts,
            "note": ["so"] * len(texts),
            "label": [[name][: name != "war"] for name in table["label"].to_pylist()],
        }

    labels = (Label("zoo", "About zoo.", rules=(Rule("sure", True, "^zoo zoo"),)), Label("bank", "About bank."))
    task = Task(labels, multi_label=True, none_label="none", premise="{note}: {text}")
    tune(rows(tiny.topics(150)), tmp_path / "tuned.yaml", task, model=model, unlabelled=rows(tiny.topics(90, seed=2)))
    before, after = evaluate(rows(FRESH), task, model=model), evaluate(rows(FRESH), tmp_path / "tuned.yaml")
    assert after["binary_macro_f1"] > before["binary_macro_f1"] + 0.2
    assert after["rules"] == before["rules"]
    assert after["labels"]["none"]["support"] == 30


def test_it_is_refused_with_another_model_or_hypothesis_and_names_the_command_that_refits_it(
    cli, tuned, checkpoint, expected, tmp_path
):
    task = Task.load(tuned)
    edited = replace(task, labels=(replace(task.labels[0], hypothesis="A new one."), *task.labels[1:]))
    for given, settings in ((task, {"model": checkpoint("bert")}), (edited, {})):
        with pytest.raises(UsageError, match=f"engine tune LABELLED --unlabelled CORPUS --task {tuned} -o NEW.yaml"):
            Classifier(given, **settings)
    pq.write_table(tiny.topics(90), tmp_path / "in.parquet")
    assert cli("tune", "in.parquet", "--task", tuned, "--model", checkpoint("bert"), "-o", "new.yaml").status == 0
    assert Classifier(tmp_path / "new.yaml").task.blend != task.blend
    backwards = Classifier(replace(task, labels=task.labels[::-1])).classify(FRESH)
    np.testing.assert_allclose(tiny.scores(backwards)[:, ::-1], expected, atol=1e-4)


def test_a_missing_or_damaged_blend_is_named(tuned, tmp_path):
    shutil.copy(tuned, tmp_path)
    with pytest.raises(UsageError, match="Copy it along with the task file"):
        Task.load(tmp_path / "tuned.yaml")
    whole = tuned.with_name("tuned.blend.safetensors").read_bytes()
    for at in range(0, len(whole), 37):
        (tmp_path / "tuned.blend.safetensors").write_bytes(whole[:at] + bytes([whole[at] ^ 1]) + whole[at + 1 :])
        with pytest.raises(UsageError, match=r"damaged|format"):
            Task.load(tmp_path / "tuned.yaml")


def test_an_exported_folder_carries_it_in_any_precision(tuned, expected, tmp_path, monkeypatch):
    export_model(None, tmp_path / "made", tuned, precision="int8")
    monkeypatch.setattr("engine.model.embedder.converted", None)  # it must use its own embedding model
    ours = tiny.scores(Classifier(model=(tmp_path / "made").rename(tmp_path / "moved")).classify(FRESH))
    assert 0 < np.abs(ours - expected).mean() < 0.02


def test_an_fp32_folder_that_runs_in_int8_uses_its_own_embedding_model(tuned, expected, tmp_path, monkeypatch):
    export_model(None, tmp_path / "made", tuned)
    monkeypatch.setattr("engine.model.embedder.converted", None)
    ours = tiny.scores(Classifier(model=tmp_path / "made", precision="int8").classify(FRESH))
    assert 0 < np.abs(ours - expected).mean() < 0.02
    export_model(tmp_path / "made", tmp_path / "smaller", precision="int8")


def test_the_cache_serves_it_whole_and_never_mixes_it_with_the_plain_task(model, tuned, expected, tmp_path):
    pq.write_table(FRESH, tmp_path / "in.parquet")
    plain = Task.load(tuned).unblended()
    runs = [
        Classifier(task, cache=tmp_path).classify_file(tmp_path / "in.parquet", overwrite=True)
        for task in (plain, tuned, tuned)
    ]
    assert ([run["pairs_scored"] > 0 for run in runs], runs[2]["tokens"]) == ([True, False, False], 0)
    np.testing.assert_allclose(tiny.scores(pq.read_table(tmp_path / "in.classified.parquet")), expected, atol=1e-4)


def test_agreement_is_with_the_blend(tuned, tmp_path):
    texts = [f"{text} {row}" for row, text in enumerate(tiny.topics(2500, seed=3)["text"].to_pylist())]
    exact, plain = (
        Classifier(task).classify(texts)["prediction"].to_numpy() for task in (tuned, Task.load(tuned).unblended())
    )
    for plan in ("fitted", "stored"):
        quick = Classifier(tuned, agreement=0.9, plan=tmp_path).classify(texts)
        assert json.loads(quick.schema.metadata[b"nli-engine"])["agreement"]["plan"] == plan
        assert np.mean(quick["prediction"].to_numpy() == exact) >= 0.9 > np.mean(plain == exact)


def test_the_sidecar_takes_a_tuned_task(model, tuned, tmp_path):
    student = os.environ["TINY_EMBEDDER"]
    distill(CORPUS, tmp_path / "small", tuned, student=student, epochs=3, learning_rate=1e-3)
    assert evaluate(FRESH, model=tmp_path / "small")["macro_f1"] > evaluate(FRESH, TASK, model=model)["macro_f1"] + 0.2
    train(tiny.topics(9), tmp_path / "trained", tuned, epochs=1)
    assert Classifier(model=tmp_path / "trained").task.blend is None
    pq.write_table(FRESH, tmp_path / "test.parquet")
    runs = study(tiny.topics(150), tmp_path / "study", tuned, methods="zero-shot", test=tmp_path / "test.parquet")
    assert runs["macro_f1"].to_pylist() == pytest.approx([evaluate(FRESH, tuned)["macro_f1"]])


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("classifier", "it is a classifier"),
        ("electra", "its architecture is electra"),
        ("pooling", "it pools by cls_token"),
    ],
)
def test_an_embedder_that_cannot_serve_is_refused_for_the_true_reason(model, tmp_path, fault, message):
    embedder = (
        model
        if fault == "classifier"
        else tiny.make_checkpoint(tmp_path / "e", fault.replace("pooling", "bert"), AutoModel)
    )
    if fault == "pooling":
        (embedder / "1_Pooling").mkdir()
        (embedder / "1_Pooling" / "config.json").write_text(
            '{"pooling_mode_cls_token": true, "pooling_mode_mean_tokens": false}'
        )
    with pytest.raises(UsageError, match=message):
        tune(tiny.topics(30), tmp_path / "tuned.yaml", TASK, model=model, embedder=embedder)


def test_without_any_embedder_labels_still_tune_the_wordings(model, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr("engine.model.embedder.ENGLISH", "./no/such/model")
    assert tune(tiny.topics(30), tmp_path / "tuned.yaml", TASK, model=model)["blend"] is None
    assert "only wordings and thresholds are tuned" in caplog.text
    with pytest.raises(UsageError, match="no/such/model"):
        tune(None, tmp_path / "other.yaml", TASK, model=model, unlabelled=CORPUS)


@pytest.mark.parametrize(
    ("flags", "message"), [([], "or both"), (["--unlabelled", "in.csv", "--no-blend"], "are for the blend")]
)
def test_calls_that_make_no_sense(cli, flags, message):
    assert message in cli("tune", "-o", "tuned.yaml", "--labels", "a,b", *flags).err
