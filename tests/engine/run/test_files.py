"""The classify command: its outputs, refusals and shards."""

import csv
import datetime
import gzip
import json
import os
import shutil
import signal
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny

from engine import Classifier, Task
from engine.io.inputs import open_input
from engine.run.run import Run
from engine.settings.groups import ReadOptions
from engine.text.premises import Premise
from engine.text.tokens import Tokenizer

TEXTS = tiny.TEXTS[:7]


@pytest.fixture
def corpus(tmp_path):
    pq.write_table(pa.table({"id": range(7), "text": TEXTS}), tmp_path / "in.parquet")
    return tmp_path / "in.parquet"


def test_the_plain_command(cli, corpus, model, tmp_path):
    (tmp_path / "task.yaml").write_text(f"model: {model}\nlabels: [zoo, a.b]\n")
    run = cli("classify", "in.parquet", "--summary", "run.json")
    assert (run.status, run.out) == (0, "")
    assert "task.yaml" in run.err
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "in.classified.parquet",
        "in.parquet",
        "run.json",
        "task.yaml",
    ]
    table, summary = pq.read_table(tmp_path / "in.classified.parquet"), json.loads((tmp_path / "run.json").read_text())
    assert table.select(["id", "text"]) == pq.read_table(corpus)
    assert (summary["rows"], summary["pairs_scored"], summary["statuses"]["ok"]) == (7, 14, 7)
    assert summary["labels"] == {name: table["prediction"].to_pylist().count(name) for name in ("zoo", "a.b")}
    recorded = json.loads(table.schema.metadata[b"nli-engine"])
    assert all(recorded[key] == summary[key] for key in ("model", "revision", "task", "settings"))


@pytest.mark.parametrize("kind", [pa.large_string(), pa.string_view(), pa.dictionary(pa.int32(), pa.string())])
def test_other_columns_come_out_identical(classify, tmp_path, kind):
    columns = {
        "text": pa.array(["ok", None, "ok"]).cast(kind),
        "nested": [{"a": [1, None]}, None, {"a": []}],
        "price": [Decimal("1.50"), None, Decimal("-2.25")],
        "when": pa.array([1, 2, None], pa.timestamp("ns", "Asia/Tokyo")),
        "day": [datetime.date(2024, 1, 2), None, None],
        "raw": [b"\xff", None, b""],
        "ratio": [0.5, float("inf"), None],
    }
    pq.write_table(pa.table(columns), tmp_path / "in.parquet")
    for arguments in (["-o", "out.parquet"], ["-o", "out.csv"], ["-o", "out.jsonl"], ["-o", "parts", "--shard", "0/2"]):
        assert classify("in.parquet", *arguments).status == 0
    given = pq.read_table(tmp_path / "in.parquet")
    assert pq.read_table(tmp_path / "out.parquet").select(list(columns)) == given
    assert pq.read_table(tmp_path / "parts")["text"].to_pylist() == ["ok", "ok"]
    first = json.loads((tmp_path / "out.jsonl").read_text().splitlines()[0])
    assert [first[name] for name in ("nested", "price", "when")] == [
        {"a": [1, None]},
        "1.50",
        "1970-01-01 09:00:00.000000001+0900",
    ]


def test_a_file_without_rows_gives_the_full_schema(classify, corpus, tmp_path):
    pq.write_table(pq.read_table(corpus)[:0], tmp_path / "none.parquet")
    assert (
        classify("in.parquet").status
        == classify("none.parquet").status
        == classify("none.parquet", "-o", "none.csv").status
        == 0
    )
    assert pq.read_table(tmp_path / "none.classified.parquet") == pq.read_table(tmp_path / "in.classified.parquet")[:0]
    assert (tmp_path / "none.csv").read_text().count("scores.") == 2


def test_all_formats_hold_the_same_results(classify, corpus, tmp_path):
    for name in ("out.parquet", "out.csv", "out.jsonl.gz"):
        classify("in.parquet", "--multi-label", "-o", name)
    rows = pq.read_table(tmp_path / "out.parquet").to_pylist()
    for lines in (
        classify("in.parquet", "--multi-label", "-o", "-").out,
        gzip.decompress((tmp_path / "out.jsonl.gz").read_bytes()),
    ):
        assert [json.loads(line) for line in lines.splitlines()] == rows
    for row, cells in zip(rows, csv.DictReader((tmp_path / "out.csv").open()), strict=True):
        assert (cells["text"], json.loads(cells["prediction"])) == (row["text"], row["prediction"])
        assert np.float32(cells["scores.bank"]) == row["scores"]["bank"]


def test_formulas_stay_text_in_csv(classify, tmp_path):
    risky, safe = ["=SUM(A1:A9)", "@user hello", "+1+1", "- a list", "\t=1"], ["-5", "+1.5e3", "a=b"]
    pq.write_table(pa.table({"text": risky + safe, "=name": [-1] * 8}), tmp_path / "in.parquet")

    def written(*flags):
        run = classify("in.parquet", "-o", "out.csv", "--overwrite", *flags)
        return run.err, [row[:2] for row in csv.reader((tmp_path / "out.csv").open())]

    message, rows = written()
    assert rows == [["text", "'=name"], *([f"'{text}", "-1"] for text in risky), *([text, "-1"] for text in safe)]
    assert "6 cells" in message
    assert [text for text, _ in written("--no-escape-formulas")[1][1:]] == risky + safe
    assert [json.loads(line)["text"] for line in classify("in.parquet", "-o", "-").out.splitlines()] == risky + safe


@pytest.mark.parametrize(
    ("content", "flags"),
    [(b'{"text": "ok"}\n', []), (gzip.compress(b"id;text\n1;ok\n", mtime=0), []), (b"ok\n", ["--format", "txt"])],
)
def test_standard_input_to_standard_output(spawn, model, content, flags):
    run = spawn("classify", "-", "-o", "-", "--labels", "a,b", "--model", model, *flags, stdin=-1, text=False)
    assert json.loads(run.communicate(content)[0])["text"] == "ok"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["in.parquet", "-o", "in.parquet", "--overwrite"], "never replaced"),
        (["in.parquet", "-o", "link.parquet", "--overwrite"], "never replaced"),
        (["in.parquet", "--summary", "in.parquet"], "never replaced"),
        (["in.parquet", "-o", "missing/out.parquet"], "missing does not exist"),
        (["in.parquet", "--summary", "missing/run.json"], "missing does not exist"),
        (["in.parquet", "-o", "taken.csv"], "--overwrite"),
        (["in.parquet", "-o", "out.docx"], "must end in .parquet"),
        (["in.parquet", "--text-column", "body"], "no column 'body'"),
        (["in.parquet", "--shard", "2/2", "-o", "parts"], "I from 0 to N-1"),
        (["mistyped.parquet"], "does not exist"),
        (["."], "-o"),
        (["blank.csv"], "no text to score"),
        (["taken.csv"], "--prefix"),
    ],
)
def test_mistakes_are_refused_before_any_model_is_loaded(cli, corpus, tmp_path, arguments, message):
    (tmp_path / "link.parquet").symlink_to(corpus)
    (tmp_path / "taken.csv").write_text("text,prediction\nok,zoo\n")
    (tmp_path / "blank.csv").write_text("id,text\n1,\n2, \n")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    run = cli("classify", "--labels", "a,b", "--model", "./no/such/model", *arguments)
    assert (run.status, run.err.count("\n")) == (2, 1)
    assert message in run.err
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_only_text_column_of_a_csv_is_not_its_ids(classify, tmp_path):
    (tmp_path / "both.csv").write_text("id,day,body\n007,2024-01-02,\n008,2024-01-03,ok\n")
    (tmp_path / "ids.csv").write_text("id\n007\n")
    rows = map(json.loads, classify("both.csv", "-o", "-").out.splitlines())
    assert [row["prediction_status"] for row in rows] == ["empty", "ok"]
    assert "--text-column" in classify("ids.csv").err


def test_a_read_only_folder_is_refused(cli, corpus, monkeypatch):
    monkeypatch.setattr("os.access", lambda *_: False)  # root may write anywhere
    assert "read-only" in cli("classify", corpus, "--labels", "a,b", "--model", "./no/such/model").err


def test_a_prefix_lets_an_output_be_classified_again(classify, corpus, tmp_path):
    classify("in.parquet")
    classify("in.classified.parquet", "--prefix", "again_", "-o", "again.parquet")
    table = pq.read_table(tmp_path / "again.parquet")
    assert table["again_scores"] == table["scores"]


def test_shards_read_together_as_one_dataset(classify, tmp_path):
    pq.write_table(pa.table({"id": range(50), "text": tiny.corpus(50)}), tmp_path / "in.parquet", row_group_size=7)
    classify("in.parquet")
    for index in range(3):
        classify("in.parquet", "-o", "parts", "--shard", f"{index}/3")
    assert sorted(path.name for path in (tmp_path / "parts").iterdir()) == [
        f"part-{index}-of-3.parquet" for index in range(3)
    ]
    assert pq.read_table(tmp_path / "parts" / "part-1-of-3.parquet")["id"].to_pylist() == list(range(1, 50, 3))
    parts, whole = pq.read_table(tmp_path / "parts").sort_by("id"), pq.read_table(tmp_path / "in.classified.parquet")
    assert parts.select(["id", "text", "prediction"]) == whole.select(["id", "text", "prediction"])
    assert "rows would double" in classify("in.parquet", "-o", "parts", "--shard", "0/2").err


@pytest.mark.parametrize("change", ["input", "side column", "task", "settings"])
def test_a_folder_never_holds_shards_of_two_jobs(classify, corpus, tmp_path, change):
    assert classify("in.parquet", "-o", "parts", "--shard", "0/2").status == 0
    if change in ("input", "side column"):
        pq.write_table(pa.table({"id": range(1, 8), "text": TEXTS[::-1] if change == "input" else TEXTS}), corpus)
    flags = {"task": ["--template", "On {}."], "settings": ["--layout", "shared"]}.get(change, [])
    run = classify("in.parquet", "-o", "parts", "--shard", "1/2", *flags)
    assert (run.status, "another version" in run.err) == (2, True)
    assert classify("in.parquet", "-o", "parts", "--shard", "1/2", "--overwrite", *flags).status == 0
    assert [path.name for path in (tmp_path / "parts").iterdir()] == ["part-1-of-2.parquet"]
    shutil.copy(corpus, tmp_path / "copy.parquet")  # as on another machine
    assert classify("copy.parquet", "-o", "parts", "--shard", "0/2", *flags).status == 0


def test_a_shard_of_another_job_that_finishes_first_is_noticed(classify, corpus, model, tmp_path, monkeypatch):
    summary, other = Run.summary, Classifier(Task.from_labels("a,b"), model=model)

    def overtaken(run):
        monkeypatch.setattr(Run, "summary", summary)
        other.classify_file(corpus, tmp_path / "parts", shard="1/2")
        return summary(run)

    monkeypatch.setattr(Run, "summary", overtaken)
    assert classify("in.parquet", "-o", "parts", "--shard", "0/2").status == 2
    assert [path.name for path in (tmp_path / "parts").glob("*.parquet")] == ["part-1-of-2.parquet"]


@pytest.mark.parametrize("output", ["out.parquet", "out.csv"])
def test_several_tasks_in_one_pass_share_their_pairs(cli, corpus, model, tmp_path, monkeypatch, output):
    (tmp_path / "topic.yaml").write_text("labels: [zoo, bank]")
    (tmp_path / "mood.yaml").write_text("multi_label: true\nlabels: [bank, war]")
    encode, encoded = Tokenizer.encode, []
    monkeypatch.setattr(Tokenizer, "encode", lambda self, items: encoded.extend(items) or encode(self, items))
    tasks = ["--task", "topic.yaml", "--task", "mood.yaml"]
    assert cli("classify", corpus, *tasks, "--model", model, "-o", output, "--summary", "run.json").status == 0
    summary = json.loads((tmp_path / "run.json").read_text())
    assert (summary["pairs_scored"], list(summary["tasks"]), encoded.count(Premise(TEXTS[0]))) == (
        21,
        ["topic", "mood"],
        1,
    )
    with open_input(tmp_path / output, ReadOptions()) as source:
        table = pa.Table.from_batches(source.batches()).flatten()
    for name in ("topic", "mood"):
        alone = Classifier(tmp_path / f"{name}.yaml", model=model).classify(TEXTS).flatten()
        np.testing.assert_allclose(table[f"{name}_scores.bank"].cast(pa.float32()), alone["scores.bank"], atol=1e-6)
    assert "Two task files are called 'topic'" in cli("classify", corpus, *tasks[:2] * 2).err


@pytest.mark.parametrize(
    "arguments",
    [
        ["classify", "in.parquet", "--labels", "a,b", "--labels", "c,d"],
        ["classify", "in.parquet", "-o", "a.csv", "--output=b.csv"],
        ["evaluate", "in.parquet", "--task", "a.yaml", "--task", "b.yaml"],
        ["train", "in.parquet", "-o", "model", "--seed", 1, "--seed", 2],
    ],
)
def test_an_option_given_twice_is_refused(cli, arguments):
    run = cli(*arguments)
    assert (run.status, "is given 2 times" in run.err) == (2, True)


def test_text_that_the_model_cannot_read_has_its_own_status(classify, inputs):
    run = classify(inputs / "unknown-script.csv", "-o", "-")
    assert [json.loads(line)["prediction_status"] for line in run.out.splitlines()] == ["ok"] * 2 + [
        "unknown_tokens"
    ] * 8
    assert "in 8 rows" in run.err
    assert "mDeBERTa" in run.err


@pytest.mark.parametrize("redirect", ["2>&-", "2>/dev/full"])
def test_a_run_succeeds_though_its_messages_cannot_be_written(corpus, model, tmp_path, redirect):
    command = f'"$0" -m engine classify in.parquet --labels a,b --model "$1" -o - {redirect}'
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    lines = subprocess.check_output(["sh", "-c", command, sys.executable, model], cwd=tmp_path, env=environment)
    assert [json.loads(line)["text"] for line in lines.splitlines()] == TEXTS


@pytest.mark.parametrize("sign", [signal.SIGTERM, signal.SIGKILL])
def test_a_kill_while_reading_standard_input_leaves_no_copy(spawn, model, tmp_path, sign):
    (folder := tmp_path / "temporary").mkdir()
    call = ["classify", "-", "-o", "out.csv", "--labels", "a,b", "--model", model]
    run = spawn(*call, stdin=subprocess.PIPE, env=os.environ | {"TMPDIR": str(folder)})
    run.stdin.write("text\n" + "a secret\n" * 100_000)  # more than a pipe holds, so it is reading by now
    run.send_signal(sign)
    assert (run.wait(60), list(folder.iterdir())) == (-sign, [])


def test_one_ctrl_d_ends_what_is_typed(spawn, model):
    keyboard, terminal = os.openpty()
    with os.fdopen(keyboard, "wb", buffering=0) as keys, os.fdopen(terminal, "rb") as typed:
        run = spawn("classify", "-", "-o", "-", "--format", "txt", "--labels", "a,b", "--model", model, stdin=typed)
        keys.write(b"ok\n\x04")
        assert json.loads(run.communicate(timeout=60)[0])["text"] == "ok"
