"""On a real card: pytest -m gpu. Any other run of the suite hides the card, and these skip."""

import numpy as np
import onnxruntime
import pytest
import tiny
import torch

from engine import Classifier, Task, evaluate
from engine.runtime import Device, find_driver, memory_in_use
from export.session import CUDA
from training import train

pytestmark = pytest.mark.gpu
TASK = Task.from_labels(tiny.WORDS[:12])
TEXTS = [*tiny.corpus(300, words=(1, 60)), " ".join(tiny.TEXTS[:30])]


def needs(runtime):
    has_onnx = find_driver().cards and CUDA in onnxruntime.get_available_providers()
    if not (torch.cuda.is_available() if runtime == "torch" else has_onnx):
        pytest.skip(f"no GPU for {runtime}")


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-4), ("fp16", 1e-2)])
@pytest.mark.parametrize("family", ["deberta-v3", "bert", "xlm-roberta"])
@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_scores_equal_the_cpus(checkpoint, runtime, family, precision, tolerance):
    needs(runtime)
    for layout in ("pair", "shared"):
        common = {"model": checkpoint(family), "layout": layout}
        ours = Classifier(TASK, device="cuda", runtime=runtime, precision=precision, **common).classify(TEXTS)
        theirs = Classifier(TASK, device="cpu", **common).classify(TEXTS)
        np.testing.assert_allclose(tiny.scores(ours), tiny.scores(theirs), atol=tolerance)


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_agreement(model, runtime, tmp_path):
    needs(runtime)
    texts, common = tiny.corpus(2000), {"model": model, "device": "cuda", "runtime": runtime}
    ours, exact = (
        Classifier(TASK, **common, **more).classify(texts) for more in ({"agreement": 0.9, "plan": tmp_path}, {})
    )
    assert np.mean(np.array(ours["prediction"]) == np.array(exact["prediction"])) >= 0.9


@pytest.mark.parametrize("method", ["nli", "head"])
def test_training_in_mixed_precision(model, method, tmp_path):
    needs("torch")
    record = train(
        tiny.topics(180), tmp_path / "out", model=model, method=method, device="cuda", epochs=12, learning_rate=5e-3
    )
    assert record["device"] == "cuda"
    assert record["history"][-1]["loss"] < record["history"][0]["loss"]
    assert evaluate(tiny.topics(60, seed=1), model=tmp_path / "out", device="cpu")["rows"] == 60


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
def test_all_cards_give_one_cards_scores_and_their_memory_shows(model, runtime):
    needs(runtime)
    one, every = (Classifier(TASK, model=model, runtime=runtime, device=name) for name in ("cuda", "cuda:all"))
    np.testing.assert_allclose(tiny.scores(every.classify(TEXTS)), tiny.scores(one.classify(TEXTS)), atol=1e-2)
    assert 0 < memory_in_use(Device.of_cards(find_driver().cards, 0, None)) < find_driver().cards[0].memory
