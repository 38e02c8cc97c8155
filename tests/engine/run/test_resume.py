"""Real signals and failing writes, against real processes."""

import json
import multiprocessing
import os
import resource
import signal
import subprocess
import sys
from itertools import count
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import small_chunks
import tiny

from engine import Classifier, Task, export_model
from engine.run.run import Run
from export.session import Session

ROWS = 1500
# Forked from a server that has imported everything, so that signals land in the work and not in start-up.
processes = multiprocessing.get_context("forkserver")
processes.set_forkserver_preload(["small_chunks"])


@pytest.fixture
def start(model, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(small_chunks.__file__).parent))  # the server does not inherit sys.path
    pq.write_table(pa.table({"id": range(ROWS), "text": tiny.corpus(ROWS)}), tmp_path / "in.parquet")
    Classifier(Task.from_labels("a"), model=model)  # converted before the clock starts

    def start(output, *flags, file_limit=resource.RLIM_INFINITY, frozen=False):
        call = [
            "classify",
            "in.parquet",
            "-o",
            output,
            "--labels",
            "zoo,bank,war",
            *([] if "--model" in flags else ["--model", model]),
            "--summary",
            "run.json",
            *flags,
        ]
        environment = dict(os.environ) | ({"FREEZE": "1"} if frozen else {})
        process = processes.Process(
            target=small_chunks.command, args=(tmp_path, environment, file_limit, *map(str, call))
        )
        process.start()
        if frozen:
            small_chunks.wait_until_frozen(process.pid)
        return process

    return start


def finish(process):
    process.join(120)
    if process.is_alive():
        process.kill()
        pytest.fail("The run hangs.")
    return process.exitcode


def summary(folder):
    return json.loads((folder / "run.json").read_text())


def send(process, *signals):
    for sign in signals:
        os.kill(process.pid, sign)


@pytest.mark.parametrize(
    ("flags", "moments"), [([], 50), (["--cache", "cache"], 10), (["--agreement", 0.9, "--plan", "plans"], 4)]
)
def test_signals_at_seeded_moments_lose_and_double_nothing(start, tmp_path, flags, moments):
    def forget():
        for path in [tmp_path / "out.parquet", *tmp_path.glob("cache/*"), *tmp_path.glob("plans/*")]:
            path.unlink(missing_ok=True)

    for _ in range(2):  # the first converts what it needs
        forget()
        assert finish(start("out.parquet", *flags)) == 0
    unbroken, whole = pq.read_table(tmp_path / "out.parquet"), summary(tmp_path)
    random, landed, resumed = np.random.default_rng(0), 0, 0
    while landed < moments:
        forget()
        for attempt in count():
            process = start("out.parquet", *flags)
            process.join(random.uniform(0, 0.7 * whole["seconds"]) if attempt < 5 else 120)
            if process.is_alive():
                os.kill(process.pid, random.choice([signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
            landed += finish(process) != 0
            if (tmp_path / "out.parquet").exists():
                break
        assert pq.read_table(tmp_path / "out.parquet") == unbroken
        resumed += summary(tmp_path)["pairs_scored"] < whole["pairs_scored"]
    assert resumed


def test_ctrl_c_exits_with_130_and_overwrite_keeps_the_progress(start, tmp_path):
    (tmp_path / "out.parquet").write_text("yesterday")
    process = start("out.parquet", "--overwrite", frozen=True)
    send(process, signal.SIGINT, signal.SIGCONT)
    assert finish(process) == 130
    assert (tmp_path / "out.parquet").read_text() == "yesterday"
    (tmp_path / ".out.parquet.progress" / "notes.txt").write_text("not ours")
    assert finish(start("out.parquet", "--overwrite", "--threads", 1)) == 0
    assert 0 < summary(tmp_path)["rows_resumed"] < ROWS
    assert [path.name for path in (tmp_path / ".out.parquet.progress").iterdir()] == ["notes.txt"]


@pytest.mark.parametrize(
    ("sign", "call", "status", "printed"),
    [
        (signal.SIGINT, "import swallowing", 130, "whole cleaned"),
        (signal.SIGTERM, "import swallowing", -signal.SIGTERM, "whole cleaned"),
        (signal.SIGTERM, "signals.LONGEST_EXIT = 0.1; exec(open('swallowing.py').read())", 143, ""),
    ],
)
def test_a_signal_is_never_lost_and_leaves_no_half_imported_module(tmp_path, sign, call, status, printed):
    (tmp_path / "swallowing.py").write_text(f"""
import contextlib, signal
with contextlib.suppress(BaseException):
    signal.raise_signal({sign})
    print("whole", flush=True)""")
    program = f"""
import signal, time, engine.cli
from engine.cli import commands, signals
signal.signal(signal.SIGINT, signal.default_int_handler)
@commands.app.command()
def wait():
    try:
        {call}
        time.sleep(20)
    finally:
        print("cleaned", flush=True)
engine.cli.main()"""
    run = subprocess.run([sys.executable, "-c", program, "wait"], cwd=tmp_path, capture_output=True, text=True)
    assert (run.returncode, run.stdout.split(), run.stderr.strip()) == (status, printed.split(), "")


def test_a_second_run_on_the_same_output_is_refused(start, tmp_path):
    first = start("out.parquet", frozen=True)
    try:
        assert finish(start("out.parquet", "--overwrite")) == 2
    finally:
        send(first, signal.SIGCONT)
    assert finish(first) == 0
    assert len(pq.read_table(tmp_path / "out.parquet")) == ROWS


@pytest.mark.parametrize("change", ["input", "task", "model", "settings"])
def test_progress_from_another_job_is_never_mixed_in(start, tmp_path, checkpoint, change):
    process = start("out.parquet", frozen=True)
    send(process, signal.SIGKILL)
    finish(process)
    if change == "input":
        pq.write_table(pa.table({"id": range(ROWS), "text": tiny.corpus(ROWS, seed=1)}), tmp_path / "in.parquet")
    flags = {
        "task": ["--template", "On {}."],
        "model": ["--model", checkpoint("bert")],
        "settings": ["--layout", "shared"],
    }
    assert finish(start("out.parquet", *flags.get(change, []))) == 0
    assert (summary(tmp_path)["rows_resumed"], summary(tmp_path)["pairs_scored"]) == (0, 3 * ROWS)


@pytest.mark.parametrize("name", ["out.parquet", "out.jsonl"])
def test_a_failing_write_keeps_the_progress(start, tmp_path, name):
    assert finish(start(name, file_limit=700_000)) == 1
    assert not (tmp_path / name).exists()
    assert finish(start(name)) == 0
    assert summary(tmp_path)["rows_resumed"] > 0
    assert finish(start(f"unbroken-{name}")) == 0
    assert (tmp_path / name).read_bytes() == (tmp_path / f"unbroken-{name}").read_bytes()


def test_a_full_disk_while_the_output_is_finished_loses_no_work(classify, tmp_path, monkeypatch):
    (tmp_path / "in.txt").write_text("\n".join(tiny.TEXTS))

    def full(_):
        raise OSError(28, "No space left on device")

    classify("in.txt", "-o", "first.csv")
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full)
        run = classify("in.txt", "-o", "out.csv")
    assert run.status == 1
    assert "No space left" in run.err
    assert not (tmp_path / "out.csv").exists()
    assert classify("in.txt", "-o", "out.csv", "--summary", "run.json").status == 0
    assert summary(tmp_path)["pairs_scored"] == 0


def test_running_out_of_memory_retries_with_smaller_batches(model, monkeypatch):
    classifier, texts, run = Classifier(Task.from_labels("zoo,bank"), model=model), tiny.corpus(200), Session.run
    expected = tiny.scores(classifier.classify(texts))

    def cramped(session, feed):
        if len(feed["input_ids"]) > 3:
            raise MemoryError
        return run(session, feed)

    monkeypatch.setattr(Session, "run", cramped)
    np.testing.assert_allclose(tiny.scores(classifier.classify(texts)), expected, atol=1e-6)


@pytest.mark.skipif(sys.platform != "linux", reason="limits the address space")
def test_onnx_runtimes_own_out_of_memory_error_is_recognised(model):
    session, shape = Classifier(Task.from_labels("zoo"), model=model)._job.exact.scorer.runner._session, (20_000, 128)
    feed = dict.fromkeys(["input_ids", "position_ids"], np.ones(shape, int))
    feed["attention_mask"] = np.ones(shape, bool)
    feed |= {"attends": np.ones((*shape, 128), bool), "readout": np.zeros((20_000, 1), int)}
    limits = resource.getrlimit(resource.RLIMIT_AS)
    resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + (500 << 20), limits[1]))
    try:
        with pytest.raises(MemoryError, match="The model ran out"):
            session.run(feed)
    finally:
        resource.setrlimit(resource.RLIMIT_AS, limits)


def test_damaged_progress_is_computed_again(model, tmp_path, monkeypatch):
    monkeypatch.setattr("engine.run.chunks.MAX_ROWS", 100)
    classifier, output = Classifier(Task.from_labels("zoo,bank,war"), model=model), tmp_path / "out.parquet"
    right = classifier.classify(texts := tiny.corpus(1000))
    (tmp_path / "in.txt").write_text("\n".join(texts))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Run, "summary", lambda _: 1 / 0)
        classifier.classify_file(tmp_path / "in.txt", output)
    whole, resumed = (journal := tmp_path / ".out.parquet.progress" / "journal.sqlite").read_bytes(), set()
    for at in range(0, len(whole), 8192):
        journal.parent.mkdir(exist_ok=True)
        journal.write_bytes(whole[:at] + bytes(4096) + whole[at + 4096 :])
        resumed.add(classifier.classify_file(tmp_path / "in.txt", output, overwrite=True)["rows_resumed"])
        assert pq.read_table(output) == right
    assert {0, 1000} < resumed


def test_another_window_is_another_job(model, tmp_path, monkeypatch):
    folder, task = export_model(model, tmp_path / "model").path, Task.from_labels("zoo,bank")
    (tmp_path / "in.txt").write_text(" ".join(tiny.WORDS[:100]))
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(Run, "summary", lambda _: 1 / 0)
        Classifier(task, model=folder).classify_file(tmp_path / "in.txt")
    narrow = tiny.edited(folder, tmp_path / "narrow", "engine-model.json", max_tokens=64)
    assert Classifier(task, model=narrow).classify_file(tmp_path / "in.txt")["rows_resumed"] == 0
