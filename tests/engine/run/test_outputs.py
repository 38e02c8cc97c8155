"""What a run writes and shows: formats, object stores, --limit, --keep and --baseline."""

import datetime
import json
import logging
import re
import time

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pyreadstat
import pytest
import tiny
from pyarrow import fs

from engine import Task
from engine.cli.help import ORDER
from engine.io.inputs import open_input
from engine.io.progress import Count, showing
from engine.predict.job import Job
from engine.run.baseline import Baseline
from engine.settings.groups import ReadOptions, Settings
from export.store import cache_root

TRICKY = ["=1+1", "<r><t>x</t></r>", "007", "http://example.com", "a\x0bb 😀", None]


def test_a_workbook_holds_every_text_as_text(classify, tmp_path):
    day = datetime.date(2025, 3, 1)
    columns = {
        "text": TRICKY,
        "=id": [2**60 + 1] * 6,
        "n": [1.5, float("nan")] * 3,
        "day": [day] * 6,
        "tags": [["a"]] * 6,
    }
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert classify("a.parquet", "-o", "out.xlsx").status == 0
    sheet = openpyxl.load_workbook(tmp_path / "out.xlsx").active
    assert not [cell for row in sheet for cell in row if cell.data_type == "f"]
    with open_input(tmp_path / "out.xlsx", ReadOptions()) as source:
        back = pa.Table.from_batches(source.batches()).to_pydict()
    assert back["text"] == TRICKY and back["=id"][0] == str(2**60 + 1) and back["n"][:2] == [1.5, None]
    assert back["day"][0] == day and back["tags"][0] == '["a"]'
    assert back["scores.zoo"][0] + back["scores.bank"][0] == pytest.approx(1)


@pytest.mark.parametrize(
    ("texts", "cause"), [(["a", "b" * 32_768], "32,767 characters"), (["a"] * 2**20, "1,048,575 rows")]
)
def test_what_a_workbook_cannot_hold_is_refused_before_the_model_loads(cli, tmp_path, texts, cause):
    pq.write_table(pa.table({"text": texts}), tmp_path / "a.parquet")
    run = cli("classify", "a.parquet", "--labels", "a,b", "--model", "./missing", "-o", "out.xlsx")
    assert run.status == 2 and cause in run.err and list(tmp_path.iterdir()) == [tmp_path / "a.parquet"]


def test_a_stata_file_has_valid_names_and_whole_texts(cli, model, tmp_path):
    texts, long = ["zoo " * 700 + "ü", None], "a label that is much too long for Stata"
    columns = {"text": texts, "if": [True, None], "1st try": [2**60 + 1, 2], "a.b": [1, 2], "a_b": [3, None]}
    pq.write_table(pa.table(columns), tmp_path / "a.parquet")
    assert cli("classify", "a.parquet", "--model", model, "--labels", f"{long} 1,{long} 2", "-o", "out.dta").status == 0
    frame, meta = pyreadstat.read_dta(tmp_path / "out.dta")
    assert all(re.fullmatch(r"[a-z_]\w{0,31}", name) for name in frame) and len(set(frame)) == 10
    assert frame["text"].tolist() == [texts[0], ""] and frame["_1st_try"][0] == str(2**60 + 1)
    assert (frame["a_b"][0], frame["a_b_2"][0], frame["_if"][0]) == (3, 1, 1)
    assert meta.column_labels[-2] == f"scores.{long} 2"


def test_a_job_that_reads_from_an_object_store_writes_there(classify, bucket, monkeypatch):
    store, query = bucket
    with store.open_output_stream("bucket/in/a.csv") as file:
        file.write(b"text\na lion\na loan\n")

    def keys():
        return sorted(item.path for item in store.get_file_info(fs.FileSelector("bucket/in")))

    run = classify(f"s3://bucket/in/a.csv{query}")
    assert run.status == 0 and "endpoint" not in run.err
    assert pq.read_table("bucket/in/a.classified.parquet", filesystem=store)["text"].to_pylist() == ["a lion", "a loan"]
    assert "--overwrite" in classify(f"s3://bucket/in/a.csv{query}").err
    assert (
        "is an input"
        in classify(f"s3://bucket/in/a.csv{query}", "-o", f"s3://bucket/in/a.csv{query}", "--overwrite").err
    )
    assert (
        "Cannot write s3://missing/a.csv"
        in classify(f"s3://bucket/in/a.csv{query}", "-o", f"s3://missing/a.csv{query}").err
    )
    store.delete_file("bucket/in/a.classified.parquet")

    def cut_short(source, key, destination_filesystem, **_):
        with destination_filesystem.open_output_stream(key) as file:
            file.write(b"text")
        raise OSError("connection lost")

    nightly = f"s3://bucket/in{query}", "-o", f"s3://bucket/in/out.csv{query}", "--overwrite"
    with monkeypatch.context() as patch:
        patch.setattr(fs, "copy_files", cut_short)
        assert "connection lost" in classify(*nightly).err and keys() == ["bucket/in/a.csv"]
    assert "2 rows, 2 resumed" in classify(*nightly).err
    assert "2 rows" in classify(*nightly).err and keys() == ["bucket/in/a.csv", "bucket/in/out.csv"]
    assert not list((cache_root() / "uploads").iterdir())


@pytest.fixture
def corpus(tmp_path):
    table = pa.table({"id": range(30), "text": tiny.corpus(30), "prediction": ["mine"] * 30})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=4)
    return table


def test_limit_keep_and_no_scores(classify, corpus, tmp_path):
    assert classify("a.parquet", "--keep", "id,text", "-o", "all.parquet").status == 0
    assert classify("a.parquet", "--limit", 7, "--keep", "ID", "--no-scores", "-o", "some.parquet").status == 0
    whole, some = pq.read_table(tmp_path / "all.parquet"), pq.read_table(tmp_path / "some.parquet")
    assert some.schema.names == ["id", "prediction", "confidence", "prediction_status"]
    assert (
        some.drop_columns("confidence").to_pydict()
        == whole[:7].select(["id", "prediction", "prediction_status"]).to_pydict()
    )
    assert "no column 'idd'" in classify("a.parquet", "--keep", "idd").err


def test_limit_without_an_output_shows_a_table_and_writes_nothing(classify, corpus, tmp_path):
    run = classify("a.parquet", "--limit", 3)
    assert [text in run.out for text in corpus["text"].to_pylist()[:4]] == [True, True, True, False]
    assert re.search(r"zoo 0\.\d\d", run.out) and "3 of 30 rows" in run.out and "would take about" in run.out
    assert list(tmp_path.iterdir()) == [tmp_path / "a.parquet"]


@pytest.mark.parametrize(("total", "advised"), [(10**9, True), (2, False)])
def test_a_long_run_says_so(monkeypatch, caplog, total, advised):
    monkeypatch.setattr("engine.io.progress.ADVICE_SECONDS", 0.01)
    with caplog.at_level(logging.INFO, "engine"), showing(Count(1), total, advice=lambda: "Add --quick."):
        time.sleep(0.3)
    assert caplog.text.count("Add --quick.") == advised


def test_the_summary_has_the_spreads_and_a_baseline_notices_other_texts(classify, tmp_path):
    texts = tiny.corpus(200)
    (tmp_path / "a.txt").write_text("\n".join(texts))
    nightly = "a.txt", "-o", "out.parquet", "--overwrite", "--summary", "s.json", "--baseline", "s.json"
    assert "compared with nothing" in classify(*nightly).err and "in line" in classify(*nightly).err
    summary, table = json.loads((tmp_path / "s.json").read_text()), pq.read_table(tmp_path / "out.parquet")
    assert summary["text_length"]["median"] == sorted(map(len, texts))[99] and summary["baseline"]["moved"] == []
    assert summary["confidence"]["mean"] == pytest.approx(table["confidence"].to_numpy().mean(), abs=1e-3)
    (tmp_path / "a.txt").write_text("\n".join(texts[:100] + [" "] * 100))
    run = classify(*nightly)
    assert run.status == 0 and "status empty moved from 0.0% to 50.0%" in run.err
    assert classify(*nightly[:-1], "a.txt").status == 2


def test_a_baseline_is_quiet_by_chance_and_about_trifles(tmp_path):
    names, random = list("abcdefghij"), np.random.default_rng(0)
    jobs, even = [Job(Task.from_labels(names), Settings())], np.full(10, 0.1)

    def night(rows, shares=even, sureness=2):
        confidence = random.beta(sureness, 1, rows)
        return {
            "rows": rows,
            "labels": dict(zip(names, random.multinomial(rows, shares).tolist(), strict=True)),
            "statuses": {"empty": 0, "too_long": 0},
            "confidence": {"mean": confidence.mean(), "histogram": np.histogram(confidence, 20, (0, 1))[0].tolist()},
        }

    def moved(before, now):
        (tmp_path / "s.json").write_text(json.dumps(before))
        return [change["what"] for change in Baseline(tmp_path / "s.json", jobs).compare(now)["moved"]]

    shift = np.array([1, -1] + [0] * 8)
    assert sum(bool(moved(night(150), night(100))) for _ in range(100)) <= 2
    assert moved(night(10**6), night(10**6, even + shift * 0.01, 2.1)) == []
    assert moved(night(3000), night(3000, even + shift * 0.06)) == ["label a", "label b"]
    assert moved(night(3000), night(3000, sureness=3)) == ["mean confidence"]


def test_help_is_grouped_ordered_and_has_examples(cli):
    assert re.findall(r"^  ([a-z]+)  ", cli("--help").out, re.MULTILINE) == ORDER
    for command in ORDER:
        text = cli(command, "--help").out
        assert f"engine {command} " in text.partition("Example")[2] and "\nWriting:\n" in text


def test_the_shell_completes_options(cli, monkeypatch):
    for name, value in {
        "_ENGINE_COMPLETE": "complete_bash",
        "COMP_WORDS": "engine classify --agr",
        "COMP_CWORD": "2",
    }.items():
        monkeypatch.setenv(name, value)
    assert cli().out.split() == ["--agreement"]
