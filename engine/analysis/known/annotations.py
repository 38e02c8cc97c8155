"""Labels as annotation tools export them: doccano, Label Studio, Argilla, Prodigy and spaCy."""

import json
import logging
from collections import Counter
from collections.abc import Iterable
from itertools import zip_longest
from typing import Any

import pyarrow as pa

from engine.io import JSON_TEXT, find_column, named, read_column
from export.errors import UsageError

log = logging.getLogger(__name__)

LABEL = "label"
TOOLS_COLUMNS = ("labels", "annotations", "annotation", "accept", "cats", "responses")
VERDICTS = {"accept", "reject", "ignore", None}


def usual_label_column(schema: pa.Schema) -> str | None:
    responses = [name for name in schema.names if name.endswith(".responses")]  # one for each question in Argilla
    return next(
        (name for name in (LABEL, *TOOLS_COLUMNS, *responses * (len(responses) == 1)) if named(schema, name)), None
    )


def exported_labels(table: pa.Table, column: str, multi_label: bool) -> list[Any]:
    """Each row's value, as a name, a list of names, or None. `column` may also be a question in Label Studio."""
    if not named(table.schema, column) and named(table.schema, "annotations"):
        return _agreed(_label_studio(_values(table, "annotations"), column))
    values = _values(table, column := find_column(table.schema, column))
    first = next((value for value in values if value), None)
    item = first[0] if isinstance(first, list) else None
    if column.endswith(".responses") and not isinstance(item, dict) and isinstance(first, list):
        statuses = (
            _values(table, f"{column}.status") if named(table.schema, f"{column}.status") else [None] * len(table)
        )
        return _agreed(map(_submitted, values, statuses))
    if isinstance(item, dict) and "result" in item:
        return _agreed(_label_studio(values, None))
    if column == "responses" and any(isinstance(value, dict) for value in values):
        question = _only({key for value in values for key in value or ()}, "responses.")
        return _agreed(_argilla((value or {}).get(question)) for value in values)
    if isinstance(item, dict) and "value" in item:
        return _agreed(map(_argilla, values))
    if named(table.schema, "answer") and column in (LABEL, "accept"):
        verdicts = _values(table, "answer")
        if all(isinstance(verdict, str | None) and verdict in VERDICTS for verdict in verdicts) and any(verdicts):
            return _prodigy(values, verdicts, multi_label)
    return [_of_object(value) if isinstance(value, dict) else value for value in values]


def _values(table: pa.Table, column: str) -> list[Any]:
    field, cells = read_column(table, find_column(table.schema, column))
    return (
        [cell and json.loads(cell) for cell in cells.to_pylist()] if field.metadata == JSON_TEXT else cells.to_pylist()
    )


def _of_object(value: dict[str, Any]) -> Any:
    """Label Studio's short form of several choices, or spaCy's score for each label."""
    if isinstance(value.get("choices"), list):
        return value["choices"]
    if not all(isinstance(score, int | float | None) for score in value.values()):
        raise UsageError(f"{str(value)[:80]} is not a label. Name the field that holds one with --label-column.")
    scores = {name: score for name, score in value.items() if score is not None}
    return [name for name, score in scores.items() if score >= 0.5] if scores else None


def _label_studio(rows: list[Any], question: str | None) -> list[list[Any]]:
    """Each row's answers, one for each coder who did not skip it."""

    def choices(coding: dict[str, Any]) -> dict[str, list[str]]:
        results = (result for result in coding.get("result") or () if (result.get("value") or {}).get("choices"))
        return {result.get("from_name"): result["value"]["choices"] for result in results}

    codings = [
        [choices(one) for one in row or () if isinstance(one, dict) and not one.get("was_cancelled")] for row in rows
    ]
    questions = {name for row in codings for coding in row for name in coding}
    if question not in (None, *questions):
        raise UsageError(f"The input has no column or question {question!r}. Its questions: {', '.join(questions)}.")
    question = question or _only(questions, "")
    return [[coding.get(question, []) for coding in row] for row in codings]


def _argilla(responses: list[dict[str, Any]] | None) -> list[Any]:
    return _submitted(*([item.get(key) for item in responses or ()] for key in ("value", "status")))


def _submitted(answers: list[Any] | None, statuses: list[str | None] | None) -> list[Any]:
    pairs = zip_longest(answers or (), statuses or ())
    return [answer for answer, status in pairs if answer is not None and status in ("submitted", None)]


def _prodigy(values: list[Any], verdicts: list[str | None], multi_label: bool) -> list[Any]:
    """A row of its yes-or-no interface speaks of one label only."""
    asked = {value for value in values if isinstance(value, str)}
    if multi_label and len(asked) > 1:
        raise UsageError(
            "Each of these Prodigy rows accepts or rejects one label, and says nothing of the others. "
            "Merge them into one row a text, or use a single-label task."
        )
    rejected = {"reject": list[str]()} if len(asked) == 1 else {}
    pairs = zip(values, verdicts, strict=True)
    return [value if verdict == "accept" else rejected.get(verdict or "") for value, verdict in pairs]


def _only(questions: set[str], prefix: str) -> str:
    if len(questions) > 1:
        names = ", ".join(prefix + name for name in sorted(questions))
        raise UsageError(f"The input answers several questions. Name one with --label-column: {names}.")
    return min(questions, default="")


def _agreed(rows: Iterable[list[Any]]) -> list[Any]:
    """Each row's answer that most of its coders gave."""
    agreed, split = [], 0
    for answers in rows:
        counts = Counter(tuple(sorted(answer)) if isinstance(answer, list) else answer for answer in answers)
        best = next((answer for answer, count in counts.items() if count > len(answers) / 2), None)
        agreed.append(list(best) if isinstance(best, tuple) else best)
        split += best is None and bool(answers)
    if split:
        log.warning(f"In {split:,} rows no answer has a majority of the coders. They count as not coded.")
    return agreed
