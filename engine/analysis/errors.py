"""What the report shows beyond the metrics: where the errors are, and what marks them."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
from scipy import sparse
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, TfidfVectorizer
from sklearn.metrics import average_precision_score

from engine.analysis.known.labelled import Labelled
from engine.io import loose_name
from engine.predict import Passage
from engine.task import Task

MISTAKES = 50
EXCERPT = 700  # characters
WORDS = 10
MAX_MATRIX_LABELS = 100
MAX_COLUMNS = 40
ID_NAME = re.compile(r"(?i:(^|[\W_])(id|index|uuid|key)s?($|[\W_]))|[a-z]I[dD]$|^column_1$|^Unnamed")
# scikit-learn's English list, less the words that carry a topic. In other languages, only the commonest words drop out.
FUNCTION_WORDS = sorted(
    (ENGLISH_STOP_WORDS - {"bill", "cry", "fire", "interest", "mill", "system", "amount", "call", "serious"})
    | {"ll", "ve", "don", "didn", "doesn", "isn", "just", "does", "did"}
)


def confusion(task: Task, truth: sparse.csr_array, chosen: sparse.csr_array) -> dict[str, Any]:
    """For a single-label task: the matrix, if it is small enough to read, and its largest wrong cells."""
    names = [*task.names, "(no label)"]
    numbers = np.arange(len(task.names))
    predicted = np.where(chosen.sum(1), chosen @ numbers, len(task.names))
    cells = Counter(zip((truth @ numbers).tolist(), predicted.tolist(), strict=True))
    used = sorted({label for cell in cells for label in cell})
    matrix = [[cells[row, column] for column in used] for row in used] if len(used) <= MAX_MATRIX_LABELS else None
    pairs = [(names[row], names[column], count) for (row, column), count in cells.most_common() if row != column]
    return {"names": [names[label] for label in used], "matrix": matrix, "pairs": pairs[:15]}


def curves(rows: Labelled, all_scores: np.ndarray) -> list[dict[str, Any]]:
    """Each label's precision and recall at thresholds on its score."""
    found, thresholds = [], np.linspace(0.02, 0.98, 49)
    for name, truth, scores in zip(rows.task.names, rows.truth.T, all_scores.T, strict=True):
        scored = ~np.isnan(scores)
        if truth[scored].any():
            truth, scores = truth[scored], scores[scored]
            hits, picked = (len(some) - np.searchsorted(np.sort(some), thresholds) for some in (scores[truth], scores))
            precision = np.column_stack([thresholds, hits / np.maximum(picked, 1)])[picked > 0]
            lines = {"precision": precision, "recall": np.column_stack([thresholds, hits / truth.sum()])}
            found.append({"name": name, "lines": lines, "area": average_precision_score(truth, scores)})
    return found


def by_length(rows: Labelled, wrong: np.ndarray) -> list[dict[str, Any]]:
    """In up to five groups of about equal size."""
    lengths = np.array([len(premise.text) for premise in rows.premises])
    group = np.searchsorted(np.quantile(lengths, [0.2, 0.4, 0.6, 0.8]), lengths)
    members = [group == index for index in np.unique(group)]
    return [
        {"from": lengths[some].min(), "to": lengths[some].max(), "rows": some.sum(), "wrong": wrong[some].mean()}
        for some in members
    ]


def mistakes(
    rows: Labelled,
    chosen: np.ndarray,
    scores: np.ndarray,
    explain: Callable[[np.ndarray], dict[tuple[int, int], Passage]],
) -> list[dict[str, Any]]:
    """The wrong rows, the most confident first. Those without a score come last."""
    task, id_column = rows.task, next((name for name in rows.table.schema.names if ID_NAME.search(name)), None)
    differs, names = rows.truth != chosen, np.array(task.names)
    sureness = np.where(chosen, scores, 1 - scores if task.multi_label else np.nan)
    confidence = np.where(differs, np.nan_to_num(sureness, nan=-1), -2).max(1)
    shown = np.argsort(-confidence, kind="stable")[: min(MISTAKES, differs.any(1).sum())]
    evidence = {index: span for (index, label), span in explain(shown).items() if differs[shown[index], label]}
    return [
        {
            "row": int(rows.places[row]) + 1,
            "id": id_column and rows.table[id_column][row].as_py(),
            "text": _excerpt(rows.premises[row].text, evidence.get(index)),
            "known": ", ".join(names[rows.truth[row]]) or task.none_label or "(none)",
            "predicted": ", ".join(names[chosen[row]]) or task.none_label or "(none)",
            "confidence": confidence[row] if confidence[row] >= 0 else None,
        }
        for index, row in enumerate(shown)
    ]


def _excerpt(text: str, evidence: Passage | None) -> tuple[str, str, str]:
    """What stands before the evidence, the evidence, and what follows it."""
    start = text.find(evidence.text, evidence.start) if evidence else 0
    end = start + min(len(evidence.text), EXCERPT) if evidence else 0
    first = max(start - EXCERPT // 3, 0) if end > EXCERPT else 0
    last = max(first + EXCERPT, end)
    return "…" * bool(first) + text[first:start], text[start:end], text[end:last] + "…" * (len(text) > last)


def calibration(rows: Labelled, chosen: np.ndarray, scores: np.ndarray) -> dict[str, Any] | None:
    """How often a score comes true, in ten bins: the confidence or, for multi-label, every score."""
    counted = ~np.isnan(scores) & (chosen | rows.task.multi_label)
    if not counted.any():
        return None
    scores, truth = scores[counted], rows.truth[counted]
    bins = np.minimum(scores * 10, 9).astype(int)
    sizes, said, right = (np.bincount(bins, weights) for weights in (None, scores, truth))
    points = np.column_stack([said, right])[sizes >= 5] / sizes[sizes >= 5, None]
    errors = np.sqrt((points[:, 1] * (1 - points[:, 1])) / sizes[sizes >= 5])
    return {"points": np.column_stack([points, errors]).tolist(), "error": np.abs(said - right).sum() / len(scores)}


def marking_words(rows: Labelled, groups: np.ndarray) -> list[list[str]]:
    """For each column of `groups`, [rows, groups]: the words whose mean TF-IDF most exceeds the other rows'."""
    vectorizer = TfidfVectorizer(
        min_df=2, max_df=0.5, stop_words=FUNCTION_WORDS, sublinear_tf=True, max_features=50_000
    )
    try:
        weights = vectorizer.fit_transform(premise.text for premise in rows.premises)
    except ValueError:  # no word is in two texts
        return [[] for _ in groups.T]
    words, total, found = vectorizer.get_feature_names_out(), np.asarray(weights.sum(0))[0], []
    for members in groups.T:
        inside = np.asarray(weights[members].sum(0))[0]
        lead = inside / max(members.sum(), 1) - (total - inside) / max((~members).sum(), 1)
        found.append([words[index] for index in np.argsort(-lead)[:WORDS] if lead[index] > 0])
    return found


def correlations(task: Task, rows: Labelled, wrong: np.ndarray, leave_out: set[str]) -> list[dict[str, Any]]:
    """Pearson's r of each numeric column with being wrong, and with the labels that it follows most closely."""
    columns = {"(characters in the text)": np.array([len(premise.text) for premise in rows.premises], float)}
    for name, column in zip(rows.table.schema.names, rows.table.columns, strict=True):
        if loose_name(name) not in leave_out and not ID_NAME.search(name) and (values := _numbers(column)) is not None:
            columns |= {} if len(values) > 2 and (np.diff(values) == np.diff(rows.places)).all() else {name: values}
    found = []
    for name, values in columns.items():
        known = np.isfinite(values)
        if known.sum() > 2 and values[known].std() > 0:
            targets = np.column_stack([wrong, rows.truth])[known]
            centred = (values[known] - values[known].mean()) / values[known].std()
            error, *labels = centred @ targets / known.sum() / np.maximum(targets.std(0), 1e-12) * (targets.std(0) > 0)
            closest = np.argsort(-np.abs(labels), kind="stable")[:3]
            found.append({"name": name, "error": error, "labels": [(task.names[i], labels[i]) for i in closest]})
    return sorted(found, key=lambda item: -abs(item["error"]))[:MAX_COLUMNS]


def _numbers(column: pa.ChunkedArray) -> np.ndarray | None:
    """CSV keeps numbers as typed, so text columns are tried too."""
    with suppress(pa.ArrowException, ValueError):
        if column.type in (pa.string(), pa.large_string()):
            return np.array([float(cell) if cell and cell.strip() else np.nan for cell in column.to_pylist()])
        return column.cast(pa.float64(), safe=False).to_numpy()
    return None
