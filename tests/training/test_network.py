"""Our torch forward pass against transformers' own, and against the ONNX graph."""

import numpy as np
import pytest
import tiny
import torch

from engine import Classifier, Task
from engine.settings.groups import Settings
from engine.text.arranger import Premises
from engine.text.premises import Premise
from training.learning.objectives import Entailing, Examples
from training.model.network import Mix
from training.model.starting import new_student

LABELS = ["money", "sport", "health and medicine"]
TEXTS = ["ok", *tiny.TEXTS[:3], " ".join(tiny.TEXTS[:30])]


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_the_torch_runtime_equals_the_graph_in_both_layouts(checkpoint, family):
    for layout in ["pair"] if family == "deberta-conv" else ["pair", "shared"]:
        ours, theirs = (
            Classifier(Task.from_labels(LABELS), model=checkpoint(family), layout=layout, runtime=runtime).classify(
                TEXTS
            )
            for runtime in ("torch", "onnx")
        )
        np.testing.assert_allclose(tiny.scores(ours), tiny.scores(theirs), atol=1e-5)


@pytest.mark.parametrize("budget", [40, 10_000])
@pytest.mark.parametrize("family", ["deberta-v3", "roberta"])
def test_loss_and_gradients_equal_transformers_whatever_the_memory_budget(checkpoint, family, budget):
    student, hypotheses = new_student(Settings(model=checkpoint(family))), Task.from_labels(LABELS).hypotheses
    student.budget, texts = budget, ["ok", "Fund the zoo now.", "A war."]
    student.network.eval()
    examples = Examples(Premises([Premise(text) for text in texts]), np.eye(3, dtype=bool), False)
    ours = Entailing(student, examples, hypotheses, 7).loss(np.arange(3), np.random.default_rng(0), 0)
    model, tokenizer = tiny.load(checkpoint(family))
    pairs = tokenizer(np.repeat(texts, 3).tolist(), list(hypotheses) * 3, padding=True, return_tensors="pt")
    theirs = torch.nn.functional.cross_entropy(model(**pairs).logits[:, 1].view(3, 3), torch.arange(3), reduction="sum")
    (ours + theirs).backward()
    assert ours.item() == pytest.approx(theirs.item(), abs=1e-4)
    for mine, other in zip(student.network.model.parameters(), model.parameters(), strict=True):
        if mine.requires_grad:
            np.testing.assert_allclose(mine.grad, other.grad, atol=2e-4)


def test_the_loss_on_long_texts_rests_on_the_scores_that_classifying_gives(model):
    for multi_label in (False, True):
        task, student = Task.from_labels(LABELS, multi_label=multi_label), new_student(Settings(model=model))
        student.network.eval()
        examples = Examples(Premises([Premise(TEXTS[-1])] * 3), np.eye(3, dtype=bool), multi_label)
        loss = Entailing(student, examples, task.hypotheses, 7).loss(np.arange(1), np.random.default_rng(0), 0)
        first, *others = tiny.scores(Classifier(task, model=model).classify(TEXTS[-1:]))[0]
        expected = -np.log([first, *(1 - np.array(others))]).mean() if multi_label else -np.log(first)
        assert loss.item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("layers", [1, 2])
def test_mixing_moves_from_a_text_to_its_partner(model, layers):
    student = new_student(Settings(model=model), ["a", "b"], head="single")
    feed = student.windows([Premise("zoo zoo bank"), Premise("war bank war")], np.random.default_rng(0))
    with torch.no_grad():
        plain, own, swapped = (
            student.network.eval()(feed, w and Mix(layers, np.array([1, 0]), w)) for w in (None, 1, 1e-9)
        )
    np.testing.assert_allclose(own, plain, atol=1e-6)
    np.testing.assert_allclose(swapped, plain.flip(0), atol=1e-6)
    assert (plain[0] - plain[1]).abs().max() > 1e-3
