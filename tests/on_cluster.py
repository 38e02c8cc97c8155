"""A head and two workers of Ray, each in a network namespace with no route out. `make test-cluster` runs it.

Only the head can see the model, the blend and the input. Each worker has one core, and its own cache and folder.
"""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq

MODEL = "MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33"
BIN, HEAD = Path(sys.executable).parent, "10.77.0.1"
ISOLATED = ["unshare", "--map-root-user", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
SMALL_CHUNKS = "import engine.cli, engine.run.chunks as chunks; chunks.MAX_ROWS = 20; engine.cli.main()"


def prepare(folder):
    """While there is still a network to download from."""
    from engine import export_model, tune

    people = "The minister", "Our town", "The union", "A new report", "The opposition"
    wishes = "wants more", "has doubts about", "will pay for", "complains of", "praised", "plans to close"
    things = "hospitals", "nurses", "warships", "army bases", "schools", "teachers", "vaccines", "universities"
    texts = [" ".join(words) + end for *words, end in product(people, wishes, things, (".", " again.", " this year."))]
    pq.write_table(pa.table({"id": range(len(texts)), "text": texts}), folder / "in.parquet")
    tune(None, folder / "tuned.yaml", ["health", "defense", "education"], model=MODEL, unlabelled={"text": texts[::6]})
    export_model(None, folder / "model", folder / "tuned.yaml")


def shell(command):
    subprocess.run(command, shell=True, check=True)


def start_worker(root, number):
    """Its processes end with the one that is returned."""
    name, address, home = f"node{number}", f"10.77.0.{number + 1}", root / f"node{number}"
    home.mkdir()
    shell(f"""set -e; ip netns add {name}; ip link add {name} type veth peer name eth0 netns {name}
        ip link set {name} master bridge up; ip -n {name} address add {address}/24 dev eth0
        ip -n {name} link set eth0 up; ip -n {name} link set lo up""")
    script = f"""mount -t tmpfs none {root}/head && exec {BIN}/ray start --address {HEAD}:6379 --block --num-cpus 1 \
        --node-ip-address {address} --object-store-memory 900000000"""
    own = {"HOME": home, "HF_HOME": home / "hub", "NLI_ENGINE_CACHE": home / "cache"}
    apart = ["ip", "netns", "exec", name, "unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    return subprocess.Popen([*apart, "sh", "-c", script], cwd=home, env=os.environ | own, stdout=subprocess.DEVNULL)


def command(output, *flags):
    return [sys.executable, "-c", SMALL_CHUNKS, "classify", "in.parquet", "--model", "model", "-o", output, *flags]


def wait_until(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.2)


def has_loaded_the_model(node):
    actors = (own for own in psutil.Process(node.pid).children(recursive=True) if "MapWorker" in own.name())
    return any("shipped" in mapped.path for actor in actors for mapped in actor.memory_maps())


def assert_same(first, second):
    first, second = map(pq.read_table, (first, second))
    assert first.select(["id", "text", "prediction"]) == second.select(["id", "text", "prediction"])
    np.testing.assert_allclose(first["confidence"], second["confidence"], atol=1e-5)


def on_cluster(root):
    os.chdir(root / "head")
    os.environ.update(RAY_USAGE_STATS_ENABLED="0", HF_HUB_OFFLINE="1", RAY_TMPDIR=str(root))
    os.environ.update(RAY_AUTH_MODE="token", RAY_AUTH_TOKEN=secrets.token_hex())
    shell(f"""set -e; mount -t tmpfs none /run; ip link set lo up; ip link add bridge type bridge
        ip address add {HEAD}/24 dev bridge; ip link set bridge up
        {BIN}/ray start --head --node-ip-address {HEAD} --num-cpus 0 --include-dashboard false > /dev/null""")
    on_ray = "--ray", f"{HEAD}:6379"
    refused = subprocess.run(command("none", *on_ray), capture_output=True, text=True)
    assert (refused.returncode, "offers a core" in refused.stderr) == (2, True), refused.stderr

    workers, status = [start_worker(root, number) for number in (1, 2)], [BIN / "ray", "status", "--address", on_ray[1]]
    wait_until(lambda: "/2.0 CPU" in subprocess.run(status, capture_output=True, text=True).stdout)
    for name in ("plain.parquet", "parts"):
        certified = "--agreement", "0.9", "--plan", f"plans-{name}", "--summary", "run.json"
        subprocess.run(command(f"certified-{name}", *certified, *on_ray * (name == "parts")), check=True)
        assert json.loads(Path("run.json").read_text())["agreement"]["certified"]
    assert_same("certified-plain.parquet", "certified-parts")

    subprocess.run(command("plain.parquet"), check=True)
    with subprocess.Popen(command("parts", *on_ray)) as driver:
        wait_until(lambda: all(map(has_loaded_the_model, workers)))
        assert driver.poll() is None
        workers[0].kill()
    assert driver.returncode == 0
    assert_same("plain.parquet", "parts")
    print("The cluster gives a plain run's rows, under --agreement too, and after losing a node.")


if __name__ == "__main__":
    if sys.argv[1:]:
        on_cluster(Path(sys.argv[1]))
    else:
        root = Path(tempfile.mkdtemp())  # short enough for the names of Ray's sockets
        try:
            (root / "head").mkdir()
            os.environ["NLI_ENGINE_CACHE"] = str(root / "head" / "cache")
            prepare(root / "head")
            subprocess.run([*ISOLATED, sys.executable, Path(__file__).absolute(), root], check=True)
        finally:
            shutil.rmtree(root)
