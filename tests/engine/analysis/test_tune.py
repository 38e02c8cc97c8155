from dataclasses import replace

import numpy as np
import pytest
import tiny

from engine import Classifier, Label, Rule, Task, UsageError, evaluate, tune
from engine.task.writing import rewritten

TEXTS = tiny.corpus(120)


def labelled_by(model, task, texts=TEXTS):
    return {"text": texts, "label": Classifier(task, model=model).classify(texts)["prediction"]}


def test_it_finds_the_template_that_made_the_labels_and_evaluate_leaves_its_rows_out(model, tmp_path):
    (tmp_path / "task.yaml").write_text("template: ['About {}.', 'We like {}.', 'A {} here.']\nlabels: [zoo, bank]\n")
    right = Task.from_labels("zoo,bank", "We like {}.")
    rows = labelled_by(model, right)
    result = tune(rows, tmp_path / "tuned.yaml", tmp_path / "task.yaml", model=model, samples=100)
    assert Task.load(tmp_path / "tuned.yaml").hypotheses == right.hypotheses
    assert (result["cross_validated"]["accuracy"], result["pairs_scored"]) == (1, 600)
    assert result["gain"] > 0
    measured = evaluate(rows, tmp_path / "tuned.yaml")  # the file names the model
    assert (measured["rows"], measured["skipped"]["seen"], measured["accuracy"]) == (20, 100, 1)


def test_it_finds_wording_and_threshold_around_a_rule_and_scores_each_pair_once(model, tmp_path):
    rules = (Rule("ten", True, r" \d$"), Rule("never", False, entails=("A war.",), not_entails=("A war.",)))
    scores = tiny.scores(Classifier(Task.from_labels({"x": "A war."}), model=model).classify(TEXTS))
    right = Task((Label("x", "A war.", float(np.quantile(scores, 0.7)), rules=rules),))
    start = Task((Label("x", "The zoo is here.", alternatives=("A war.",), rules=rules),))
    result = tune(labelled_by(model, right), tmp_path / "tuned.yaml", start, model=model, blend=False)
    assert Task.load(tmp_path / "tuned.yaml").hypotheses == ("A war.",)
    assert result["cross_validated"]["accuracy"] > 0.9
    assert result["pairs_scored"] == 2 * 110


def test_on_random_labels_the_reported_gain_is_not_the_fitted_one(model, tmp_path):
    task, gains = Task((Label("x", "A zoo.", alternatives=tuple(f"A {word}." for word in tiny.WORDS[:25])),)), []
    for seed in range(4):
        rows = {"text": TEXTS[:40], "x": np.random.default_rng(seed).integers(2, size=40)}
        result = tune(rows, tmp_path / f"{seed}.yaml", task, model=model, cache=tmp_path / "cache")
        gains.append(result["cross_validated"]["binary_macro_f1"])
        with pytest.raises(UsageError, match="--include-seen"):
            evaluate(rows, tmp_path / f"{seed}.yaml")
    assert np.mean(gains) < 0.57


@pytest.mark.parametrize(
    "labels",
    [
        "labels:  # c1\n  # c2\n  - no  # c3\n  # c4\n  - 007\n  - 1.50  # c5\n",
        "labels: [no, 007, 1.50]  # c1 c2 c3 c4 c5\n",
        "labels:  # c1\n  # c2\n  no: It is no.  # c3\n  # c4\n  007:\n  1.50: {hypothesis: It is., group: g}  # c5\n",
        "labels:\n  no:  # c1\n    hypothesis: A.  # c2\n    alternatives:\n      - New no.  # c3\n      - C.\n"
        "    rules:  # c4\n      - {matches: '[!?]{3}', then: true}  # c5\n  007: B.\n  1.50: 'C: d.'\n",
    ],
)
def test_rewriting_keeps_comments_and_spellings(tmp_path, labels):
    source, output = tmp_path / "task.yaml", tmp_path / "tuned.yaml"
    source.write_text(f"# Größe\nmulti_label: true  # c0\n{labels}# c6\n", encoding="utf-8")
    task = Task.load(source)
    changed = [
        replace(label, hypothesis=f"New {label.name}.", alternatives=(label.hypothesis, "C."), threshold=0.25)
        for label in task.labels
    ]
    tuned = replace(task, labels=changed, model="owner/name", revision="0123", tuned_on="AAAAAAAA")
    output.write_text(text := rewritten(source, tuned), encoding="utf-8")
    assert Task.load(output) == tuned
    assert all(comment in text for comment in ["# Größe", *(f"c{index}" for index in range(7))])


def test_a_phrase_goes_into_every_template(tmp_path):
    (tmp_path / "t.yaml").write_text("template: ['A {}.', 'B {}.']\nlabels:\n  x: {alternatives: [y, It is z.]}\n")
    assert Task.load(tmp_path / "t.yaml").labels[0].alternatives == ("B x.", "A y.", "B y.", "It is z.")


def test_the_task_file_is_never_replaced(cli, tmp_path):
    (tmp_path / "task.yaml").write_text("labels: [a, b]\n")
    (tmp_path / "in.csv").write_text("text,label\nx,a\n")
    run = cli("tune", "in.csv", "-o", "task.yaml", "--overwrite")
    assert (run.status, "an input is never replaced" in run.err) == (2, True)


@pytest.mark.parametrize("multi_label", [False, True])
def test_in_the_shared_layout_it_measures_what_classify_computes(model, tmp_path, multi_label):
    task = Task.from_labels(tiny.WORDS[100:109], multi_label=multi_label)
    rows = {
        "text": TEXTS[:60],
        "label": Classifier(task, model=model, layout="shared").classify(TEXTS[:60])["prediction"],
    }
    assert tune(rows, tmp_path / "tuned.yaml", task, model=model, layout="shared")["before"]["accuracy"] == 1
