"""A real local Ray, in a network namespace that has only loopback, because Ray probes the network as it starts."""

import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from dataclasses import astuple
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import small_chunks
import tiny

from engine import Task, UsageError, export_model, tune
from engine.predict import Job
from engine.run.placing import Placement
from engine.run.shipping import shipments
from engine.runtime import Meter
from engine.settings import Settings
from engine.text import Premise, Premises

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


@pytest.mark.parametrize(
    ("nodes", "settings", "expected"),
    [
        ([{}, *[{"CPU": 2}] * 4], {}, (4, 2, 0)),
        ([{"CPU": 16}], {}, (4, 4, 0)),
        ([{"CPU": 2}, {"CPU": 8}], {"threads": 32}, (1, 8, 0)),
        ([{"CPU": 2}, {"CPU": 4, "GPU": 2}], {}, (2, 2, 1)),
        ([{"CPU": 4, "GPU": 2}], {"precision": "int8"}, (2, 2, 0)),
        ([{"CPU": 4, "GPU": 2}], {"device": "cpu"}, (2, 2, 0)),
        ([{"CPU": 8}], {"device": "cuda"}, "has a GPU"),
        ([{"memory": 1e9}], {}, "offers a core"),
    ],
)
def test_actors_fit_the_nodes_or_the_run_is_refused(nodes, settings, expected):
    if isinstance(expected, str):
        with pytest.raises(UsageError, match=expected):
            Placement.of(Settings(**settings), nodes)
    else:
        assert astuple(Placement.of(Settings(**settings), nodes)) == expected


@pytest.mark.parametrize("settings", [{}, {"precision": "int8"}, {"agreement": 0.9}])
def test_a_worker_needs_nothing_but_its_shipment(model, tmp_path, monkeypatch, settings):
    shutil.copytree(model, tmp_path / "own")
    tune(None, tmp_path / "tuned.yaml", ["zoo", "bank"], model=tmp_path / "own", unlabelled=tiny.topics(60))
    driver = Job(Task.load(tmp_path / "tuned.yaml"), Settings(**settings))
    (shipment,), given = shipments([driver], np.array), Placement(1, 1).for_worker(driver)
    shutil.rmtree(tmp_path / "own")
    monkeypatch.setenv("NLI_ENGINE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setitem(sys.modules, "ray", SimpleNamespace(get=lambda stored: stored))
    for name in ("embedder.converted", "resolving.converted", "resolving.to_int8"):
        monkeypatch.setattr(f"engine.model.{name}", None)
    worker = Job(driver.task, shipment.install(given))
    assert worker.exact.identity == driver.exact.identity
    if "agreement" in settings:
        assert worker.stages.identity() == driver.stages.identity()
    else:
        ours, theirs = (job.exact.predict(Premises([Premise("zoo war")]), Meter()).scores for job in (worker, driver))
        np.testing.assert_allclose(ours, theirs, atol=1e-6)


def test_a_driver_without_a_card_uses_the_workers_cards(model, tmp_path):
    program = """
import sys, ray, engine, numpy as np, pyarrow.parquet as pq
from dataclasses import replace
from ray.cluster_utils import Cluster

def pretend_card():
    from engine.runtime import Card, Device, runtimes
    from export.session import Session
    start, card = Session.__init__, Device("cuda", card=Card("Pretend", 50_000_000))
    Session.__init__ = lambda self, folder, threads, card=None, graph=None: start(self, folder, threads, None, graph)
    runtimes.ONNX = replace(runtimes.ONNX, choose_device=lambda name, _: {"cuda": card}[name])

cluster = Cluster()
for cores, cards in ((0, 0), (1, 1)):  # a head that does no work, as is usual
    small = {"include_dashboard": False, "node_ip_address": "127.0.0.1", "object_store_memory": 80 << 20}
    cluster.add_node(num_cpus=cores, num_gpus=cards, **small)
classifier = engine.Classifier(["zoo", "bank"], model=sys.argv[1])
ray.init(cluster.address, runtime_env={"worker_process_setup_hook": pretend_card})
settings = classifier.classify_file("in.parquet", "parts", ray=cluster.address)["settings"]
assert (settings["device"], settings["precision"]) == ("cuda", "fp16")
ours, plain = pq.read_table("parts")["confidence"], classifier.classify(pq.read_table("in.parquet"))["confidence"]
assert 0 < np.abs(np.subtract(ours, plain)).max() < 5e-3
ray.shutdown()
cluster.shutdown()"""
    pq.write_table(pa.table({"text": tiny.corpus(400)}), tmp_path / "in.parquet")
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": "0"}  # Ray offers no more cards than this lists
    subprocess.run([*ISOLATED, "-c", program, model], cwd=tmp_path, env=environment, check=True, timeout=300)
