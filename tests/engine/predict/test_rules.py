import numpy as np
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file

from engine import Classifier, Label, Rule, Task, UsageError
from engine.io.journal import Journal
from engine.io.source import Source
from engine.io.tables import as_table
from engine.model.loading import load_scorer
from engine.predict.job import Job
from engine.run.run import Run
from engine.settings.groups import Settings
from engine.task.writing import write_task

TEXTS = tiny.TEXTS[:24]
NAMES = ["zoo", "bank", "war"]
HYPOTHESES = [*Task.from_labels(NAMES).hypotheses, "It is a joke.", "The author is angry."]


@pytest.fixture(scope="module")
def even(model, tmp_path_factory):
    """A model that entails about half of the pairs, its scorer, and its scores."""
    task, weights = Task.from_labels(HYPOTHESES, "{}", multi_label=True), load_file(model / "model.safetensors")
    middle = np.median(tiny.scores(Classifier(task, model=model).classify(TEXTS)))
    weights["classifier.bias"][1] -= np.log(middle / (1 - middle)) + 1e-3
    folder = tiny.edited(model, tmp_path_factory.mktemp("even") / "model")
    save_file(weights, folder / "model.safetensors")
    alone = tiny.scores(Classifier(task, model=folder).classify(TEXTS))
    together = tiny.scores(Classifier(Task.from_labels(NAMES), model=folder).classify(TEXTS))
    return folder, load_scorer(Settings(model=folder)), alone, together


def task_of(rules, **fields):
    return Task(
        tuple(
            Label(name, hypothesis, rules=tuple(own))
            for name, hypothesis, own in zip(NAMES, HYPOTHESES, rules, strict=False)
        ),
        **fields,
    )


claims = st.lists(st.sampled_from(HYPOTHESES), max_size=2).map(tuple)
conditions = st.tuples(
    st.sampled_from([None, r"\d", ","]), st.sampled_from([(), ("the",), ("my", "and")]), claims, claims
).filter(any)
rules = st.builds(
    lambda name, then, condition: Rule(name, then, *condition), st.sampled_from("abcdef"), st.booleans(), conditions
)


@given(st.lists(st.lists(rules, max_size=3), min_size=3, max_size=3).filter(any), st.booleans())
def test_rules_decide_as_a_plain_loop_does(even, rules, multi_label):
    folder, scorer, alone, together = even
    job = Job(task_of(rules, multi_label=multi_label), Settings(model=folder), lambda _: scorer)
    table = Run([job], Source.of(as_table(TEXTS, "text")), Journal()).table()
    for row, scores, shares in zip(table.to_pylist(), alone, together, strict=True):
        entailed = {hypothesis for hypothesis, score in zip(HYPOTHESES, scores, strict=True) if score >= 0.5}

        def holds(rule, text=row["text"], entailed=entailed):
            return rule.fits(text) and set(rule.entails) <= entailed and not set(rule.not_entails) & entailed

        deciding = [next(filter(holds, own), None) for own in rules]
        if multi_label:
            verdicts = [rule.then if rule else score >= 0.5 for rule, score in zip(deciding, scores, strict=False)]
            assert row["prediction"] == [name for name, yes in zip(NAMES, verdicts, strict=True) if yes]
            assert list(row["decided_by"].values()) == [rule.name if rule else "model" for rule in deciding]
            continue
        picked = [(name, rule.name, None) for name, rule in zip(NAMES, deciding, strict=True) if rule and rule.then]
        left = {name: share for name, share, rule in zip(NAMES, shares, deciding, strict=True) if not rule}
        if picked:
            expected = picked[0]
        elif len(left) <= 1:
            expected = next(iter(left), None), next(filter(None, deciding)).name, None
        else:
            expected = (
                max(left, key=left.get),
                "model",
                pytest.approx(max(left.values()) / sum(left.values()), abs=1e-5),
            )
        assert (row["prediction"], row["decided_by"], row["confidence"]) == expected


def test_a_hypothesis_is_scored_once_and_only_where_it_matters(even, tmp_path):
    folder, _, alone, _ = even
    own, joke = HYPOTHESES[0], HYPOTHESES[3]
    rules = [
        Rule("digits", True, r"\d"),
        Rule("joke", False, entails=(own, joke)),
        Rule("again", True, entails=(joke, own)),
    ]
    (tmp_path / "in.txt").write_text("\n".join(TEXTS))
    summary = Classifier(task_of([rules]), model=folder).classify_file(tmp_path / "in.txt")
    left = np.array([not rules[0].fits(text) for text in TEXTS])
    entailed = left & (alone[:, 0] >= 0.5)
    assert 0 < entailed.sum() < left.sum() < len(TEXTS)
    assert summary["pairs_scored"] == left.sum() + entailed.sum()


@pytest.mark.parametrize(
    ("text", "fits"),
    [
        ("You IDIOT!", True),
        ("idiotic", False),
        ("MIT FREUNDLICHEN\n GRÜSSEN", True),
        ("freundlichen gru\u0308ßen", True),
        ("I like C++.", True),
    ],
)
def test_contains_means_whole_words_in_any_case(text, fits):
    assert Rule("words", True, contains=("idiot", "freundlichen grüßen", "c++")).fits(text) is fits


def test_patterns_read_the_text_and_not_its_context(model):
    task = task_of([[Rule("shouting", True, "^WHAT$")], [], []], premise="{before} says {text}.")
    table = Classifier(task, model=model).classify({"before": ["WHAT", "ok"], "text": ["ok", "WHAT"]})
    assert table["decided_by"].to_pylist() == ["model", "shouting"]
    assert table["scores"][1].as_py() == dict.fromkeys(NAMES)


def test_rules_under_agreement(model, tmp_path):
    task, texts = task_of([[Rule("seven", True, "7$")], [Rule("not eight", False, "8$")], []]), tiny.corpus(1200)
    exact = Classifier(task, model=model).classify(texts).to_pylist()
    quick = Classifier(task, model=model, agreement=0.9, plan=tmp_path).classify(texts).to_pylist()
    assert {row["decided_by"] for row in quick[7::10]} == {"seven"}
    assert [row["prediction"] for row in quick[8::10]] == [row["prediction"] for row in exact[8::10]]
    assert (
        np.mean([ours["prediction"] == theirs["prediction"] for ours, theirs in zip(quick, exact, strict=True)]) >= 0.9
    )


def test_rules_in_a_task_file(tmp_path):
    path = tmp_path / "task.yaml"
    path.write_text("labels:\n  a:\n    rules:\n      - {contains: idiot, not_entails: [A joke.], then: false}")
    task = Task.load(path)
    assert task.labels[0].rules == (Rule("a rule 1", False, contains=("idiot",), not_entails=("A joke.",)),)
    write_task(task, tmp_path)
    assert Task.load(path) == task
    for rule, message in [
        ("{then: true}", "needs a condition"),
        ("{matches: '(', then: true}", "regular"),
        ("{matches: a}", "then"),
    ]:
        path.write_text(f"labels:\n  a:\n    rules: [{rule}]")
        with pytest.raises(UsageError, match=message):
            Task.load(path)
