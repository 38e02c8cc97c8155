import json
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny
import torch
import transformers
from safetensors.numpy import load_file

from engine import Classifier, Label, Rule, Task, UsageError, evaluate, export_model
from engine.analysis import Scored
from training import distill, train
from training.learning.objectives import Entailing
from training.learning.resuming import State, best_epoch
from training.learning.self_training import matching_temperature
from training.model.student import Student

TASK = Task.from_labels("zoo,bank,war")
QUICK = {"epochs": 8, "learning_rate": 6e-3, "batch_size": 16}
FRESH = tiny.topics(60, seed=1)


def flags(table):
    return pa.table(
        {"text": table["text"], **{name: [int(x == name) for x in table["label"].to_pylist()] for name in TASK.names}}
    )


@pytest.fixture(scope="module")
def start(tmp_path_factory):
    """Without dropout, and with weights as small as a real model's, so that a few steps are enough."""
    folder = tiny.make_checkpoint(tmp_path_factory.mktemp("start"), "deberta-v3", hidden_dropout_prob=0.0)
    model, _ = tiny.load(folder)
    with torch.no_grad():
        for name, weight in model.named_parameters():
            weight *= 0.4 if weight.ndim == 2 and "embeddings" not in name else 1
    model.save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def head(start, tmp_path_factory):
    train(tiny.topics(90), folder := tmp_path_factory.mktemp("head") / "model", model=start, method="head", **QUICK)
    return folder


def test_a_trained_folder_needs_nothing_else_and_remembers_its_rows(cli, start, tmp_path):
    rows = tiny.topics(200)
    pq.write_table(rows, tmp_path / "in.parquet")
    quick = ["--epochs", 10, "--learning-rate", 4e-3, "--samples", 180]
    assert cli("train", "in.parquet", "-o", "model", "--model", start, "--labels", "zoo,bank,war", *quick).status == 0
    assert cli("classify", "in.parquet", "--model", "model", "--summary", "run.json").status == 0
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["layout"] == "shared"
    result = evaluate(rows, model=tmp_path / "model")
    assert (result["rows"], result["skipped"]["seen"]) == (20, 180)
    assert evaluate(FRESH, model=tmp_path / "model")["accuracy"] > 0.9 > evaluate(FRESH, TASK, model=start)["accuracy"]
    ours, theirs = (Classifier(model=tmp_path / "model", runtime=name).classify(FRESH) for name in ("onnx", "torch"))
    np.testing.assert_allclose(tiny.scores(ours), tiny.scores(theirs), atol=1e-4)
    record = json.loads((tmp_path / "model" / "training.json").read_text())
    assert (record["rows"], record["validation_rows"]) == (153, 27)
    assert "chosen_epoch" in (tmp_path / "model" / "README.md").read_text()
    assert sorted(path.name for path in tmp_path.glob(".*")) == []
    assert "--overwrite" in cli("train", "in.parquet", "-o", "model", "--model", start).err


@pytest.mark.parametrize("family", ["deberta-v3", "xlm-roberta", "deberta-conv"])
def test_a_pair_model_from_eight_rows_and_a_label_without_any_equals_the_pipeline(checkpoint, tmp_path, family):
    rows = tiny.topics(8, names=("zoo", "bank"))
    train(rows, tmp_path / "model", TASK, model=checkpoint(family), layout="pair", epochs=1, learning_rate=1e-3)
    texts = rows["text"].to_pylist()
    ours = tiny.scores(Classifier(model=tmp_path / "model").classify(texts))
    np.testing.assert_allclose(ours, tiny.pipeline_scores(*tiny.load(tmp_path / "model"), texts, TASK.names), atol=1e-4)
    assert np.abs(ours - tiny.pipeline_scores(*tiny.load(checkpoint(family)), texts, TASK.names)).max() > 1e-3


def test_a_fixed_head_equals_transformers_and_refuses_other_labels(head, tmp_path):
    assert evaluate(FRESH, model=head)["accuracy"] > 0.9
    model, tokenizer = tiny.load(head)
    theirs = model(**tokenizer(FRESH["text"].to_pylist(), padding=True, return_tensors="pt")).logits.softmax(1).detach()
    for _ in range(2):  # the second time from the cache
        ours = Classifier(Task.from_labels("zoo,war,bank"), model=head, cache=tmp_path / "cache").classify(FRESH)
        np.testing.assert_allclose(tiny.scores(ours), theirs.numpy()[:, ::-1], atol=1e-4)
    with pytest.raises(UsageError, match="cannot score other labels"):
        Classifier(Task.from_labels("zoo,bank"), model=head)
    export_model(head, tmp_path / "small", precision="int8")
    assert evaluate(FRESH, model=tmp_path / "small")["accuracy"] > 0.9
    with pytest.raises(UsageError, match="trained this model"):
        evaluate(tiny.topics(90), model=tmp_path / "small")


@pytest.mark.parametrize("method", ["nli", "head"])
def test_multi_label_with_context_and_rules(start, tmp_path, monkeypatch, method):
    rule = Rule("joke", False, "never", entails=("It is a joke.",))
    labels = (Label("zoo", "About zoo.", rules=(rule,)), Label("bank", "About bank."), Label("war", "About war."))
    task, read, trained_on = Task(labels, multi_label=True, premise="{note}: {text}"), Student.read, set()
    monkeypatch.setattr(Student, "read", lambda self, *call: trained_on.update(call[1]) or read(self, *call))
    rows, fresh = (flags(part).append_column("note", [["so"] * len(part)]) for part in (tiny.topics(180), FRESH))
    train(rows, tmp_path / "model", task, model=start, method=method, **QUICK | {"epochs": 14, "learning_rate": 4e-3})
    saved = Task.load(tmp_path / "model" / "task.yaml")
    assert evaluate(fresh, model=tmp_path / "model")["macro_f1"] > 0.85
    assert all(label.threshold is not None for label in saved.labels)
    assert saved.has_rules == (method == "nli")
    assert "It is a joke." not in trained_on


def test_a_zero_shot_threshold_outlives_training_only_for_a_label_without_rows(start, tmp_path):
    task = Task(tuple(Label(name, f"About {name}.", threshold=0.01) for name in TASK.names), multi_label=True)
    train(flags(tiny.topics(16, names=["zoo", "bank"])), tmp_path / "model", task, model=start, epochs=1)
    assert Task.load(tmp_path / "model" / "task.yaml").thresholds == [0.5, 0.5, 0.01]


def test_cost_does_not_grow_with_the_labels_and_the_prefix_is_kept(start, tmp_path, monkeypatch):
    names, read, counts = tiny.WORDS[50:80], Student.read, set()
    monkeypatch.setattr(Student, "read", lambda self, *call: counts.update(call[2].sum(1)) or read(self, *call))
    train(tiny.topics(30, names=names), tmp_path / "model", model=start, epochs=1, wrong_labels=3)
    assert counts == {4}
    every, two = (
        Classifier(Task.from_labels(some, multi_label=True), model=tmp_path / "model").classify(FRESH[:3])
        for some in (names, names[:2])
    )
    np.testing.assert_allclose(tiny.scores(every)[:, :2], tiny.scores(two), atol=1e-5)


def test_shares_move_the_scores_towards_the_corpus(start, tmp_path):
    rows = {"text": ["ok"] * 32, "label": ["zoo", "bank"] * 16}
    train(
        rows,
        tmp_path / "model",
        model=start,
        method="head",
        shares="zoo=0.9",
        epochs=15,
        batch_size=32,
        learning_rate=5e-3,
    )
    assert Classifier(model=tmp_path / "model").classify(["ok"])["scores"][0]["zoo"].as_py() == pytest.approx(
        0.9, abs=0.05
    )


def test_an_interrupted_run_resumes_to_the_same_weights_and_a_seed_matters(model, tmp_path, monkeypatch):
    monkeypatch.setattr("training.learning.loop.SAVE_SECONDS", 0)
    rows, loss, calls = tiny.topics(60), Entailing.loss, []
    options = {"model": model, "epochs": 3, "batch_size": 12, "validation": 0.4, "learning_rate": 1e-3}

    def counted(*call):
        calls.append(1)
        if len(calls) == 14:
            raise KeyboardInterrupt
        return loss(*call)

    monkeypatch.setattr(Entailing, "loss", counted)
    train(rows, tmp_path / "whole", **options)
    with pytest.raises(KeyboardInterrupt):
        train(rows, tmp_path / "broken", **options)
    assert not (tmp_path / "broken").exists()
    train(rows, tmp_path / "broken", **options)
    assert len(calls) == 9 + 5 + 5
    train(rows, tmp_path / "other", **options, seed=1)
    whole, broken, other = (load_file(tmp_path / name / "model.safetensors") for name in ("whole", "broken", "other"))
    assert all((whole[name] == broken[name]).all() for name in whole)
    assert (whole["classifier.weight"] != other["classifier.weight"]).any()


def test_an_earlier_epoch_must_lead_by_more_than_luck():
    scores = [0.62, 0.53, 0.55]
    chosen = [best_epoch([{"validation": score, "margin": margin} for score in scores]) for margin in (0.09, 0.02)]
    assert chosen == [3, 1]


def test_the_best_epoch_is_the_one_saved(model, tmp_path, monkeypatch):
    seen = []

    def scores(student, task, premises):
        seen.append(student.network.model.classifier.weight.detach().clone())
        right = np.array([[name in premise.text for name in task.names] for premise in premises])
        return 1.0 * (right if len(seen) == 2 else ~right)

    monkeypatch.setattr("training.learning.methods.scores_on", scores)
    record = train(tiny.topics(60), tmp_path / "model", model=model, epochs=3, validation=0.4, learning_rate=1e-3)
    assert record["chosen_epoch"] == best_epoch(record["history"]) == 2
    saved = load_file(tmp_path / "model" / "model.safetensors")["classifier.weight"]
    scaled = [np.allclose(saved / saved.std(), (own / own.numpy().std()).numpy(), atol=1e-5) for own in seen]
    assert scaled == [False, True, False]  # calibration multiplies the last layer by a constant


@pytest.mark.parametrize("merge", [False, True])
def test_pairs_make_a_general_model_that_starts_from_the_old_head(model, tmp_path, merge):
    labels = ["Entailment", "neutral", "contradiction", "-"] * 3
    rows = {"premise": tiny.corpus(12), "hypothesis": tiny.corpus(12, seed=1), "label": labels}
    record = train(rows, tmp_path / "model", model=model, pairs=True, merge=merge, epochs=1, learning_rate=1e-9)
    outputs = list(transformers.AutoConfig.from_pretrained(tmp_path / "model").id2label.values())
    assert outputs == (["entailment", "not_entailment"] if merge else ["entailment", "neutral", "contradiction"])
    assert record["rows"] == 9
    new, old = (
        tiny.scores(Classifier(TASK, model=folder).classify(FRESH[:5])) for folder in (tmp_path / "model", model)
    )
    np.testing.assert_allclose(new, old, atol=1e-4)


def test_pairs_are_learnt_from_a_bare_encoder(tmp_path):
    bare = tiny.make_checkpoint(tmp_path / "bare", "bert", transformers.AutoModel)
    rows = tiny.topics(160, names=("zoo", "war"))
    labels = ["entailment" if label == "zoo" else "contradiction" for label in rows["label"].to_pylist()]
    pairs = {"premise": tiny.corpus(160, words=(1, 2)), "hypothesis": rows["text"], "label": labels}
    assert train(pairs, tmp_path / "model", model=bare, pairs=True, **QUICK)["history"][-1]["validation"] > 0.8
    with pytest.raises(UsageError, match="Any encoder can start --method head"):
        train(rows, tmp_path / "other", model=bare)
    with pytest.raises(UsageError, match="what their numbers mean"):
        train(pairs | {"label": [0, 1] * 80}, tmp_path / "other", model=bare, pairs=True)


def test_a_student_learns_its_teacher_and_is_measured_on_rows_it_never_saw(cli, head, start, tmp_path):
    pq.write_table(tiny.topics(300, seed=2).select(["text"]), tmp_path / "corpus.parquet")
    run = cli(
        "distill",
        "corpus.parquet",
        "-o",
        "small",
        "--model",
        head,
        "--student",
        start,
        "--samples",
        200,
        "--learning-rate",
        2e-3,
    )
    record = json.loads((tmp_path / "small" / "training.json").read_text())
    assert (run.status, record["rows"], record["held_out_rows"]) == (0, 180, 20)
    assert record["agreement"] >= 0.9 > record["agreement_lower_bound"]
    assert evaluate(FRESH, model=tmp_path / "small")["accuracy"] > 0.9


def test_a_student_keeps_the_rules_that_need_no_model(model, start, tmp_path):
    rule = Rule("zoo", True, contains=("zoo",)), Rule("joke", False, "never", entails=("It is a joke.",))
    task = Task((Label("animals", "About zoo.", 1.0, rules=rule),))
    record = distill(tiny.topics(60)["text"], tmp_path / "small", task, model=model, student=start, epochs=1)
    assert record["agreement"] == 1
    assert [rule.name for rule in Task.load(tmp_path / "small" / "task.yaml").labels[0].rules] == ["zoo"]
    with pytest.raises(UsageError, match="3 distinct texts"):
        distill(["a", "b", "c"] * 30, tmp_path / "other", task, model=model, student=start)


def test_a_rule_that_training_has_spoilt_is_left_out_of_the_models_task(start, tmp_path, caplog):
    rules = (Rule("spoilt", False, entails=("About zoo!",)), Rule("unmet", False, "never", entails=("A joke.",)))
    task = Task((Label("zoo", "About zoo.", rules=rules),))
    train(flags(tiny.topics(180)), tmp_path / "model", task, model=start, **QUICK)
    assert [rule.name for rule in Task.load(tmp_path / "model" / "task.yaml").labels[0].rules] == ["unmet"]
    assert "'spoilt'" in caplog.text


def test_a_model_card_claims_no_validation_that_did_not_happen(head, model, tmp_path):
    assert "measured_by: cross-validation" in (head / "README.md").read_text()
    train(tiny.topics(30), tmp_path / "model", model=model, epochs=1, validation=0)
    assert re.search(r"quality:\s+reason: --validation is 0", (tmp_path / "model" / "README.md").read_text())


def test_distilling_converts_nothing_that_it_does_not_use(model, start, tmp_path, monkeypatch):
    monkeypatch.setenv("NLI_ENGINE_CACHE", str(tmp_path / "cache"))
    distill(tiny.topics(60)["text"], tmp_path / "small", TASK, model=model, student=start, epochs=1)
    assert [path.name[-5:] for path in (tmp_path / "cache" / "models").iterdir() if path.is_dir()] == ["-fp32"]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["cache", "small"]


def test_damaged_training_progress_is_not_resumed(tmp_path):
    def state():
        weight = torch.nn.Parameter(torch.ones(2000))
        return State(
            {"weight": weight}, torch.optim.AdamW([weight]), torch.amp.GradScaler(enabled=False), tmp_path / "saved"
        )

    first = state()
    first.step = 5
    first.save()
    assert state().step == 5
    (tmp_path / "saved").write_bytes((tmp_path / "saved").read_bytes()[:-100] + bytes(100))
    assert state().step == 0


@pytest.mark.parametrize("method", ["nli", "head"])
def test_a_none_label_is_learnt(start, tmp_path, method):
    task = Task.from_labels("zoo,bank", none_label="war")
    train(tiny.topics(150), tmp_path / "model", task, model=start, method=method, epochs=14, learning_rate=4e-3)
    assert evaluate(FRESH, model=tmp_path / "model")["labels"]["war"]["f1"] > 0.85


def test_a_teacher_runs_under_agreement_unless_told_and_its_student_in_int8(model, start, tmp_path):
    texts, task = tiny.corpus(400), Task.from_labels("zoo,bank,war")
    quick, told = (
        distill(texts, tmp_path / name, task, model=model, student=start, epochs=1, **settings)
        for name, settings in (("quick", {}), ("told", {"precision": "fp32"}))
    )
    assert [record["teacher"]["settings"]["agreement"] for record in (quick, told)] == [0.95, None]
    assert quick["int8"]
    usual, exact = (
        Classifier(model=tmp_path / "quick", **more).classify(texts) for more in ({}, {"precision": "fp32"})
    )
    assert b'"precision": "int8"' in usual.schema.metadata[b"nli-engine"]
    assert b'"precision": "fp32"' in exact.schema.metadata[b"nli-engine"]
    assert usual["prediction"] == exact["prediction"]


def test_few_rows_are_measured_by_cross_validation_and_the_scores_calibrated(start, tmp_path):
    def noisy(table):  # half of the labels are drawn at random, so two thirds can be got right
        random = np.random.default_rng(len(table))
        labels = [random.choice(TASK.names) if random.random() < 0.5 else x for x in table["label"].to_pylist()]
        return table.set_column(table.schema.get_field_index("label"), "label", pa.array(labels))

    rows, fresh, errors = noisy(tiny.topics(120)), noisy(tiny.topics(900, seed=1)), []
    # Long enough that every model learns the noise too. Halfway there, the result depends on the CPU's rounding.
    by_heart = QUICK | {"epochs": 40, "learning_rate": 3e-3}
    for name, validation in (("raw", 0), ("calibrated", 0.15)):
        record = train(rows, tmp_path / name, model=start, validation=validation, **by_heart)
        given = Classifier(model=tmp_path / name).classify(fresh)
        accuracy = np.mean(given["prediction"].to_numpy() == fresh["label"].to_numpy())
        errors.append(abs(given["confidence"].to_numpy().mean() - accuracy))
        assert ("reason" in record["quality"]) == (name == "raw")
    quality = record["quality"]
    assert quality["interval"][0] < quality["trained"] <= quality["interval"][1]
    assert (quality["measured_by"], quality["rows"], record["rows"]) == ("cross-validation", 120, 120)
    assert quality["trained"] == pytest.approx(accuracy, abs=0.12)
    assert quality["start"] == pytest.approx(evaluate(rows, TASK, model=start)["macro_f1"])
    assert errors[1] < 0.1 < errors[0]


def test_a_corpus_adds_a_blend_where_that_helps_and_the_folder_needs_nothing_else(model, tmp_path, monkeypatch):
    pq.write_table(tiny.topics(300, seed=2).select(["text"]), corpus := tmp_path / "corpus.parquet")
    record = train(tiny.topics(90), tmp_path / "made", model=model, unlabelled=corpus, epochs=1, learning_rate=1e-6)
    assert record["quality"]["blend"]
    moved = (tmp_path / "made").rename(tmp_path / "moved")
    monkeypatch.setenv("NLI_ENGINE_CACHE", str(tmp_path / "empty"))
    plain = Task.load(moved / "task.yaml").unblended()
    assert evaluate(FRESH, model=moved)["macro_f1"] > evaluate(FRESH, plain, model=moved)["macro_f1"] + 0.1
    assert not (tmp_path / "empty").exists()


def test_self_training_learns_from_the_blends_guesses(start, tmp_path):
    pq.write_table(tiny.topics(1200, seed=2).select(["text"]), corpus := tmp_path / "corpus.parquet")
    common, points = QUICK | {"model": start, "epochs": 1}, {}
    for name, unlabelled in (("alone", None), ("with", corpus)):
        record = train(tiny.topics(36), tmp_path / name, unlabelled=unlabelled, **common)
        points[name] = evaluate(FRESH, TASK, model=tmp_path / name)["macro_f1"]  # the weights, without any blend
    assert 600 < record["guessed_rows"] < 710
    assert points["with"] > points["alone"] + 0.2


@pytest.mark.parametrize("times", [0.5, 3])
def test_a_self_trained_model_is_made_as_sure_as_the_calibrated_one(times):
    first, other = np.random.default_rng(0).normal(0, 2, (2, 2000, 3))
    found = matching_temperature(replace(TASK, temperature=1.5), Scored(first, None), Scored(times * other, None))
    assert found == pytest.approx(times, rel=0.08)
