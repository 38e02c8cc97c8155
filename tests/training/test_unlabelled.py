from dataclasses import replace

import numpy as np
import pyarrow.parquet as pq
import pytest
import tiny
import torch
import transformers

from engine import Task, UsageError, evaluate
from engine.settings.groups import Settings
from engine.text.premises import Premise
from training import train
from training.learning.adapting import adapt
from training.learning.guessing import at_shares, guess, spread, surest
from training.learning.mixtext import MixText
from training.learning.objectives import Examples
from training.learning.unlabelled import read_unlabelled
from training.model.starting import new_student
from training.settings import LearningOptions

TASK = Task.from_labels("zoo,bank,war")


def pretrained(folder, family, **changes):
    start = tiny.make_checkpoint(folder / "plain", family, transformers.AutoModelForMaskedLM, **changes)
    return tiny.edited(start, folder / "start", "tokenizer_config.json", mask_token="#")


@pytest.fixture
def corpus(tmp_path):
    rows = tiny.topics(48, seed=3)
    again = [None, *(f"so {text}" for text in rows["text"].to_pylist()[1:])]
    pq.write_table(rows.select(["text"]).append_column("again", [again]), tmp_path / "corpus.parquet")
    return tmp_path / "corpus.parquet"


@pytest.mark.parametrize("family", ["bert", "distilbert", "xlm-roberta"])
def test_adapting_teaches_the_students_own_encoder(tmp_path, family):
    start = pretrained(tmp_path, family)
    student = new_student(Settings(model=start), ["a", "b"], head="single")
    before = {name: weight.clone() for name, weight in student.network.named_parameters()}
    history = adapt(student, [Premise("the zoo and the bank")] * 16, 0, None)
    changed = [name for name, weight in student.network.named_parameters() if not weight.equal(before[name])]
    assert history[-1]["loss"] < history[0]["loss"]
    assert any("layer.0" in name for name in changed)
    assert not any("word_embeddings" in name or "classifier" in name for name in changed)


def test_adapting_needs_a_masked_language_head(model, corpus, tmp_path):
    with pytest.raises(UsageError, match="no masked-language-model head"):
        train(tiny.topics(9), tmp_path / "out", model=model, method="head", adapt=True, unlabelled=corpus)


@pytest.mark.parametrize("multi_label", [False, True])
def test_mixtext_learns(corpus, tmp_path, multi_label):
    start = pretrained(tmp_path, "bert", hidden_dropout_prob=0.0)
    task = replace(
        TASK,
        multi_label=multi_label,
        labels=[replace(label, group=(label.name[-1] < "p" and "g") or None) for label in TASK.labels],
    )
    options = {"method": "mixtext", "unlabelled": corpus, "paraphrase_column": "again", "adapt": multi_label}
    train(
        tiny.topics(96),
        tmp_path / "out",
        task,
        model=start,
        epochs=10,
        batch_size=16,
        learning_rate=5e-3,
        validation=0,
        **options,
    )
    assert evaluate(tiny.topics(60, seed=1), model=tmp_path / "out")["macro_f1"] > 0.7


@pytest.mark.parametrize("multi_label", [False, True])
def test_guesses_keep_each_labels_share_and_groups_forgive_a_sibling(model, multi_label):
    logits, shares = np.random.default_rng(0).normal([3, 0, -6], 2, (500, 3)), np.array([0.6, 0.3, 0.1])
    targets = at_shares(logits, shares)
    np.testing.assert_allclose(targets.mean(0), shares, atol=0.01)
    assert (targets[logits[:, 2] > np.quantile(logits[:, 2], 0.97), 2].mean()) > 0.5
    assert set(targets[surest(targets)].argmax(1)) == {0, 1, 2}
    sides = np.repeat([[1.0, 0], [0, 1]], 250, 0) + np.random.default_rng(1).normal(0, 0.1, (500, 2))
    noisy = sides + np.random.default_rng(2).normal(0, 1, sides.shape)
    right = [np.mean(own.argmax(1) == sides.argmax(1)) for own in (noisy, spread(noisy, sides))]
    assert right[0] < 0.8 < 0.9 < right[1]
    mixtext = MixText(None, Examples(None, np.eye(3), multi_label), None, ["g", "g", None])
    sibling, stranger = mixtext._group_loss(20 * torch.eye(3)[1:] - 10, torch.eye(3)[[0, 0]])
    assert sibling < 0.01 < 5 < stranger


def test_unlabelled_text_that_does_harm_is_done_without(corpus, tmp_path, monkeypatch, caplog):
    def misleading(*given):
        found = guess(*given)
        return replace(found, targets=np.roll(found.targets, 1, 1) * 20)

    monkeypatch.setattr("training.learning.methods.guess", misleading)
    start, quick = pretrained(tmp_path, "bert", hidden_dropout_prob=0.0), {"epochs": 8, "learning_rate": 5e-3}
    record = train(tiny.topics(180), tmp_path / "out", model=start, method="mixtext", unlabelled=corpus, **quick)
    assert (record["method"], "trained without it is kept" in caplog.text) == ("head", True)
    assert record["validation_without"] > record["validation_with_corpus"]


def test_a_prompted_model_translates_both_ways(corpus, tmp_path, monkeypatch):
    monkeypatch.setattr("training.learning.unlabelled.translate", lambda texts, *_: texts)
    for given, start in (
        ("t5", "translate German to English: "),
        ("t5,French,English", "translate English to French: "),
    ):
        found = read_unlabelled(TASK, LearningOptions(unlabelled=corpus, back_translate=given), tmp_path / "saved")
        assert found.paraphrases[0][0].text.startswith(start)


def test_paraphrases_come_from_a_column_and_from_two_translators(corpus, tmp_path):
    tokenizer = tiny.make_tokenizer("roberta")
    config = transformers.T5Config(
        vocab_size=len(tokenizer),
        d_model=8,
        d_kv=4,
        d_ff=8,
        num_layers=1,
        num_heads=2,
        decoder_start_token_id=1,
        pad_token_id=1,
        eos_token_id=2,
    )
    torch.manual_seed(0)
    for part in (transformers.T5ForConditionalGeneration(config), tokenizer):
        part.save_pretrained(tmp_path / "t5")
    pq.write_table(pq.read_table(corpus)[:4], corpus)
    options = LearningOptions(
        unlabelled=corpus,
        paraphrase_column="again",
        back_translate=f"{tmp_path / 't5'},{tmp_path / 't5'}",
    )
    found = read_unlabelled(replace(TASK, premise="Quote: {text}"), options, tmp_path / "saved")
    assert sorted(map(len, found.paraphrases)) == [1, 2, 2, 2]
    for premise, (*given, translated) in zip(found.premises, found.paraphrases, strict=True):
        assert [other.text for other in given] in ([], [f"so {premise.text}"])
        assert translated.string.startswith("Quote: ")
        assert translated != premise
