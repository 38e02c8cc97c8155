"""A study's summary, and its page."""

from collections import defaultdict
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from engine.analysis import Counts, Labelled, gain_interval, overall, page
from engine.predict import choose
from engine.task import Task
from training.studies.grid import Cell
from training.studies.setup import Result

COMPARED = 6  # series, two at a time
EXAMPLES = 10


def summary(runs: pa.Table) -> list[dict[str, Any]]:
    """One row for each method, start and size: the mean over the seeds, and the deviation of macro-F1."""
    groups, rows = defaultdict(list), runs.to_pylist()
    names = _names([(row["method"], row["model"]) for row in rows])
    for row in rows:
        groups[names[row["method"], row["model"]], row["size"]].append(row)
    return [
        {
            "method": name,
            "rows": size,
            "macro_f1": float(np.mean(scores := [run["macro_f1"] or 0 for run in group])),
            "deviation": float(np.std(scores, ddof=1)) if len(group) > 1 else None,
            "interval": np.mean([run["macro_f1_interval"] or [0, 1] for run in group], 0).tolist(),
            **{
                key: float(np.mean([run[key] for run in group]))
                for key in ("micro_f1", "accuracy", "training_seconds", "texts_per_second")
            },
        }
        for (name, size), group in sorted(groups.items())
    ]


def study_report(task: Task, test: Labelled, runs: pa.Table, results: dict[Cell, Result]) -> str:
    rows, lines = summary(runs), defaultdict(list)
    sizes = sorted({row["rows"] for row in rows})
    places = dict(zip(sizes, np.linspace(0.03, 0.97, len(sizes)).tolist(), strict=True))
    for row in rows:
        lines[row["method"]].append((places[row["rows"]], row["macro_f1"], row["deviation"] or 0))
    # Each series at its largest size and its first seed.
    names, largest = _names([(cell.method, cell.model) for cell in results]), {}
    for cell in sorted(results, key=lambda cell: (cell.size, -cell.seed)):
        largest[names[cell.method, cell.model]] = results[cell]
    best = sorted(largest, key=lambda name: -_macro_f1(task, test, largest[name].chosen))[:COMPARED]
    pairs = [{"a": a, "b": b, **_contrast(task, test, largest[a], largest[b])} for a, b in combinations(best, 2)]
    ticks = [(place, f"{size:,}") for size, place in places.items()]
    return page("study.html", task=task, test_rows=len(test), rows=rows, lines=lines, ticks=ticks, pairs=pairs)


def _contrast(task: Task, test: Labelled, a: Result, b: Result) -> dict[str, Any]:
    wrong_a, wrong_b = ((result.chosen != test.truth).any(1) for result in (a, b))
    scores, names = (a.scores + b.scores) / 2, np.array(task.names)
    together = scores >= (a.thresholds + b.thresholds) / 2 if task.multi_label else choose(task, scores)
    examples = [
        {
            "text": test.premises[row].text[:500],
            **{
                key: ", ".join(names[chosen[row]])
                for key, chosen in (("known", test.truth), ("a", a.chosen), ("b", b.chosen))
            },
        }
        for only in (wrong_a & ~wrong_b, wrong_b & ~wrong_a)
        for row in np.flatnonzero(only)[:EXAMPLES]
    ]
    return {
        "wrong": [int(rows.sum()) for rows in (wrong_a & wrong_b, wrong_a & ~wrong_b, wrong_b & ~wrong_a)],
        "macro_f1": [_macro_f1(task, test, chosen) for chosen in (a.chosen, b.chosen, together)],
        "lead": gain_interval(task, "macro_f1", test.truth, b.chosen, a.chosen, test.documents, 0) or [-1, 1],
        "examples": examples,
    }


def _macro_f1(task: Task, test: Labelled, chosen: np.ndarray) -> float:
    return float(np.nan_to_num(overall(Counts.of(test.truth, chosen), task.multi_label)["macro_f1"]))


def _names(series: list[tuple[str, str | None]]) -> dict[tuple[str, str | None], str]:
    """The start is named only where there are several, and in full only where it has to be."""
    models = {model for _, model in series if model}
    short = len({Path(model).name for model in models}) == len(models)
    return {
        (method, model): f"{method} ({Path(model).name if short else model})" if model and len(models) > 1 else method
        for method, model in series
    }
