"""`sample` and `estimate`."""

import csv
import json
import re
from urllib.parse import unquote
from xml.etree import ElementTree

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from engine import Classifier, Task, UsageError, estimate, sample, tune
from engine.analysis.known.seen import pack_hashes
from engine.analysis.shares.correction import Coded, Correction
from engine.analysis.shares.lottery import Lottery, allotted, telling
from engine.io.outputs import writing
from engine.io.writers.comma_separated import write_csv
from engine.io.writers.table import Table
from engine.text.premises import Premise

NAMES = ["zoo", "bank", "war"]


def simulated(rows, seed=0, skill=2.0, shares=(0.6, 0.38, 0.02)):
    """A model that favours the second label."""
    random = np.random.default_rng(seed)
    truth = np.eye(3)[random.choice(3, rows, p=shares)]
    scores = np.exp(skill * truth + [0, 1, 0] + random.normal(size=(rows, 3)))
    return truth, scores / scores.sum(1, keepdims=True)


@pytest.fixture
def corpus(tmp_path):
    """An output of `classify` in a.parquet, and each text's true label."""
    truth, scores = simulated(3000)
    table = pa.table(
        {
            "text": [f"=text {row}" for row in range(3000)],
            "party": ["small" if row % 50 == 0 else "large" for row in range(3000)],
            "date": [f"{2020 + row % 4}-0{1 + row % 3}-15" for row in range(3000)],
            "prediction": np.array(NAMES)[scores.argmax(1)],
            "confidence": scores.max(1),
            "scores": pa.StructArray.from_arrays(list(scores.T.astype(np.float32)), NAMES),
            "prediction_status": ["ok"] * 3000,
        }
    )
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=700)
    return table, dict(zip(table["text"].to_pylist(), np.array(NAMES)[truth.argmax(1)].tolist(), strict=True))


def filled(sheet, labels):
    return [row | {"label": labels[row["text"]]} for row in sheet.to_pylist()]


@pytest.mark.parametrize("skill", [0, 2, 8], ids=["useless", "fair", "nearly perfect"])
def test_intervals_hold_their_level_for_rare_labels_and_small_groups(skill):
    truth, scores = simulated(20_000, skill=skill)
    groups, weights, hits, errors = (np.arange(20_000) < 600).astype(int), telling(scores, scores.mean(0)), [], []
    for seed in range(300):
        lottery = Lottery(np.array([200]), seed)
        lottery.add(np.arange(20_000), np.zeros(20_000, int), weights)
        places, probabilities = lottery.drawn()
        correction = Correction(Coded(truth[places], scores[places], probabilities, groups[places]), True)
        whole, small = correction.shares(scores.mean(0), 20_000), correction.shares(scores[:600].mean(0), 600, 1)
        hits.append(
            [
                (found[1] <= real) & (real <= found[2])
                for found, real in ((whole, truth.mean(0)), (small, truth[:600].mean(0)))
            ]
        )
        errors.append(whole[0] - truth.mean(0))
    assert np.mean(hits, 0).min() >= 0.91 and np.abs(np.mean(errors, 0)).max() < 0.006
    assert np.mean(np.square(errors), 0)[0] < 0.6 * 0.4 / 200 * {0: 1.25, 2: 0.7, 8: 0.1}[skill]


def test_without_scores_the_interval_is_near_wilsons():
    truth = np.arange(200)[:, None] < [0, 20, 100]
    coded = Coded(truth.astype(float), np.zeros((200, 3)), np.full(200, 1e-6), np.zeros(200, int))
    expected = [stats.binomtest(count, 200).proportion_ci(method="wilson") for count in (0, 20, 100)]
    np.testing.assert_allclose(Correction(coded, False).shares(np.zeros(3), 10**8)[1:].T, expected, atol=0.003)


def test_whole_documents_widen_the_interval():
    truth, rest = (
        (np.arange(200)[:, None] < 100).astype(float),
        (np.zeros((200, 1)), np.full(200, 0.001), np.zeros(200, int)),
    )
    alone, together = (
        Correction(Coded(truth, *rest, documents), False).shares(np.zeros(1), 10**5)
        for documents in (None, np.arange(200) // 20)
    )
    assert together[2] - together[1] > 3 * (alone[2] - alone[1])


def test_the_lotterys_probabilities_are_true():
    weights, totals = np.array([1, 1, 2, 4, 8, 1, 1, 30.0]), np.zeros(8)
    for seed in range(3000):
        lottery = Lottery(np.array([3, 2]), seed)
        for some in np.array_split(np.arange(8), 3):
            lottery.add(some, (some > 4).astype(int), weights[some])
        places, probabilities = lottery.drawn()
        totals[places] += 1 / probabilities
    np.testing.assert_allclose(totals / 3000, 1, atol=0.12)


@given(st.lists(st.integers(0, 500), min_size=1, max_size=8), st.integers(16, 300))
def test_each_group_gets_enough_rows(sizes, rows):
    counts = allotted(sizes := np.array(sizes), rows)
    assert counts.sum() == min(rows, sizes.sum()) and (counts <= sizes).all()
    assert (counts >= np.minimum(sizes, rows // (2 * len(sizes)))).all()


def test_a_sheet_survives_a_spreadsheet(cli, corpus, tmp_path):
    table, labels = corpus
    assert cli("sample", "a.parquet", "-n", 300, "--by", "party", "-o", "sheet.xlsx").status == 0
    assert "--overwrite" in cli("sample", "a.parquet", "-o", "sheet.xlsx").err
    book = openpyxl.load_workbook(tmp_path / "sheet.xlsx")
    header, *rows = map(list, book.active.values)
    assert header == ["text", "label", "row_id", "probability"] and len(rows) == 300
    assert book.active.data_validations.dataValidation[0].type == "list"
    assert [name for (name,) in book["choices"].values] == NAMES
    rows = [
        [text, labels[text].upper() * (row < 280), key, f"{chance:.4g}".replace(".", ",")]
        for row, (text, _, key, chance) in enumerate(rows)
    ]
    with (tmp_path / "coded.csv").open("w", newline="") as file:
        csv.writer(file, delimiter=";").writerows([header, *sorted(rows)])
    run = cli(
        "estimate", "a.parquet", "--coded", "coded.csv", "--by", "party", "--json", "s.json", "-o", "rows.parquet"
    )
    result, frame = json.loads((tmp_path / "s.json").read_text()), table.to_pandas().assign(label=list(labels.values()))
    assert "corrected" in run.out and result["coded_rows"] == 280 and len(result["shares"]) == 9
    for row in result["shares"]:
        own = frame if row["group"] is None else frame[frame["party"] == row["group"]]
        assert row["low"] - 0.02 <= (own["label"] == row["label"]).mean() <= row["high"] + 0.02
        assert (
            row["predicted_share"] == pytest.approx((own["prediction"] == row["label"]).mean())
            and row["coded_rows"] > 50
        )
    zoo = result["shares"][0]
    assert zoo["predicted_share"] < zoo["low"] and zoo["high"] - zoo["low"] < 0.1
    written = pq.read_table(tmp_path / "rows.parquet").to_pandas()
    coded = written[written["is_coded"] == 1]
    assert len(written) == 3000 and written["coded_zoo"].count() == len(coded) == 280
    assert coded["coded_zoo"].tolist() == [labels[text] == "zoo" for text in coded["text"]]
    assert (1 / coded["sample_probability"]).sum() == pytest.approx(3000, rel=0.02)


def test_a_csv_output_gives_the_same_shares(corpus, tmp_path):
    table, labels = corpus
    with writing(tmp_path / "a.csv") as sink:
        write_csv(Table(table.schema, table.to_batches(), ["scores"]), sink)
    coded = pa.Table.from_pylist(filled(sample(table, tmp_path / "s.csv"), labels))
    ours, again = (estimate(tmp_path / name, coded)["shares"] for name in ("a.parquet", "a.csv"))
    assert [row["share"] for row in again] == pytest.approx([row["share"] for row in ours], abs=1e-6)
    assert sum(row["share"] for row in ours) == pytest.approx(1)


def test_coding_every_row_leaves_no_doubt(corpus, tmp_path):
    table, labels = corpus[0][:50], corpus[1]
    zoo = estimate(table, filled(sample(table, tmp_path / "s.csv"), labels))["shares"][0]
    assert [zoo["low"], zoo["share"], zoo["high"]] == pytest.approx([list(labels.values())[:50].count("zoo") / 50] * 3)


def test_a_sheet_that_does_not_fit_is_refused(corpus, tmp_path):
    table, labels = corpus
    coded, own = (
        filled(sample(table, tmp_path / "s.csv"), labels),
        [{"text": text, "label": labels[text]} for text in list(labels)[:90]],
    )
    taught = filled(sample(table, tmp_path / "t.csv", purpose="training"), labels)
    for rows, sheet, cause in [
        (table[:2999], coded, "drawn from 3,000 rows"),
        (table.sort_by("confidence"), coded, "another text"),
        (table, coded + coded[:1], "same row_id"),
        (table, [coded[0] | {"probability": 7.0}], "not a probability"),
        (table, own, "--random-sample"),
        (table, taught, "--for training"),
    ]:
        with pytest.raises(UsageError, match=cause):
            estimate(rows, sheet)
    assert estimate(table, own, random_sample=True)["coded_rows"] == 90
    with pytest.raises(UsageError, match="not in the corpus"):
        estimate(table, [*own, {"text": "other", "label": "zoo"}], random_sample=True)


def test_without_coded_rows_the_shares_are_marked(cli, corpus, tmp_path):
    run = cli("estimate", "a.parquet", "--by", "date", "--period", "year", "--json", "s.json", "--report", "r.html")
    result = json.loads((tmp_path / "s.json").read_text())
    assert "uncorrected" in run.out and "uncorrected" in (tmp_path / "r.html").read_text() and not result["corrected"]
    assert [row["group"] for row in result["shares"][::3]] == [None, "2020", "2021", "2022", "2023"]
    assert all(row["share"] == row["predicted_share"] and row["low"] is None for row in result["shares"])


@pytest.mark.parametrize("multi_label", [False, True])
def test_the_whole_job(model, tmp_path, multi_label):
    rows, task = tiny.topics(200), Task.from_labels(NAMES, multi_label=multi_label)
    labels = dict(zip(*rows.to_pydict().values(), strict=True))
    texts = {"text": ["", *labels], "group": ["<b>", "x"] * 100 + ["x"]}
    first = Classifier(task, model=model).classify(texts)
    taught, early = (
        filled(sample(first, tmp_path / f"{use}.csv", n=60, purpose=use), labels) for use in ("training", "estimate")
    )
    tune(taught, tmp_path / "tuned.yaml", task, model=model)
    second = Classifier(tmp_path / "tuned.yaml").classify(texts)
    more = sample(second, tmp_path / "more.csv", n=60, purpose="training")
    assert len(more) == 60 and not {row["text"] for row in taught} & set(more["text"].to_pylist())
    with pytest.raises(UsageError, match="tuned the task"):
        estimate(second, early)
    result = estimate(
        second, filled(sample(second, tmp_path / "s.csv", n=100), labels), by="group", report=tmp_path / "r.html"
    )
    assert result["rows"] == 200 and task.hypotheses[0] in result["methods"]
    assert result["shares"][0]["share"] == pytest.approx(list(labels.values()).count("zoo") / 200, abs=0.08)
    page = (tmp_path / "r.html").read_text()
    assert "&lt;b&gt;" in page and "<td><b><" not in page
    for svg in re.findall(r'href="data:[^,]*,([^"]*)"', page):
        assert ElementTree.fromstring(unquote(svg)).tag == "{http://www.w3.org/2000/svg}svg"


def test_a_draw_does_not_repeat_the_rows_that_tuned_the_task(corpus, tmp_path):
    first = sample(corpus[0], tmp_path / "a.csv")["text"].to_pylist()
    tuned = Task.from_labels(NAMES, tuned_on=pack_hashes(map(Premise, first)))
    assert len(set(first) & set(sample(corpus[0], tmp_path / "b.csv", tuned)["text"].to_pylist())) < 40
