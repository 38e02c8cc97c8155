"""On a real card: pytest -m gpu. Any other run of the suite hides the card, and these skip."""

import numpy as np
import pytest
import tiny
import torch

from engine import Classifier, Task, evaluate
from engine.runtime.cuda import find_driver
from training import train

pytestmark = pytest.mark.gpu
TASK = Task.from_labels(tiny.WORDS[:12])
TEXTS = [*tiny.corpus(300, words=(1, 60)), " ".join(tiny.TEXTS[:30])]


def needs(runtime):
    if not (torch.cuda.is_available() if runtime == "torch" else find_driver().cards):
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
