"""Every metric against scikit-learn."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn import metrics as sk

from engine import Task
from engine.analysis.intervals import measure
from engine.analysis.metrics import Counts, by_label, overall
from engine.analysis.tuning.thresholds import best_threshold, retuned

pytestmark = pytest.mark.filterwarnings("ignore")


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 4)), min_size=2, max_size=40))
def test_single_label(pairs):
    truth, predicted = np.array([(0, 0), (1, 0), *pairs]).T
    ours = overall(Counts.of(np.eye(6, dtype=bool)[truth], np.eye(6, dtype=bool)[predicted]), False)
    theirs = {
        "macro_f1": sk.f1_score(truth, predicted, average="macro"),
        "micro_f1": sk.f1_score(truth, predicted, average="micro"),
        "accuracy": sk.accuracy_score(truth, predicted),
        "balanced_accuracy": sk.balanced_accuracy_score(truth, predicted),
        "macro_precision": sk.precision_score(truth, predicted, average="macro"),
        "macro_recall": sk.recall_score(truth, predicted, average="macro"),
        "kappa": sk.cohen_kappa_score(truth, predicted),
        "mcc": sk.matthews_corrcoef(truth, predicted),
        "f1_spread": sk.f1_score(truth, predicted, average=None).std(),
    }
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs)


@pytest.mark.parametrize("seed", range(5))
def test_multi_label(seed):
    truth, chosen = np.random.default_rng(seed).random((2, 50, 3)) < [0.2, 0.5, 0.7]
    counts = Counts.of(truth, chosen)
    ours, labels = overall(counts, True), by_label(counts)
    assert ours["macro_f1"] == pytest.approx(sk.f1_score(truth, chosen, average="macro"))
    assert ours["micro_f1"] == pytest.approx(sk.f1_score(truth, chosen, average="micro"))
    assert ours["accuracy"] == pytest.approx(sk.accuracy_score(truth, chosen))
    for index, pair in enumerate(zip(truth.T, chosen.T, strict=True)):
        precision, recall, f1, _ = sk.precision_recall_fscore_support(*pair, average="macro")
        theirs = {
            "binary_macro_f1": f1,
            "harmonic_macro_f1": 2 * precision * recall / (precision + recall),
            "balanced_accuracy": sk.balanced_accuracy_score(*pair),
            "kappa": sk.cohen_kappa_score(*pair),
            "mcc": sk.matthews_corrcoef(*pair),
        }
        assert {name: labels[name][index] for name in theirs} == pytest.approx(theirs)


def test_the_largest_quarter_and_rows_without_a_prediction():
    truth, predicted = [0] * 5 + [1, 1, 2, 3], [0] * 5 + [1, 2, 2, 4]
    ours = overall(Counts.of(np.eye(5, dtype=bool)[truth, :4], np.eye(5, dtype=bool)[predicted, :4]), False)
    assert (ours["largest_quarter_f1"], ours["other_labels_f1"]) == pytest.approx((1, 4 / 9))
    assert ours["mcc"] == pytest.approx(sk.matthews_corrcoef(truth, predicted))


def test_intervals_are_binomial_for_rows_and_wider_for_documents():
    truth, documents = np.eye(2, dtype=bool)[np.arange(400) % 2], np.arange(400) // 20
    chosen = truth ^ (documents < 5)[:, None]
    rows, whole = (
        measure(Task.from_labels("a,b"), truth, chosen, units, 0)["intervals"]["accuracy"]
        for units in (np.arange(400), documents)
    )
    assert rows == pytest.approx(0.75 + 1.96 * np.array([-1, 1]) * np.sqrt(0.75 * 0.25 / 400), abs=0.01)
    assert whole == pytest.approx(0.75 + 1.96 * np.array([-1, 1]) * np.sqrt(0.75 * 0.25 / 20), abs=0.07)


def test_a_threshold_lands_in_the_gap_and_stays_without_examples():
    scores = np.concatenate([np.linspace(0.001, 0.01, 40), np.linspace(0.05, 0.2, 10)])
    assert 0.01 < best_threshold(scores, scores > 0.02, "macro_f1", 0.5)[0] <= 0.05
    assert best_threshold(scores, scores > 0.19, "macro_f1", 0.5)[0] == 0.5


def test_more_validation_rows_move_a_trained_threshold_further():
    scores = np.concatenate([np.linspace(0.001, 0.01, 20), np.linspace(0.05, 0.2, 10)])[:, None]
    few, many = (
        retuned(Task.from_labels("zoo"), np.array([True]), some, some > 0.02, "macro_f1").thresholds[0]
        for some in (scores, np.tile(scores, (100, 1)))
    )
    assert 0.01 < many <= 0.05 < few < 0.5


@pytest.mark.parametrize("right", [12, 11, 0])
def test_a_share_of_rows_gets_the_exact_binomial_interval(right):
    truth = np.eye(2, dtype=bool)[np.arange(12) % 2]
    result = measure(Task.from_labels("a,b"), truth, truth ^ (np.arange(12) >= right)[:, None], np.arange(12), 0)
    assert result["intervals"]["accuracy"] == pytest.approx(stats.binomtest(right, 12).proportion_ci(), abs=0.03)
    assert all(high - low > 0.1 for low, high in filter(None, result["intervals"].values()))


@pytest.mark.parametrize(
    ("shares", "right", "rows", "multi_label"),
    [
        ([0.5, 0.5], 0.9, 12, False),
        ([0.85, 0.1, 0.05], 0.8, 80, False),
        ([0.1] * 10, 0.6, 100, False),
        ([0.3, 0.1], 0.9, 50, True),
    ],
)
def test_intervals_hold_their_level_on_few_rows(shares, right, rows, multi_label):
    random, task = (
        np.random.default_rng(0),
        Task.from_labels(list("abcdefghij")[: len(shares)], multi_label=multi_label),
    )

    def draw(count):
        if multi_label:
            truth = random.random((count, len(shares))) < shares
            return truth, truth ^ (random.random(truth.shape) > right)
        truth, other = np.eye(len(shares), dtype=bool)[random.choice(len(shares), (2, count), p=shares)]
        return truth, np.where(random.random((count, 1)) < right, truth, other)

    true, names = overall(Counts.of(*draw(100_000)), multi_label), ["accuracy", "micro_f1", "macro_f1", "kappa"]
    found = [measure(task, *draw(rows), np.arange(rows), seed)["intervals"] for seed in range(60)]
    for name in names:
        assert np.mean([bounds[name][0] <= true[name] <= bounds[name][1] for bounds in found]) >= 0.92, name
