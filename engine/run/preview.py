"""`classify --limit` without an output: a look at the first rows, and at how long all would take."""

import time
from collections import Counter
from dataclasses import replace
from typing import Any

from engine.io import LONG_SECONDS, Journal, duration, find_column, open_input
from engine.predict import Job
from engine.run.advice import quicker_option
from engine.run.run import Run
from engine.run.selection import Selection
from engine.settings import FileOptions
from engine.text import Premise, expected_column
from export.errors import UsageError

BEST = 3
EXCERPT_CHARACTERS = 200


def preview(jobs: list[Job], input: str, options: FileOptions) -> tuple[list[dict[str, str]], str]:
    """Rows for a table, and a sentence about the whole input."""
    if options.summary or options.baseline or options.shard or options.ray:
        raise UsageError("--limit without -o only shows rows. For --summary, --baseline, --shard or --ray, add -o.")
    expected = expected_column(jobs[0].task.premise, jobs[0].settings.text_column)
    with open_input(input, options.reading, expected) as source:
        run = Run(jobs, Selection.of(jobs, source, replace(options, keep=options.keep or "")).source, Journal())
        started, table = time.monotonic(), run.table()
    seconds, summary, rows = time.monotonic() - started, run.summary(), []
    kept = [find_column(table.schema, name) for name in filter(None, (options.keep or "").split(","))]
    for premise, row in zip(run.parts[0].renderer.render(table), table.to_pylist(), strict=True):
        text = " ".join(premise.text.split()) if isinstance(premise, Premise) else ""
        rows.append(
            {name: str(row[name]) for name in kept if name in row and name not in run.parts[0].renderer.text_columns}
        )
        rows[-1]["text"] = text[:EXCERPT_CHARACTERS] + "…" * (len(text) > EXCERPT_CHARACTERS)
        for job in jobs:
            rows[-1] |= _results(row, job.settings.prefix)
    shown = f"{len(table):,} of {source.rows:,} rows. Nothing was written."
    if not summary["pairs_scored"] or len(table) == source.rows:
        return rows, shown
    whole = seconds * (1 + summary["pairs_cached"] / summary["pairs_scored"]) * source.rows / len(table)
    advice = f" {quicker_option(jobs[0], source.rows)}" if whole > LONG_SECONDS else ""
    if jobs[0].settings.agreement and not run.parts[0].record["settings"]["agreement"]:
        advice = " That is for exact scoring: these rows are too few for --agreement."
    return rows, f"{shown} At this speed, all would take about {duration(whole)}.{advice}"


def _results(row: dict[str, Any], prefix: str) -> dict[str, str]:
    prediction, status = row[f"{prefix}prediction"], row[f"{prefix}prediction_status"]
    scores = Counter({name: score for name, score in (row[f"{prefix}scores"] or {}).items() if score is not None})
    names = ", ".join(prediction) if isinstance(prediction, list) else prediction or ""
    cells = {
        "prediction": names if status == "ok" else f"{names} ({status})".strip(),
        "best scores": ", ".join(f"{name} {score:.2f}" for name, score in scores.most_common(BEST)),
    }
    if f"{prefix}evidence" in row:
        spans = row[f"{prefix}evidence"] or []
        cells["evidence"] = " | ".join(
            span["text"][:EXCERPT_CHARACTERS] for span in (spans if isinstance(spans, list) else [spans])
        )
    return {prefix + name: cell for name, cell in cells.items()}
