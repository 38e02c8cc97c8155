"""Labels as annotation tools export them give the metrics of the plain form."""

import json

import pytest
import tiny

from engine import Task, UsageError, evaluate

NAMES = ["bank", "war", "zoo"]
SINGLE = [["zoo"], ["bank"], ["war"], ["zoo"], None]
MULTI = [["zoo"], ["bank", "war"], ["war"], ["bank", "zoo"], None]


def studio(labels, cancelled=False, question="topic"):
    result = [{"type": "choices", "from_name": question, "value": {"choices": labels}}]
    return {"was_cancelled": cancelled, "prediction": {}, "result": result}


FORMS = {
    "doccano": lambda text, labels: {"id": 1, "text": text, "label": labels, "Comments": []},
    "older doccano": lambda text, labels: {"text": text, "labels": labels},
    "label studio": lambda text, labels: {
        "created_at": "May",
        "data": {"text": text},
        "annotations": [studio(["war"], cancelled=True), *([studio(labels)] if labels else [])],
    },
    "label studio, short": lambda text, labels: {
        "text": text,
        "label": labels and (labels[0] if len(labels) == 1 else {"choices": labels}),
    },
    "argilla": lambda text, labels: {
        "id": "a",
        "fields": {"text": text},
        "responses": {"topic": [{"value": labels, "user_id": "u"}]} if labels else {},
    },
    "argilla, flat": lambda text, labels: {
        "text": text,
        "topic.responses": [labels or ["war"], ["bank"]],
        "topic.responses.status": ["submitted" if labels else "discarded", "draft"],
    },
    "prodigy": lambda text, labels: {
        "text": text,
        "accept": labels or ["war"],
        "answer": "accept" if labels else "ignore",
    },
    "spacy": lambda text, labels: {
        "text": text,
        "cats": {name: float(name in labels) for name in NAMES} if labels else {},
    },
    "vectors": lambda text, labels: {"text": text, "label": labels and [int(name in labels) for name in NAMES]},
}


def saved(path, rows):
    path.write_text(json.dumps([row | {"guess": "zoo"} for row in rows]))
    return path


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("truth", [SINGLE, MULTI], ids=["single", "multi"])
def test_an_export_measures_as_the_plain_form_does(model, tmp_path, form, truth):
    texts, task = tiny.corpus(len(truth)), Task.from_labels(NAMES, multi_label=truth is MULTI)
    plain = {
        "text": texts,
        "label": truth if task.multi_label else [row and row[0] for row in truth],
        "guess": ["zoo"] * 5,
    }
    path = saved(tmp_path / "a.json", map(FORMS[form], texts, truth))
    assert evaluate(path, task, model=model) == evaluate(plain, task, model=model)
    if form == "vectors":
        with pytest.raises(UsageError, match="without their names"):
            evaluate(path, prediction_column="guess")
    else:
        assert evaluate(path, prediction_column="guess") == evaluate(plain, prediction_column="guess")


def supports(rows, task=None, **options):
    result = evaluate(rows, task, prediction_column="guess", **options)
    return {name: label["support"] for name, label in result["labels"].items()}


def test_coders_are_counted_by_majority_and_a_question_can_be_named(tmp_path):
    votes = [["zoo", "zoo", "war"], ["zoo", "war"], ["war"]]
    rows = [{"data": {"text": str(names)}, "annotations": [studio([name]) for name in names]} for names in votes]
    assert supports(saved(tmp_path / "a.json", rows)) == {"war": 1, "zoo": 1}
    rows[0]["annotations"][0]["result"] += studio(["calm"], question="mood")["result"]
    with pytest.raises(UsageError, match="mood, topic"):
        supports(saved(tmp_path / "a.json", rows))
    assert supports(tmp_path / "a.json", label_column="topic") == {"war": 1, "zoo": 1}


def test_a_rejected_label_is_never_the_known_one(tmp_path):
    rows = [{"text": answer, "label": "zoo", "answer": answer} for answer in ("accept", "reject", "ignore")]
    result = evaluate(saved(tmp_path / "a.json", rows), prediction_column="guess")
    assert (result["rows"], result["labels"]["zoo"]["support"]) == (2, 1)
    path = saved(tmp_path / "a.json", [*rows, {"text": "b", "label": "war", "answer": "accept"}])
    assert supports(path) == {"war": 1, "zoo": 1}
    with pytest.raises(UsageError, match="says nothing of the others"):
        supports(path, Task.from_labels(["zoo", "war"], multi_label=True))


@pytest.mark.parametrize("cells", [["bank#zoo", "war"], ["[1 0 1]", "[0 1 0]"], ["[1.0, 0.0, 1.0]", "[0.0, 1.0, 0.0]"]])
def test_several_labels_in_a_cell_of_text(cells):
    rows = {"text": ["a", "b"], "label": cells, "guess": ["zoo", "zoo"]}
    assert supports(rows, Task.from_labels(NAMES, multi_label=True)) == dict.fromkeys(NAMES, 1)


def test_an_empty_list_is_not_coded_in_a_single_label_task():
    rows = {"text": ["a", "b"], "label": [["war"], []], "guess": ["zoo", "zoo"]}
    assert evaluate(rows, NAMES, prediction_column="guess")["skipped"]["not_coded"] == 1
