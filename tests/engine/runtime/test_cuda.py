"""The GPU path without a GPU: on the CPU provider, and on the real CUDA provider over stand-in libraries."""

import json
import os
import pkgutil
import re
import shutil
import subprocess
import sys
import weakref
from dataclasses import replace

import fake_cuda
import numpy as np
import onnx
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from engine import Classifier, Task, UsageError
from engine.model.resolving import resolve
from engine.runtime.batching import batches, bucket
from engine.runtime.devices import Card, Device, parse_device
from engine.runtime.runtimes import ONNX
from engine.settings.groups import Settings
from export.session import Session

TASK = Task.from_labels([*tiny.WORDS[:11], "health and medicine"])
TEXTS = [*tiny.corpus(37, words=(1, 60)), " ".join(tiny.TEXTS[:30])]
PLACEMENT = """
import json, sys, onnxruntime
from export.session import providers
options = onnxruntime.SessionOptions()
options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
sessions = [onnxruntime.InferenceSession(path, options, providers(0)) for path in sys.argv[1:]]
print(json.dumps([
    {node.name: part.ep_name for part in session.get_provider_graph_assignment_info() for node in part.get_nodes()}
    for session in sessions
]))"""


@pytest.fixture
def pretend_gpu(monkeypatch):
    """The engine takes the CPU provider for a card. Returns the shapes that it ran."""
    shapes, start, run = [], Session.__init__, Session.run

    def started(self, folder, threads, card=None, graph=None):
        start(self, folder, threads, None, graph)
        self.on_card, self.card = card is not None, card

    def recorded(self, feed):
        shapes.extend([(*feed["input_ids"].shape, feed["readout"].shape[1])] * self.on_card)
        return run(self, feed)

    monkeypatch.setattr(Session, "__init__", started)
    monkeypatch.setattr(Session, "run", recorded)

    def choose(name, _):
        cards = [Card("Pretend", 50_000_000)] * 3
        return Device() if name == "cpu" else Device.of_cards(cards, parse_device(name)[1], None)

    monkeypatch.setattr("engine.runtime.runtimes.ONNX", replace(ONNX, choose_device=choose))
    return shapes


@pytest.fixture(scope="module")
def fake(tmp_path_factory):
    """The environment of a process that sees one card."""
    if not (fake_cuda.PROVIDER.exists() and shutil.which("gcc") and shutil.which("objdump")):
        pytest.skip("needs gcc, binutils and the Linux build of onnxruntime-gpu")
    if b"libcudart.so.12" in subprocess.check_output(["objdump", "-p", fake_cuda.PROVIDER]):
        pytest.skip("the stand-ins have CUDA 13's layout, and this build is for CUDA 12")
    return os.environ | {"LD_LIBRARY_PATH": str(fake_cuda.build(tmp_path_factory.mktemp("cuda")))}


@pytest.mark.parametrize("layout", ["pair", "shared"])
@pytest.mark.parametrize("family", ["deberta-v3", "roberta"])
def test_a_card_gets_fp16_in_bucketed_shapes_and_the_same_scores(checkpoint, pretend_gpu, family, layout):
    gpu, cpu = (Classifier(TASK, model=checkpoint(family), layout=layout, device=name) for name in ("cuda", "cpu"))
    ours = gpu.classify(TEXTS)
    np.testing.assert_allclose(tiny.scores(ours), tiny.scores(cpu.classify(TEXTS)), atol=5e-3)
    assert b'"precision": "fp16"' in b"".join(ours.schema.metadata.values())
    shapes = np.array(pretend_gpu)
    assert (bucket(shapes) == shapes).all()
    assert (shapes[:, 1] % 8 == 0).all()
    assert (shapes[:, 0] * shapes[:, 1]).max() <= 50_000 // 32


def test_every_card_gets_work_and_the_scores_stay_the_same(model, pretend_gpu, monkeypatch):
    one, every = (Classifier(TASK, model=model, device=name) for name in ("cuda", "cuda:all"))
    expected, run, used = one.classify(TEXTS), Session.run, set()
    monkeypatch.setattr(Session, "run", lambda self, feed: used.add(self.card) or run(self, feed))
    np.testing.assert_array_equal(tiny.scores(every.classify(TEXTS)), tiny.scores(expected))
    assert used == {0, 1, 2}


@pytest.mark.parametrize(
    ("runtime", "target", "message"),
    [
        ("onnx", "onnxruntime.InferenceSession.run_with_iobinding", "CUBLAS failure 3: the resource allocation failed"),
        ("torch", "training.model.network.Network.forward", "DefaultCPUAllocator: can't allocate memory"),
    ],
)
def test_a_pass_that_ran_out_of_memory_is_let_go_before_its_halves_run(model, monkeypatch, runtime, target, message):
    classifier = Classifier(TASK, model=model, runtime=runtime, threads=1)
    expected, original, failed = classifier.classify(TEXTS[0]), pkgutil.resolve_name(target), []

    def forward(*call):
        if not failed:
            activations = np.zeros(9)
            failed.append(weakref.ref(activations))
            raise RuntimeError(message)
        assert failed[0]() is None
        return original(*call)

    monkeypatch.setattr(target, forward)
    np.testing.assert_allclose(tiny.scores(classifier.classify(TEXTS[0])), tiny.scores(expected), atol=1e-6)


def test_agreement_runs_on_a_card_without_int8(model, pretend_gpu, tmp_path):
    table = Classifier(Task.from_labels("zoo,bank,war"), model=model, agreement=0.5, plan=tmp_path).classify(
        tiny.corpus(800)
    )
    exact = Classifier(Task.from_labels("zoo,bank,war"), model=model, device="cpu").classify(tiny.corpus(800))
    assert np.mean(np.array(table["prediction"]) == np.array(exact["prediction"])) >= 0.5
    assert "int8" not in table["decided_by"].to_pylist()
    assert set(table["decided_by"].to_pylist()) - {"exact"}


def test_a_card_that_is_wrong_only_on_long_texts_is_refused(pretend_gpu, monkeypatch, tmp_path):
    model, run = tiny.make_checkpoint(tmp_path, "bert", num_hidden_layers=1), Session.run
    with monkeypatch.context() as patch:
        patch.setattr(
            Session, "run", lambda self, feed: [run(self, feed)[0] + self.on_card * (feed["position_ids"].max() > 120)]
        )
        with pytest.raises(UsageError, match="wrong numbers on cuda:0"):
            Classifier(TASK, model=model)
    Classifier(TASK, model=model)
    pretend_gpu.clear()
    Classifier(TASK, model=model)
    assert not pretend_gpu  # once passed, it is not checked again


@given(st.lists(st.integers(1, 900), min_size=1, max_size=300), st.integers(1, 20_000))
def test_coarse_batches_stay_within_the_budget_when_padded(lengths, budget):
    plan = list(batches(np.array(lengths), budget, 8, sys.maxsize, coarse=True))
    assert sorted(np.concatenate([chosen for chosen, _ in plan])) == list(range(len(lengths)))
    for chosen, length in plan:
        assert length % 8 == 0
        assert max(lengths[row] for row in chosen) <= length <= 1.25 * (min(lengths[row] for row in chosen) + 7)
        assert bucket(np.array(len(chosen))) * length <= budget or len(chosen) == 1


def test_the_cuda_provider_leaves_the_cpu_nothing_but_sums_on_shapes(checkpoint, fake):
    graphs = [resolve(Settings(model=checkpoint(family), precision="fp16")).graph for family in tiny.FAMILIES]
    placements = json.loads(subprocess.check_output([sys.executable, "-c", PLACEMENT, *graphs], env=fake))
    for path, placed in zip(graphs, placements, strict=True):
        graph = onnx.load(path, load_external_data=False).graph
        small = {tensor.name for tensor in graph.initializer if np.prod(tensor.dims) <= 100}
        for node in graph.node:
            if node.op_type in ("Shape", "Size") or (set(node.input) <= small and node.op_type != "Range"):
                small.update(node.output)
            else:
                assert placed[node.name] == "CUDAExecutionProvider", node.name
        assert {"MultiHeadAttention", "SkipLayerNormalization"} <= {node.op_type for node in graph.node}


@pytest.mark.parametrize("major", ["8", "9"], ids=["A100", "H100"])
def test_the_cuda_provider_takes_fused_attention_and_its_wrong_numbers_are_refused(spawn, model, fake, tmp_path, major):
    fake = fake | {"FAKE_MAJOR": major}
    (tmp_path / "in.txt").write_text("A zoo.\n")
    command = ["classify", "in.txt", "--labels", "a,b", "--model", model, "--device", "cuda"]
    out, err = (run := spawn(*command, env=fake | {"ORT_ENABLE_ATTENTION_KERNEL_DEBUG_INFO": "1"})).communicate()
    kernels = [line for line in out.splitlines() if "SdpaKernel=" in line]
    # The tiny model has two layers, and the last computes only the tokens read out.
    assert sum("EFFICIENT_ATTENTION" in line for line in kernels) >= len(kernels) / 2 > 0
    assert (run.returncode, "wrong numbers on cuda:0" in err) == (2, True)
    assert "plugin" not in err
    assert not list(tmp_path.glob("*.parquet"))


def test_all_cards_are_found_and_their_memory_is_read(fake):
    program = """
from engine.runtime import find_runtime, memory_in_use
device = find_runtime("onnx").choose_device("cuda:all", None)
print(device.name, *(own.name for own in device.each()), memory_in_use(device) >> 30)"""
    said = subprocess.check_output([sys.executable, "-c", program], env=fake | {"FAKE_CARDS": "2"}, text=True)
    assert said.split() == ["cuda:all", "cuda:0", "cuda:1", "6"]


@pytest.mark.parametrize(
    ("device", "fault", "status", "message"),
    [
        ("cuda:1", {}, 2, "found 1 NVIDIA GPUs"),
        ("cuda", {"FAKE_DRIVER": "11040"}, 2, "supports CUDA 11.* --runtime torch"),
        ("cuda", {"FAKE_DRIVER": "12040"}, 2, r"Run pip install .onnxruntime-gpu\[cuda,cudnn\]==1.26.0"),
        ("cuda", {"FAKE_MAJOR": "7"}, 2, "capability is 7.0. Use --runtime torch"),
        ("auto", {"FAKE_MAJOR": "7"}, 0, "so the CPU is.*capability is 7.0"),
        ("cuda", {"FAKE_INIT": "803"}, 2, "CUDA error 803"),
        ("cuda", "libraries", 2, r'cannot load CUDA.*pip install ".\[cuda\]"'),
        ("auto", "libraries", 0, "GPU cannot be used, so the CPU is"),
        ("auto", {"FAKE_INIT": "100"}, 0, r"\AWrote"),
    ],
)
def test_an_unusable_card_is_never_passed_over_in_silence(spawn, model, fake, tmp_path, device, fault, status, message):
    if fault == "libraries":
        shutil.copy(f"{fake['LD_LIBRARY_PATH']}/libcuda.so.1", tmp_path)
        fault = {"LD_LIBRARY_PATH": str(tmp_path)}
    resolve(Settings(model=model))
    (tmp_path / "in.txt").write_text("A zoo.\n")
    run = spawn(
        "classify", "in.txt", "-o", "-", "--labels", "a,b", "--model", model, "--device", device, env=fake | fault
    )
    out, err = run.communicate()
    assert (run.returncode, bool(re.search(message, err))) == (status, True), err
    assert [json.loads(line)["text"] for line in out.splitlines()] == ([] if status else ["A zoo."])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"device": "mps"}, "Add --runtime torch"),
        ({"device": "cuda", "runtime": "torch"}, "torch finds 0 NVIDIA GPUs"),
        ({"precision": "int8", "runtime": "torch"}, "only in ONNX Runtime"),
        ({"precision": "int8", "device": "cuda"}, "int8 is for CPUs"),
    ],
)
def test_refusals(model, settings, message):
    with pytest.raises(UsageError, match=message):
        Classifier(TASK, model=model, **settings)
