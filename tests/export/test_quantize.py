import json
from dataclasses import replace

import numpy as np
import onnx
import onnxruntime
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tiny

from engine import Classifier, Task, UsageError, export_model
from engine.model.calibration import shipped_sample
from engine.model.resolving import converted
from engine.text.tokens import Tokenizer
from export.int8.rounding import Moments, round_weight, smoothing_gain
from export.session import Session

TASK = Task.from_labels(["money", "sport", "war"])


@pytest.mark.parametrize("precision", ["fp16", "int8"])
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_conversions_stay_close_and_record_their_error(checkpoint, tmp_path, family, precision):
    folder = export_model(checkpoint(family), tmp_path / "made", precision=precision)
    exact, close = (
        tiny.scores(Classifier(TASK, model=m).classify(tiny.TEXTS)) for m in (checkpoint(family), folder.path)
    )
    assert 0 < np.abs(exact - close).mean() < 0.1 * exact.std()
    check = json.loads((folder.path / "engine-model.json").read_text())["check"]
    assert set(check) == {"text", "pair"} | ({"shared"} if family != "deberta-conv" else set())
    assert 0 < check["pair"]["mean_logit_error"] < check["pair"]["max_logit_error"]


@pytest.mark.parametrize("layout", ["pair", "shared"])
@pytest.mark.parametrize("precision", ["fp32", "int8"])
def test_a_row_does_not_depend_on_its_batch(model, precision, layout):
    classifier = Classifier(TASK, model=model, precision=precision, layout=layout)
    texts = ["Hi", " ".join(tiny.WORDS[:300]), *tiny.TEXTS[:20]]
    alone = np.vstack([tiny.scores(classifier.classify(text)) for text in texts])
    np.testing.assert_allclose(tiny.scores(classifier.classify(texts)), alone, atol=1e-6)


def test_weights_cannot_saturate_without_vnni(model, tmp_path):
    graph = onnx.load(export_model(model, tmp_path / "made", precision="int8").graph).graph
    tensors = {tensor.name: onnx.numpy_helper.to_array(tensor) for tensor in graph.initializer}
    weights = [tensors[node.input[1]] for node in graph.node if node.op_type == "MatMulIntegerToFloat"]
    assert len(weights) == 3 + 2  # of two layers: the first after its attention, and the keys and values of the last
    assert all(255 * np.abs(weight[::2].astype(int) + weight[1::2]).max() <= 32_767 for weight in weights)


@pytest.mark.parametrize("rows", [1, 7])
def test_this_processor_multiplies_the_largest_bytes_exactly(rows):
    random, moments = np.random.default_rng(0), Moments(1000)
    moments.add(random.normal(size=(2000, 1000)).astype(np.float32))
    weight = (
        random.choice([-1.0, 0, 1], (1000, 64)) * (np.arange(1000) % 4 % 3 > 0)[:, None]
    )  # ±127 in rows 1, 2, 5, 6…
    integers = round_weight(weight, moments, moments.mean, np.ones(1000)).integers
    assert np.abs(integers).max() == 127
    graph = onnx.parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20]> g (uint8[n,k] x) => (int32[n,m] y) { y = MatMulInteger(x, w) }'
    )
    graph.graph.initializer.append(onnx.numpy_helper.from_array(integers, "w"))
    x = np.full((rows, 1000), 255, np.uint8)
    session = onnxruntime.InferenceSession(graph.SerializeToString(), providers=["CPUExecutionProvider"])
    np.testing.assert_array_equal(session.run(None, {"x": x})[0], x.astype(int) @ integers)


def test_a_damaged_conversion_is_refused(model, tmp_path, monkeypatch):
    def damaged(*arguments):
        rounded = round_weight(*arguments)
        return replace(rounded, integers=-rounded.integers)

    monkeypatch.setattr("export.int8.quantize.round_weight", damaged)
    monkeypatch.setenv("NLI_ENGINE_CACHE", str(tmp_path / "cache"))
    with pytest.raises(UsageError, match="int8 damages"):
        export_model(model, tmp_path / "made", precision="int8")
    assert not (tmp_path / "made").exists()
    assert not list((tmp_path / "cache").glob("*/*-int8"))


def test_calibrating_on_a_corpus(model, tmp_path, cli):
    pq.write_table(pa.table({"text": tiny.corpus(200)}), tmp_path / "corpus.parquet")
    assert "--precision int8" in cli("export", model, "-o", "own", "--calibrate", "corpus.parquet").err
    run = cli("export", model, "-o", "own", "--precision", "int8", "--calibrate", "corpus.parquet")
    assert "Mean logit error" in run.err
    own = json.loads((tmp_path / "own" / "engine-model.json").read_text())
    assert own["fingerprint"] != export_model(model, tmp_path / "shipped", precision="int8").manifest.fingerprint


def test_the_check_reads_no_text_that_was_fitted(model):
    folder = converted(str(model), None)
    tokenizer, sample = Tokenizer(folder), shipped_sample()

    def texts(feeds):
        return {tuple(ids[: list(ids).index(2)]) for feed in feeds for ids in feed["input_ids"]}

    fitted, checked = texts(sample.to_fit(folder, tokenizer)), texts(sample.to_check(folder, tokenizer)["pair"])
    assert len(checked) > 10
    assert not fitted & checked


def test_rounding_beats_rounding_to_nearest_on_correlated_inputs():
    random = np.random.default_rng(0)
    x = (random.normal(size=(4000, 20)) @ random.normal(size=(20, 200)) + 3).astype(np.float32)
    weight, moments = random.normal(size=(200, 30)).astype(np.float32), Moments(200)
    moments.add(x[:2000])
    centre, gain, unseen = moments.mean, smoothing_gain(weight, moments.variance), x[2000:]
    rounded = round_weight(weight, moments, centre, gain)
    ours = (unseen - centre) * gain @ rounded.integers * rounded.scales + rounded.shift
    step = np.abs(weight).max(0) / 63
    nearest = unseen @ (np.rint(weight / step) * step)
    assert np.abs(ours - unseen @ weight).mean() < 0.5 * np.abs(nearest - unseen @ weight).mean()


@pytest.mark.parametrize("multi_label", [False, True])
def test_near_ties_are_scored_again_so_int8_keeps_the_labels(model, tmp_path, multi_label):
    texts, task = tiny.corpus(1500), Task.from_labels(tiny.WORDS[:6], multi_label=multi_label)
    if multi_label:
        middles = np.median(tiny.scores(Classifier(task, model=model).classify(texts[:50])), 0).tolist()
        task = replace(task, labels=tuple(replace(own, threshold=middles.pop(0)) for own in task.labels))
    alone = export_model(model, tmp_path / "made", precision="int8").path
    exact, kept, rough = (
        Classifier(task, **settings).classify(texts)["prediction"].to_pylist()
        for settings in ({"model": model}, {"model": model, "precision": "int8"}, {"model": alone})
    )
    flips = [sum(ours != theirs for ours, theirs in zip(some, exact, strict=True)) for some in (kept, rough)]
    assert flips[0] <= 2 < 10 <= flips[1]


def test_a_lone_sequence_runs_on_every_core_with_the_same_result(model, monkeypatch):
    monkeypatch.setattr("engine.runtime.team.REPAYING_TOKENS", 100)
    opened = []
    monkeypatch.setattr("engine.runtime.team.Session", lambda *given: opened.append(given[1]) or Session(*given))
    classifier = Classifier(TASK, model=model, layout="shared", threads=3)
    scores = [tiny.scores(classifier.classify(" ".join(tiny.WORDS[:12]))) for _ in range(6)]
    assert opened == [3]
    np.testing.assert_allclose(scores[0], scores[-1], atol=1e-6)


def test_a_model_with_a_small_part_of_the_work_holds_no_second_copy(model, monkeypatch):
    monkeypatch.setattr("engine.runtime.team.REPAYING_TOKENS", 100)
    monkeypatch.setattr("engine.runtime.team.Session", lambda *_: pytest.fail("a second copy was loaded"))
    seldom, busy = (Classifier(TASK, model=model, layout=layout, threads=3) for layout in ("shared", "pair"))
    for _ in range(6):
        busy.classify(tiny.topics(40)["text"])
        assert len(seldom.classify(" ".join(tiny.WORDS[:12]))) == 1
