import logging
import subprocess
import sys
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import pytest
import tiny
from hypothesis import settings
from transformers import AutoModel

import engine.cli  # before ONNX Runtime is imported, so that its telemetry is off

settings.register_profile("seeded", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session", autouse=True)
def model_cache(tmp_path_factory, request):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NLI_ENGINE_CACHE", str(tmp_path_factory.mktemp("cache")))
        if request.config.option.markexpr != "gpu":
            patch.setenv("CUDA_VISIBLE_DEVICES", "")  # the tolerances here are fp32's
        yield


@pytest.fixture(scope="session", autouse=True)
def tiny_embedder(tmp_path_factory):
    """Stands in for the published embedding model, so that most tests need no network."""
    with pytest.MonkeyPatch.context() as patch:
        folder = tiny.make_checkpoint(tmp_path_factory.mktemp("embedder"), "bert", AutoModel, num_hidden_layers=1)
        patch.setattr("engine.model.embedder.ENGLISH", str(folder))
        patch.setenv("TINY_EMBEDDER", str(folder))  # for small_chunks.py
        yield


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """family -> the folder of a tiny checkpoint."""
    return cache(lambda family: tiny.make_checkpoint(tmp_path_factory.mktemp(family), family))


@pytest.fixture(scope="session")
def model(checkpoint):
    return checkpoint("deberta-v3")


@pytest.fixture(scope="session", autouse=True)
def one_torch_thread():
    """Tiny models gain nothing from more, and the test processes would fight over the cores."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("training.model.runtime.cpu_count", lambda: 1)
        yield


@pytest.fixture
def cli(capfd, monkeypatch, tmp_path):
    """Runs the command in this process, from the test's own folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        capfd.readouterr()
        monkeypatch.setattr(sys, "argv", ["engine", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            engine.cli.main()
        out, err = capfd.readouterr()
        return SimpleNamespace(status=stop.value.code or 0, out=out, err=err)

    yield run
    for name in ("engine", "training"):
        logging.getLogger(name).handlers.clear()


@pytest.fixture(scope="session")
def inputs():
    """Small made-up files, each of a kind that is easy to get wrong."""
    return Path(__file__).parent / "inputs"


@pytest.fixture
def peak_megabytes(tmp_path):
    """Runs the command in a process of its own, which must succeed."""
    program = """
import atexit, re, engine.cli
atexit.register(lambda: print(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0]))
engine.cli.main()"""

    def run(*arguments):
        return (
            int(
                subprocess.check_output([sys.executable, "-c", program, *map(str, arguments)], cwd=tmp_path).split()[-1]
            )
            / 1024
        )

    return run


@pytest.fixture
def classify(cli, model):
    return lambda *arguments: cli("classify", "--model", model, "--labels", "zoo,bank", *arguments)


@pytest.fixture
def spawn(tmp_path):
    """Starts the command in a process of its own."""
    started = []

    def start(*arguments, **options):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True, "cwd": tmp_path}
        started.append(subprocess.Popen([sys.executable, "-m", "engine", *map(str, arguments)], **pipes | options))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


@pytest.fixture
def bucket(monkeypatch):
    """An S3 server on loopback, with a bucket called bucket: its file system, and the query that leads a URI to it."""
    from moto.backends import get_backend
    from moto.server import ThreadedMotoServer
    from pyarrow import fs

    for name, value in {"EC2_METADATA_DISABLED": "true", "ACCESS_KEY_ID": "a", "SECRET_ACCESS_KEY": "b"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    query = f"?region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{server.get_host_and_port()[1]}"
    store, _ = fs.FileSystem.from_uri(f"s3://bucket{query}&allow_bucket_creation=true")
    store.create_dir("bucket")
    yield store, query
    server.stop()
    get_backend("s3").reset()  # its objects belong to the process
