"""A real local Ray, in a network namespace that has only loopback, because Ray probes the network as it starts."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import small_chunks
import tiny

from engine import Task, export_model

LOOPBACK_UP = "import fcntl, socket, struct; fcntl.ioctl(socket.socket(), 0x8914, struct.pack('16sH14x', b'lo', 0x41))"
ISOLATED = [
    "unshare",
    "--map-root-user",
    "--net",
    "sh",
    "-c",
    f'"$0" -c "{LOOPBACK_UP}" && exec "$0" "$@"',
    sys.executable,
]
ROWS = 3000

pytestmark = pytest.mark.skipif(
    not shutil.which("unshare") or subprocess.call([*ISOLATED, "-c", "pass"]) != 0, reason="needs network namespaces"
)


@pytest.fixture
def on_ray(model, tmp_path):
    pq.write_table(pa.table({"id": range(ROWS), "text": tiny.corpus(ROWS, words=(20, 60))}), tmp_path / "in.parquet")
    model = export_model(model, tmp_path / "model", Task.from_labels("zoo,bank")).path  # with the tiny embedder
    call = [
        small_chunks.__file__,
        "classify",
        "in.parquet",
        "--labels",
        "zoo,bank",
        "--model",
        str(model),
        "--summary",
        "run.json",
    ]
    started = []

    def start(*flags, **environment):
        command = [*ISOLATED, *call, "-o", "parts", "--ray", "local", *flags]
        started.append(subprocess.Popen(command, cwd=tmp_path, env=os.environ | environment))
        return started[-1]

    yield start
    for driver in started:
        driver.kill()


def actors(driver):
    found = []
    for process in psutil.Process(driver.pid).children(recursive=True):
        try:
            found += [process] if "MapWorker" in " ".join(process.cmdline()) else []
        except psutil.Error:
            continue
    return found


def test_ray_gives_the_same_rows_though_a_worker_is_killed(on_ray, classify, tmp_path):
    classify("in.parquet")
    driver, deadline = on_ray(FREEZE="1"), time.monotonic() + 600
    small_chunks.wait_until_frozen(driver.pid)
    while len(actors(driver)) < 2:
        assert time.monotonic() < deadline
        time.sleep(0.1)
    actors(driver)[0].kill()
    driver.send_signal(signal.SIGCONT)
    assert driver.wait(600) == 0
    parts, whole = pq.read_table(tmp_path / "parts"), pq.read_table(tmp_path / "in.classified.parquet")
    assert parts.select(["id", "text", "prediction"]) == whole.select(["id", "text", "prediction"])
    assert on_ray().wait() == 2

    assert on_ray("--overwrite", "--agreement", "0.9", "--plan", "plans").wait(600) == 0
    assert pq.read_table(tmp_path / "parts")["id"] == whole["id"]
    assert json.loads((tmp_path / "run.json").read_text())["agreement"]["certified"]
    assert [path.name for path in (tmp_path / "parts").iterdir()] == ["part-000000.parquet"]


def test_a_folder_with_other_files_is_never_replaced(on_ray, tmp_path):
    (tmp_path / "parts").mkdir()
    (tmp_path / "parts" / "notes.txt").write_text("keep")
    assert on_ray("--overwrite").wait() == 2
    assert (tmp_path / "parts" / "notes.txt").read_text() == "keep"


def test_a_killed_driver_leaves_no_process_and_no_file_of_ray(on_ray):
    with tempfile.TemporaryDirectory() as folder:  # pytest's own is too long for a socket's name
        driver = on_ray(FREEZE="1", RAY_TMPDIR=folder)
        small_chunks.wait_until_frozen(driver.pid)
        started = psutil.Process(driver.pid).children(recursive=True)
        assert len(started) > 4
        driver.kill()
        _, alive = psutil.wait_procs(started, timeout=20)
        assert [process.cmdline() for process in alive if process.status() != psutil.STATUS_ZOMBIE] == []
        assert not list(Path(folder).glob("*/session_*"))


def test_a_cluster_of_small_nodes_runs_an_actor_on_each(model, tmp_path):
    program = """
import sys, ray, engine, pyarrow.parquet as pq
from ray.cluster_utils import Cluster
import engine.run.chunks, engine.run.cluster
cluster, engine.run.chunks.MAX_ROWS = Cluster(), 50
for cores in (0, 1, 1, 1, 1):  # a head that does no work, as is usual
    cluster.add_node(num_cpus=cores, include_dashboard=False, node_ip_address="127.0.0.1", object_store_memory=80 << 20)
classifier = engine.Classifier(["zoo", "bank"], model=sys.argv[1])
ray.init(cluster.address)
assert engine.run.cluster._actors(ray, classifier._job)[1:] == (4, {"num_cpus": 1})
classifier.classify_file("in.parquet", "parts", ray=cluster.address)
assert pq.read_table("parts")["prediction"] == classifier.classify(pq.read_table("in.parquet"))["prediction"]
ray.shutdown()
cluster.shutdown()"""
    pq.write_table(pa.table({"text": tiny.corpus(400)}), tmp_path / "in.parquet")
    subprocess.run([*ISOLATED, "-c", program, model], cwd=tmp_path, check=True, timeout=300)
