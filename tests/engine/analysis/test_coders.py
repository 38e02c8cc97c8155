"""Several coders, and metrics by group."""

import json

import pytest
import tiny

from engine import evaluate, tune

# Krippendorff 2011, "Computing Krippendorff's Alpha-Reliability", example C: nominal alpha is 0.743.
EXAMPLE = {"A": "123321412...", "B": "1233224125.3", "C": ".3332342251.", "D": "12332441251."}
ROWS = [
    {"text": f"unit {unit}", "coder": coder, "label": code.strip(".")}
    for coder, codes in EXAMPLE.items()
    for unit, code in enumerate(codes)
]


def test_alpha_of_the_published_example(cli, tmp_path):
    (tmp_path / "a.json").write_text(json.dumps(ROWS))
    run = cli("evaluate", "a.json", "--coder-column", "coder", "--json", "out.json")
    result = json.loads((tmp_path / "out.json").read_text())
    low, high = result["coders"]["alpha_interval"]
    assert low < result["krippendorff_alpha"] == pytest.approx(0.743, abs=5e-4) and high > 0.8 and "0.743" in run.out
    assert (result["rows"], result["coders"]["ties"], result["coders"]["coders"]) == (11, 1, 4)


def test_the_majority_is_the_known_label_and_codes_can_be_skipped():
    codes = {"a": ["x", "x", "y"], "b": ["x", "y", "No agreement"], "c": ["y", "y", "y"]}
    rows = [
        {"text": text, "coder": coder, "label": label, "guess": "x"}
        for text in codes
        for coder, label in enumerate(codes[text])
    ]
    result = evaluate(rows, coder_column="coder", prediction_column="guess", skip_codes="no agreement")
    assert {name: label["support"] for name, label in result["labels"].items()} == {"x": 1, "y": 1}
    assert result["coders"]["among_coders"]["agreement"] == pytest.approx((1 / 3 + 1) / 2)
    assert result["coders"]["model"]["agreement"] == pytest.approx((2 / 3 + 0) / 2) and result["skipped"]["tie"] == 1


def test_each_label_of_several_has_its_own_majority():
    codes = {"a": [["x", "y"], ["x"], ["y"]], "b": [[], [], ["x"]], "c": [["x"], []]}
    rows = [
        {"text": text, "coder": coder, "label": label, "guess": ["x", "y"]}
        for text in codes
        for coder, label in enumerate(codes[text])
    ]
    result = evaluate(rows, coder_column="coder", prediction_column="guess")
    assert (result["rows"], result["accuracy"], result["skipped"]["tie"]) == (2, 0.5, 1)


def test_tune_takes_the_same_file(model, tmp_path):
    rows = [row | {"coder": coder} for row in tiny.topics(20).to_pylist() for coder in "AB"]
    assert (
        tune(rows, tmp_path / "t.yaml", ["zoo", "bank", "war"], model=model, coder_column="coder", blend=False)["rows"]
        == 20
    )


def test_groups_and_a_warning_of_one_label(cli, tmp_path):
    rows = [
        {"text": f"the text {row}", "doc_id": row * row, "label": "xy"[row % 4 == 0], "guess": "x", "half": row % 2}
        for row in range(40)
    ]
    (tmp_path / "a.json").write_text(json.dumps(rows))
    run = cli(
        "evaluate", "a.json", "--prediction-column", "guess", "--by", "half", "--json", "m.json", "--report", "r.html"
    )
    groups, page = json.loads((tmp_path / "m.json").read_text())["groups"], (tmp_path / "r.html").read_text()
    assert [(group["group"], group["accuracy"]) for group in groups] == [("0", 0.5), ("1", 1)]
    assert "100% of the rows got the label 'x'" in run.err and "a.json" in page and "By half" in page
    assert "<td>5<td>16<td" in page and "doc_id" not in page
