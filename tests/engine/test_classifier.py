import json
import subprocess
import sys
from collections import UserDict
from types import MappingProxyType

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import tiny
import torch
import transformers
from safetensors.torch import load_file, save_file

from engine import Classifier, Label, Task, UsageError, pipeline
from engine.model.resolving import converted
from engine.text.premises import MAX_CHARACTERS, Premise
from engine.text.tokens import Tokenizer

TASK = Task.from_labels(["zoo", "bank", "war"])
MULTI = Task.from_labels(["zoo", "bank", "war"], multi_label=True)
TEXTS = tiny.TEXTS[:6]


@pytest.fixture(scope="module")
def classifier(model):
    """With more threads, many small calls would move it to every core, which changes a score's last bit."""
    return Classifier(TASK, model=model, threads=1)


def scores(task, texts, model, **settings):
    return tiny.scores(Classifier(task, model=model, **settings).classify(texts))


def summary_of(task, texts, folder, **settings):
    (folder / "in.txt").write_text("\n".join(texts))
    return Classifier(task, **settings).classify_file(folder / "in.txt", overwrite=True)


def test_blank_and_overlong_rows_are_kept(classifier):
    table = classifier.classify(["ok", None, "", "  ", "\u200b\n", "a" * (MAX_CHARACTERS + 1)])
    assert table.column_names == ["text", "prediction", "confidence", "scores", "prediction_status"]
    assert table["prediction_status"].to_pylist() == ["ok", "empty", "empty", "empty", "empty", "too_long"]
    for name in ("prediction", "confidence", "scores"):
        assert table[name].is_null().to_pylist() == [False] + [True] * 5
    assert classifier.classify([]).schema == table.schema


def test_prediction_is_the_best_score(classifier):
    table = classifier.classify(tiny.TEXTS)
    assert table["prediction"].to_pylist() == [TASK.names[best] for best in tiny.scores(table).argmax(1)]
    assert table["confidence"].to_pylist() == tiny.scores(table).max(1).tolist()


def test_ties_go_to_the_earlier_label(model):
    table = Classifier(Task.from_labels({"z": "The same.", "a": "The ｓame."}), model=model).classify(TEXTS)
    assert set(table["prediction"].to_pylist()) == {"z"}


def test_thresholds_and_the_none_label(model):
    given = scores(MULTI, tiny.TEXTS, model)
    cuts = np.sort(given, axis=0)[-15].tolist()
    labels = tuple(Label(label.name, label.hypothesis, cut) for label, cut in zip(MULTI.labels, cuts, strict=True))
    table = Classifier(Task(labels, multi_label=True, none_label="none"), model=model).classify(tiny.TEXTS)
    expected = [[name for name, yes in zip(MULTI.names, row >= cuts, strict=True) if yes] or ["none"] for row in given]
    assert table["prediction"].to_pylist() == expected
    assert ["none"] in expected
    assert "confidence" not in table.column_names


def test_one_label_gets_its_own_probability(model):
    np.testing.assert_allclose(
        scores(Task.from_labels(["zoo"]), TEXTS, model), scores(MULTI, TEXTS, model)[:, :1], atol=1e-6
    )


@pytest.mark.parametrize("layout", ["pair", "shared"])
def test_label_order_changes_nothing(model, layout):
    texts = [*TEXTS, " ".join(tiny.TEXTS)]
    forward, backward = (
        scores(Task.from_labels(names), texts, model, layout=layout) for names in ("zoo,bank", "bank,zoo")
    )
    np.testing.assert_allclose(forward, backward[:, ::-1], atol=1e-6)


@pytest.mark.parametrize("layout", ["pair", "shared"])
def test_other_labels_change_neither_windows_nor_branches(model, layout):
    texts, few = [*TEXTS, " ".join(tiny.TEXTS)], ["zoo", "bank"]
    many = [*few, " ".join(tiny.WORDS[:50]), *(word for word in tiny.WORDS[:200] if word not in few)]
    alone, among = (
        scores(Task.from_labels(names, "{}", multi_label=True), texts, model, layout=layout)  # with no prefix
        for names in (few, many)
    )
    np.testing.assert_allclose(alone, among[:, :2], atol=1e-5)


@pytest.mark.parametrize("order", [(1, 0, 2), (2, 1, 0), (1, 2, 0)])
def test_outputs_are_found_by_name(model, tmp_path, order):
    names = {index: tiny.NLI[old].upper() for index, old in enumerate(order)}
    shuffled = tiny.edited(model, tmp_path / "shuffled", id2label=names)
    weights = load_file(model / "model.safetensors")
    head = {name: weights[name][list(order)] for name in ("classifier.weight", "classifier.bias")}
    save_file(weights | head, shuffled / "model.safetensors")
    for task in (TASK, MULTI):
        np.testing.assert_allclose(scores(task, TEXTS, shuffled), scores(task, TEXTS, model), atol=1e-6)


@pytest.mark.parametrize("names", [("LABEL_0", "LABEL_1", "LABEL_2"), ("negative", "neutral", "positive")])
def test_outputs_are_never_guessed(model, tmp_path, names):
    unnamed = tiny.edited(model, tmp_path / "unnamed", id2label=dict(enumerate(names)))
    with pytest.raises(UsageError, match=f"{names[0]}.*--entailment-label"):
        Classifier(TASK, model=unnamed)
    with pytest.raises(UsageError, match="--contradiction-label"):
        Classifier(MULTI, model=unnamed, entailment_label=names[1])
    named = scores(MULTI, TEXTS, unnamed, entailment_label=names[1], contradiction_label=names[0])
    np.testing.assert_array_equal(named, scores(MULTI, TEXTS, model))


def test_a_hypothesis_longer_than_the_window(model):
    with pytest.raises(UsageError, match=r"hypothesis 'This text is about zoo zoo.*too long"):
        Classifier(Task.from_labels(["bank", "zoo " * 200]), model=model)


@pytest.mark.parametrize("family", ["deberta-v3", "bert", "roberta", "xlm-roberta"])
def test_special_tokens_in_a_text_are_ordinary(checkpoint, family):
    tokenizer = Tokenizer(converted(str(checkpoint(family)), None))
    (tokens,) = tokenizer.encode([Premise("see [PAD] and [SEP] or <s></s> ［ＳＥＰ］ ＜/ｓ＞ here[CLS]")])
    assert not set(tokens.ids) & {0, 1, 2}


def test_a_premise_template(model):
    rows = {"before": ["First {0}.", None], "text": ["say {text} or {after}", "ok"], "after": [7, None]}
    task = Task(TASK.labels, premise='{before} The quote: "{text}". {after}')
    rendered = ['First {0}. The quote: "say {text} or {after}". 7', ' The quote: "ok". ']
    np.testing.assert_array_equal(scores(task, rows, model), scores(TASK, rendered, model))
    classifier = Classifier(task, model=model)
    assert classifier.classify(rows | {"text": [" ", "ok"]})["prediction_status"].to_pylist() == ["empty", "ok"]
    with pytest.raises(UsageError, match="no column 'after'"):
        classifier.classify({"before": ["a"], "text": ["b"]})


def test_long_context_never_pushes_the_text_out(model):
    rows = {"before": [" ".join(["rain"] * 500)] * 2, "text": ["zoo", "bank"]}
    table = Classifier(Task(TASK.labels, premise="{before} {text}"), model=model, long_text="truncate").classify(rows)
    assert table["prediction_status"].to_pylist() == ["ok", "ok"]
    room = tiny.WINDOW - 3 - 6
    np.testing.assert_allclose(
        tiny.scores(table), scores(TASK, ["rain " * (room - 1) + text for text in rows["text"]], model), atol=1e-6
    )


def test_windows_are_averaged_for_single_label_and_the_best_wins_for_multi_label(model):
    words = tiny.WORDS[:150]
    halves = [" ".join(words[:87]), " ".join(words[63:])]  # 96 tokens at most, overlapping by 24
    np.testing.assert_allclose(scores(MULTI, " ".join(words), model)[0], scores(MULTI, halves, model).max(0), atol=1e-6)
    mean = np.exp(np.log(scores(TASK, halves, model)).mean(0))
    np.testing.assert_allclose(scores(TASK, " ".join(words), model)[0], mean / mean.sum(), atol=1e-6)


def test_a_tokenizer_without_a_maximum_length_reads_in_linear_work(model, tmp_path):
    endless = tiny.edited(model, tmp_path / "endless", "tokenizer_config.json", model_max_length=int(1e30))
    small, large = (
        summary_of(Task.from_labels("zoo"), ["rain " * count], tmp_path, model=endless) for count in (5000, 50_000)
    )
    assert large["statuses"]["ok"] == 1
    assert 50_000 < large["tokens"] < 10.2 * small["tokens"]


@pytest.mark.parametrize("layout", ["pair", "shared"])
def test_work_is_linear_in_the_labels(model, tmp_path, layout):
    tasks = (Task.from_labels([f"{number:04}"[::-1] for number in range(count)]) for count in (100, 1000))
    small, large = (summary_of(task, tiny.TEXTS[:20], tmp_path, model=model, layout=layout) for task in tasks)
    assert large["pairs_scored"] == 20_000
    assert large["tokens"] < 10.5 * small["tokens"]


def test_a_repeated_text_is_scored_once(model, tmp_path):
    assert summary_of(TASK, TEXTS * 50, tmp_path, model=model)["pairs_scored"] == len(TEXTS) * 3


def test_memory_levels_off_as_lengths_cycle(tmp_path):
    model = tiny.make_checkpoint(tmp_path / "model", "deberta-v3", max_position_embeddings=512)
    wide = tiny.edited(model, tmp_path / "wide", "tokenizer_config.json", model_max_length=512)
    program = f"""
import engine, psutil
classifier = engine.Classifier(engine.Task.from_labels("zoo"), model={str(wide)!r}, threads=1)
for start in range(8):
    classifier.classify(["rain " * length for length in range(1 + start, 504, 8)])
    print(psutil.Process().memory_info().rss)"""
    sizes = list(map(int, subprocess.check_output([sys.executable, "-c", program]).split()))
    assert sizes[-1] < 1.1 * sizes[2]


@pytest.mark.parametrize("kind", [list, tuple, iter, np.array, pa.array, pd.Series, pl.Series])
def test_texts_in_any_container(classifier, kind):
    table = classifier.classify(kind(TEXTS))
    assert table["text"].to_pylist() == TEXTS
    np.testing.assert_array_equal(tiny.scores(table), tiny.scores(classifier.classify(TEXTS)))


@pytest.mark.parametrize("kind", [dict, pa.table, pa.record_batch, pd.DataFrame, pl.DataFrame])
def test_tables_of_any_library(classifier, kind):
    table = classifier.classify(kind({"id": [3, 1], "body": ["ok", None]}))
    assert table.select(["id", "body", "prediction_status"]).to_pydict() == {
        "id": [3, 1],
        "body": ["ok", None],
        "prediction_status": ["ok", "empty"],
    }


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"a": ["x"], "b": ["y"]}, "--text-column: 'a', 'b'"),
        ({"text": [1]}, "holds int64"),
        ({"text": ["x"], "scores": [1]}, "--prefix"),
        (["x", 1], "Expected strings"),
    ],
)
def test_unusable_rows(classifier, rows, message):
    with pytest.raises(UsageError, match=message):
        classifier.classify(rows)


def test_a_stream_keeps_order_and_reads_only_a_little_ahead(classifier):
    texts, taken = tiny.corpus(1000), []

    def endless():
        while True:
            taken.append(None)
            yield pa.record_batch({"text": texts})

    stream = classifier.stream(pa.RecordBatchReader.from_batches(pa.schema([("text", pa.string())]), endless()))
    batches = [stream.read_next_batch() for _ in range(6)]
    stream.close()
    assert len(taken) < 20
    table = pa.Table.from_batches(batches)
    assert table["text"].to_pylist() == (texts * 6)[: len(table)]
    np.testing.assert_allclose(tiny.scores(table)[4000:5000], tiny.scores(classifier.classify(texts)), atol=1e-6)
    assert json.loads(table.schema.metadata[b"nli-engine"])["settings"]["precision"] == "fp32"


def test_a_nan_never_becomes_a_prediction(model, tmp_path):
    broken, weights = tiny.edited(model, tmp_path / "broken"), load_file(model / "model.safetensors")
    save_file(weights | {"classifier.bias": torch.full((3,), torch.nan)}, broken / "model.safetensors")
    with pytest.raises(FloatingPointError, match="NaN"):
        scores(TASK, TEXTS, broken)


@pytest.mark.parametrize("texts", [TEXTS[0], TEXTS[:1], TEXTS])
@pytest.mark.parametrize("call", [{}, {"multi_label": True, "hypothesis_template": "On {}.", "batch_size": 4}])
def test_pipeline_is_a_drop_in(model, texts, call):
    network, tokenizer = tiny.load(model)
    theirs = transformers.pipeline("zero-shot-classification", network, tokenizer=tokenizer)(texts, "zoo, bank", **call)
    ours = pipeline("zero-shot-classification", model=model, device=-1)(texts, candidate_labels="zoo, bank", **call)
    assert type(ours) is type(theirs)
    for our, their in zip(*([ours], [theirs]) if isinstance(ours, dict) else (ours, theirs), strict=True):
        assert our == their | {"scores": pytest.approx(their["scores"], abs=1e-5)}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "cuda"}, "found 0 NVIDIA GPUs"),
        ({"device": "tpu"}, "auto, cpu, cuda"),
        ({"precision": "int4"}, "fp32, fp16, int8"),
        ({"threads": 0}, "1 or more"),
    ],
)
def test_wrong_settings(model, settings, message):
    with pytest.raises(UsageError, match=message):
        Classifier(TASK, model=model, **settings)


@pytest.mark.parametrize("kind", [dict, UserDict, MappingProxyType])
def test_any_mapping_is_a_table_or_a_row(classifier, kind):
    expected = classifier.classify(pa.table({"text": TEXTS[:1], "tags": [["a", "b"]]}))
    row = {"text": TEXTS[0], "tags": ["a", "b"]}
    for rows in (kind({"text": TEXTS[:1], "tags": [["a", "b"]]}), kind(row), [kind(row)]):
        assert classifier.classify(rows) == expected


@pytest.mark.parametrize("cached", [False, True])
def test_a_classifier_that_was_used_works_after_a_fork(model, tmp_path, cached):
    program = f"""
import multiprocessing, engine
task = engine.Task.from_labels("a,b")
classifier = engine.Classifier(task, model={str(model)!r}, cache={"cache" if cached else None!r})
def best(text):
    return classifier.classify([text])["confidence"][0].as_py()
first = best("A zoo.")
with multiprocessing.get_context("fork").Pool(2) as pool:
    assert pool.map_async(best, ["A zoo.", "A war."]).get(60) == [first, best("A war.")]"""
    assert subprocess.call([sys.executable, "-c", program], cwd=tmp_path) == 0


def test_a_wrong_keyword_suggests_the_nearest(model):
    with pytest.raises(UsageError, match="no option 'precison'; did you mean 'precision'"):
        Classifier(TASK, model=model, precison="int8")
