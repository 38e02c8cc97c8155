import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import f1_score

from engine import Classifier, Label, Rule, Task, UsageError, evaluate, tune
from engine.analysis.known.coding import read_truth
from engine.analysis.known.loading import load_labelled
from engine.settings.groups import LabelOptions, Settings
from training import train

SINGLE = Task.from_labels(["Health care", "101", "007"])
MULTI = Task.from_labels(["a", "b", "c, d"], multi_label=True, none_label="none")


def truth_of(task, **columns):
    coding = read_truth(pa.table(columns), task, None)
    return [
        np.flatnonzero(row).tolist() if coded else None
        for row, coded in zip(coding.chosen.toarray(), coding.coded, strict=True)
    ]


def test_names_match_as_people_and_programs_spell_them():
    assert truth_of(SINGLE, Label=[" health  CARE", "101.0", "7", "", None]) == [[0], [1], [2], None, None]
    assert truth_of(SINGLE, label=[101.0, 7.0, float("nan")]) == [[1], [2], None]
    cells = ["a; B", '["a","c, d"]', "['b' 'a']", "['b', 'a']", "c, d", "none", "[]", " "]
    assert truth_of(MULTI, label=cells) == [[0, 1], [0, 2], [0, 1], [0, 1], [2], [], [], None]
    assert truth_of(MULTI, label=[["a"], [], None]) == [[0], [], None]
    assert truth_of(MULTI, **{"a": ["1", "0", ""], "B": [True, False, True], "c, d": [0.0, 1.0, 1.0]}) == [
        [0, 1],
        [2],
        None,
    ]
    assert truth_of(Task.from_labels("violence"), label=[1, 0]) == [[0], []]


@pytest.mark.parametrize(
    ("task", "columns", "message"),
    [
        (SINGLE, {"label": ["helth care", "sport"]}, "'helth care' .did you mean 'Health care'.., 'sport'"),
        (SINGLE, {"label": [["101", "007"]]}, "Row 1 has 2 labels"),
        (SINGLE, {"topic": ["101"]}, "--label-column: topic"),
        (MULTI, {"a": ["0", "x"], "b": [0, 0], "c, d": [0, 0]}, "Row 2 has 'x' in the column 'a'"),
    ],
)
def test_labels_that_cannot_be_read_are_named(task, columns, message):
    with pytest.raises(UsageError, match=message):
        truth_of(task, **columns)


@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 15)), min_size=1, max_size=80), st.integers(0, 9))
def test_splits_keep_documents_whole_and_lose_no_row(rows, seed):
    labels, documents = zip(*rows, strict=True)
    table = pa.table({"text": tiny.corpus(len(rows)), "label": [SINGLE.names[i] for i in labels], "doc": documents})
    rest, held = load_labelled(table, SINGLE, LabelOptions(document_column="doc"), Settings()).split(0.3, seed)
    assert not set(rest.table["doc"].to_pylist()) & set(held.table["doc"].to_pylist())
    assert sorted(premise.text for premise in rest.premises + held.premises) == sorted(table["text"].to_pylist())


def test_a_split_spreads_each_label():
    table = pa.table({"text": tiny.corpus(100), "label": ["101"] * 90 + ["007"] * 10})
    assert load_labelled(table, SINGLE, LabelOptions(), Settings()).split(0.3, 0)[1].truth.sum(0).tolist() == [0, 27, 3]


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_it_measures_what_classify_predicts_and_an_earlier_runs_column(cli, model, tmp_path, suffix):
    rows = pa.concat_tables([tiny.topics(30), pa.table({"text": ["", "uncoded"], "label": ["zoo", None]})])
    pq.write_table(rows, tmp_path / "in.parquet")
    task = ["--labels", "zoo,bank,war", "--model", model]
    run = cli("evaluate", "in.parquet", *task, "--json", "live.json")
    assert (run.status, "macro_f1" in run.out) == (0, True)
    cli("classify", "in.parquet", *task, "-o", f"out.{suffix}")
    cli(
        "evaluate",
        f"out.{suffix}",
        "--prediction-column",
        "prediction",
        "--json",
        "later.json",
        "--report",
        "page.html",
    )
    live, later = (json.loads((tmp_path / name).read_text()) for name in ("live.json", "later.json"))
    predicted = Classifier(Task.from_labels("zoo,bank,war"), model=model).classify(rows[:30])["prediction"]
    expected = f1_score(rows["label"][:30].to_pylist(), predicted.to_pylist(), average="macro")
    assert [live["macro_f1"], later["macro_f1"]] == pytest.approx([expected] * 2)
    assert live["skipped"] == {"not_coded": 1, "no_text": 1, "seen": 0}
    assert "Precision and recall by threshold" in (tmp_path / "page.html").read_text()


def test_two_coders_need_no_text_and_no_task():
    result = evaluate({"label": [1, 1, 2, 2, 2], "second": [1, 2, 2, 2, None]}, prediction_column="second")
    assert (result["accuracy"], result["kappa"], result["skipped"]["no_prediction"]) == (0.75, 0.5, 1)


def test_the_report_counts_rules_correlates_columns_and_keeps_text_as_text(model, tmp_path):
    attack = "<script>alert(1)</script>"
    task = Task((Label(attack, "It is loud.", 1.0, rules=(Rule("shouting", True, "!!"),)),))
    rows = {
        "text": ["a!!", "b!!", f"{attack}!!", "d", "e"],
        attack: [1, 1, 0, 0, 0],
        "marker": ["0", "0", "5", "0", "0"],
    }
    result = evaluate(rows, task, model=model, report=tmp_path / "page.html")
    assert result["rules"] == [{"label": attack, "name": "shouting", "then": True, "caught": 3, "right": 2}]
    page = (tmp_path / "page.html").read_text()
    assert "<script" not in page
    assert "&lt;script&gt;alert(1)&lt;/script&gt;!!" in page
    assert "<td>marker<td>+1.00" in page


def test_an_input_is_never_replaced(cli, model, tmp_path):
    pq.write_table(tiny.topics(6), tmp_path / "in.parquet")
    run = cli("evaluate", "in.parquet", "--labels", "zoo,bank,war", "--model", model, "--json", "in.parquet")
    assert (run.status, len(pq.read_table(tmp_path / "in.parquet"))) == (2, 6)


@pytest.mark.parametrize("suffix", ["parquet", "csv", "jsonl"])
def test_an_earlier_runs_column_is_measured_without_the_rows_that_fitted_it(cli, model, tmp_path, suffix):
    rows = tiny.topics(40)
    rows = pa.table(
        {"id": list("x" * 40), "body": [f"@{text}" for text in rows["text"].to_pylist()], "label": rows["label"]}
    )
    train(rows[:10], tmp_path / "model", model=model, epochs=1, text_column="body")
    tune(rows[10:25], tmp_path / "tuned.yaml", model=tmp_path / "model", text_column="body")
    pq.write_table(rows, tmp_path / "in.parquet")
    assert (
        cli("classify", "in.parquet", "--task", "tuned.yaml", "--text-column", "body", "-o", f"out.{suffix}").status
        == 0
    )
    result = evaluate(tmp_path / f"out.{suffix}", prediction_column="prediction")
    assert (result["rows"], result["skipped"]["seen"]) == (15, 25)
    assert evaluate(tmp_path / f"out.{suffix}", prediction_column="prediction", include_seen=True)["rows"] == 40


def test_chained_runs_each_keep_their_record(model):
    table, tasks = tiny.topics(12), {"topic_": "zoo,bank,war,unused", "emo_": "war,bank,zoo", "": "a,b"}
    for prefix, labels in tasks.items():
        table = Classifier(Task.from_labels(labels), model=model, prefix=prefix).classify(table)
    for prefix in ("topic_", "emo_"):
        assert ",".join(evaluate(table, prediction_column=f"{prefix}prediction")["labels"]) == tasks[prefix]


def test_the_record_of_a_small_run_under_agreement_says_that_it_was_exact(model):
    result = evaluate(tiny.topics(30), Task.from_labels("zoo,bank,war"), model=model, agreement=0.95)
    assert (result["settings"]["agreement"], result["agreement"]["certified"]) == (None, False)


def sides(columns, premise=None, **options):
    task = Task.from_labels("a,b", premise=premise)
    table = pa.table(columns | {"label": ["a", "b"] * (len(columns["text"]) // 2)})
    return [load_labelled(table, task, LabelOptions(**options), Settings()).split(0.3, seed) for seed in range(5)]


def test_one_text_in_two_documents_keeps_them_together():
    texts = tiny.corpus(100)
    texts[50:100:5] = texts[:50:5]
    for rest, held in sides({"text": texts, "doc": np.arange(100) // 5}, document_column="doc"):
        assert (len(rest), len(held)) == (70, 30)
        assert not set(rest.table["text"].to_pylist()) & set(held.table["text"].to_pylist())


@pytest.mark.parametrize("run", [5, 200], ids=["short passages", "one whole speech"])
def test_rows_that_quote_each_other_do_not_straddle_a_split(run):
    texts = [f"{text}." for text in tiny.corpus(200, words=(5, 9))]
    before = [" ".join(texts[max(row - 2, row // run * run) : row]) for row in range(200)]
    for rest, held in sides({"text": texts, "before": before}, "{before} Quote: {text}"):
        assert len(held) > 25
        assert len(rest) + len(held) == 200 or run == 200
        for ours, theirs in ((rest, held), (held, rest)):
            assert not any(one.text in other.string for one in ours.premises for other in theirs.premises)
