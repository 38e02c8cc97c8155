import json

import numpy as np
import pytest
import tiny

from engine import Classifier, Task

TEXTS = [*tiny.corpus(99), " ".join(tiny.WORDS[:200])]


@pytest.fixture
def run(model, tmp_path):
    def run(texts=TEXTS, labels="zoo,bank", **settings):
        (tmp_path / "in.txt").write_text("\n".join(texts))
        classifier = Classifier(Task.from_labels(labels), **{"model": model, "cache": tmp_path / "cache"} | settings)
        summary = classifier.classify_file(tmp_path / "in.txt", tmp_path / "out.jsonl", overwrite=True)
        return summary["pairs_scored"], (tmp_path / "out.jsonl").read_text()

    return run


def test_only_new_rows_and_labels_are_scored(run):
    pairs, first = run(long_text="truncate")
    assert pairs == 200
    assert '"truncated"' in first
    assert run(long_text="truncate") == (0, first)
    assert run(["a new text", *TEXTS], long_text="truncate")[0] == 2
    pairs, mixed = run(labels="war,bank,zoo", long_text="truncate")
    assert pairs == 100
    fresh = run(labels="war,bank,zoo", long_text="truncate", cache=None)[1]
    mixed, fresh = (
        [list(json.loads(line)["scores"].values()) for line in text.splitlines()] for text in (mixed, fresh)
    )
    np.testing.assert_allclose(mixed, fresh, atol=1e-6)


def test_other_settings_never_serve_a_run(run, checkpoint):
    others = [{"layout": "shared"}, {"long_text": "truncate"}, {"model": checkpoint("bert")}]
    swapped = {"entailment_label": "neutral"}
    assert [run(**settings)[0] for settings in [*others, swapped, {}]] == [200] * 5


def test_int8_shares_only_its_near_ties_with_fp32(run):
    near_ties = run(precision="int8")[0] - 200
    pairs, after = run()
    assert 0 < near_ties == 200 - pairs
    after, fresh = (
        [list(json.loads(line)["scores"].values()) for line in text.splitlines()]
        for text in (after, run(cache=None)[1])
    )
    np.testing.assert_allclose(after, fresh, atol=1e-6)


def test_another_shared_prefix_is_another_score(run):
    start = " ".join(tiny.WORDS[:20])
    assert run(labels=f"{start} zoo,{start} bank", layout="shared")[0] == 200
    assert run(labels=f"{start} zoo,{start} bank,war", layout="shared")[0] == 300


def test_it_holds_no_text(run, tmp_path):
    run(["confidential words"])
    stored = b"".join(path.read_bytes() for path in (tmp_path / "cache").iterdir())
    assert b"confidential" not in stored
    assert b"zoo" not in stored


def test_damaged_scores_are_computed_again(run, tmp_path):
    _, right = run()
    file, random, rescored = tmp_path / "cache" / "scores.sqlite", np.random.default_rng(0), 0
    whole = file.read_bytes()
    flips = [whole[:at] + bytes([whole[at] ^ 64]) + whole[at + 1 :] for at in random.integers(100, len(whole), 60)]
    holes = [whole[:at] + bytes(4096) + whole[at + 4096 :] for at in range(0, len(whole), 4096)]
    for damaged in [*flips, *holes, whole[:5000], b"not a database" * 99]:
        file.write_bytes(damaged)
        pairs, output = run()
        assert scores_in(output) == pytest.approx(scores_in(right), abs=1e-6)
        rescored += pairs > 0
    assert rescored > 15


def scores_in(output):
    return [score for line in output.splitlines() for score in json.loads(line)["scores"].values()]


def test_concurrent_runs_share_it(run, model, spawn, tmp_path):
    texts = tiny.corpus(9000)
    (tmp_path / "many.txt").write_text("\n".join(texts))
    call = ["classify", "many.txt", "-o", "parts", "--labels", "zoo,bank", "--model", model, "--cache", "cache"]
    assert [process.wait() for process in [spawn(*call, "--shard", f"{index}/3") for index in range(3)]] == [0] * 3
    assert run(texts)[0] == 0
