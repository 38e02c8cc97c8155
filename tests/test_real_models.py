"""Published checkpoints against the transformers pipeline."""

import numpy as np
import pytest
import tiny
import torch
import transformers
from huggingface_hub import close_session
from scipy import special

from engine import Classifier, Task
from engine.model.resolving import converted
from engine.settings import DEFAULT_MODEL, MULTILINGUAL_MODEL
from engine.text.premises import Premise
from engine.text.tokens import Tokenizer
from export.checkpoint import download, fetch

pytestmark = pytest.mark.real

SMALL = "MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33"
MODELS = [DEFAULT_MODEL, SMALL, "cross-encoder/nli-deberta-v3-xsmall", MULTILINGUAL_MODEL]
LABELS = ["health", "the economy"]
TEXTS = ["Hi", " Die Löhne  steigen.\n", "It ends in nothing \u200b", tiny.TEXTS[4], " ".join(tiny.TEXTS[:8])]


@pytest.mark.parametrize("name", [*MODELS, pytest.param("facebook/bart-large-mnli", marks=pytest.mark.slow)])
def test_scores_equal_the_pipeline(name):
    path = fetch(name, None).path
    model = transformers.AutoModelForSequenceClassification.from_pretrained(path, dtype=torch.float32)
    tokenizer = transformers.AutoTokenizer.from_pretrained(path)
    long = " ".join(tiny.TEXTS[: 40 if name in MODELS else 27])
    assert len(tokenizer(long).input_ids) >= 512
    for multi_label, texts in ((False, [*TEXTS, long]), (True, TEXTS[:2])):
        classifier = Classifier(Task.from_labels(LABELS, multi_label=multi_label), model=name, long_text="truncate")
        theirs = tiny.pipeline_scores(model, tokenizer, texts, LABELS, multi_label)
        np.testing.assert_allclose(tiny.scores(classifier.classify(texts)), theirs, atol=1e-4)


def test_special_tokens_in_a_text_are_ordinary():
    tokenizer = Tokenizer(converted(SMALL, None))
    for tokens in tokenizer.encode(
        [Premise("see [PAD] and [SEP] here[CLS]"), Premise("see ［ＳＥＰ］ and ［ＭＡＳＫ］")]
    ):
        assert not set(tokens.ids) & {0, 1, 2, 3, 128_000}


def test_a_sentence_after_two_thousand_words_is_found():
    filler = "The path winds up through the pine forest, past the old mill, and along the quiet lake. " * 118
    texts = [filler, filler + "The striker scored twice to win the football match."]
    task = Task.from_labels(["football"])
    assert Classifier(task, model=SMALL).classify(texts)["prediction"].to_pylist() == [[], ["football"]]
    cut = Classifier(task, model=SMALL, long_text="truncate").classify(texts[1])
    assert (cut["prediction"].to_pylist(), cut["prediction_status"].to_pylist()) == ([[]], ["truncated"])


def test_int8_keeps_a_real_model_and_is_independent_of_the_batch():
    task = Task.from_labels(["health", "the economy", "crime", "sport"])
    texts = ["Hi", " ".join(tiny.TEXTS[:20]), *tiny.TEXTS[::3]]
    int8 = Classifier(task, model=SMALL, precision="int8")
    together = tiny.scores(int8.classify(texts))
    assert np.abs(together - tiny.scores(Classifier(task, model=SMALL).classify(texts))).mean() < 0.02
    np.testing.assert_allclose(
        np.vstack([tiny.scores(int8.classify(text)) for text in texts[:6]]), together[:6], atol=1e-5
    )


@pytest.mark.parametrize("model", [pytest.param(MULTILINGUAL_MODEL, marks=pytest.mark.slow), DEFAULT_MODEL])
def test_the_graph_that_a_gpu_gets_equals_fp32_at_512_tokens(model):
    task, text = Task.from_labels("health", multi_label=True), " ".join(tiny.TEXTS[:60])
    half, exact = (
        Classifier(task, model=model, precision=precision, long_text="truncate").classify([text])
        for precision in ("fp16", "fp32")
    )
    assert half["prediction_status"].to_pylist() == ["truncated"]
    np.testing.assert_allclose(special.logit(tiny.scores(half)), special.logit(tiny.scores(exact)), atol=0.05)


def test_a_timeout_of_years_does_not_stop_a_download(tmp_path, monkeypatch):
    for name, value in {"CACHE": str(tmp_path), "ETAG_TIMEOUT": 1_500_000_000}.items():
        monkeypatch.setattr(f"huggingface_hub.constants.HF_HUB_{name}", value)
    close_session()  # only a new connection starts the timer
    assert (download(DEFAULT_MODEL, None, ["*config.json"]) / "config.json").is_file()
