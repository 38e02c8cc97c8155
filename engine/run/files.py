"""Classifies an input into an output file, saving progress on the way."""

import logging
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from engine.io import (
    STANDARD_STREAM,
    WRITERS,
    Journal,
    RemoteOutput,
    SavedJournal,
    Table,
    check_new_file,
    check_target,
    check_targets,
    claim,
    open_input,
    split_name,
    write_beside,
    write_json,
    writing,
)
from engine.predict import Job
from engine.run.baseline import Baseline
from engine.run.run import Run
from engine.run.selection import Selection
from engine.run.shards import JOB_KEY, Shard, job_identity
from engine.run.target import find_target
from engine.settings import FileOptions, Format
from engine.text import expected_column
from export.errors import UsageError

log = logging.getLogger(__name__)


def classify_file(
    jobs: list[Job], input: str | Path, output: str | Path | None, options: FileOptions
) -> dict[str, Any]:
    """Returns the run's summary."""
    started, target = time.monotonic(), find_target(input, output, options)
    shard, baseline = Shard.parse(options.shard) if options.shard else None, _baseline(jobs, options)
    expected = expected_column(jobs[0].task.premise, jobs[0].settings.text_column)
    left_out = Path("/", target.key) if isinstance(target, RemoteOutput) else target
    with open_input(input, options.reading, expected, left_out) as source:
        check_targets([options.summary], source.paths)
        selection = Selection.of(jobs, source, options)
        if isinstance(target, RemoteOutput):
            summary = _write_remote(jobs, selection, target, options)
        elif target and options.ray:
            from engine.run.cluster import classify_on_ray

            summary = classify_on_ray(jobs, selection, target, options)
        elif target:
            target = shard.part(target) if shard else target
            summary = _write_file(jobs, selection, target, options, shard)
        else:
            run = Run(jobs, selection.source, Journal(), selection.hidden)
            summary = _write(run, selection, pa.PythonFile(sys.stdout.buffer, "w"), "jsonl", options)
            sys.stdout.flush()
    name = target.name if isinstance(target, RemoteOutput) else str(target or STANDARD_STREAM)
    summary |= {"seconds": round(time.monotonic() - started, 3), "output": name}
    _report(summary)
    if baseline:
        summary["baseline"] = baseline.compare(summary)
    if options.summary:
        write_json(options.summary, summary)
    return summary


def _baseline(jobs: list[Job], options: FileOptions) -> Baseline | None:
    if options.baseline and options.baseline == options.summary and not options.baseline.exists():
        log.info("There is no %s yet, so this run is compared with nothing.", options.baseline)
        return None
    return Baseline(options.baseline, jobs) if options.baseline else None


def _write_remote(jobs: list[Job], selection: Selection, output: RemoteOutput, options: FileOptions) -> dict[str, Any]:
    if output.key in selection.source.keys:
        raise UsageError(f"{output.name} is an input, and an input is never replaced. Write to another path.")
    with output.staging(options.overwrite) as local:
        return _write_file(jobs, selection, local, replace(options, overwrite=True), None, output.upload)


def _write_file(
    jobs: list[Job],
    selection: Selection,
    output: Path,
    options: FileOptions,
    shard: Shard | None,
    deliver: Callable[[], None] = lambda: None,
) -> dict[str, Any]:
    """The saved progress stays until `deliver` has returned."""
    source, format = selection.source, split_name(output.name)[1]
    check_target(output, source.paths)
    with claim(output) as folder, ExitStack() as publishing:
        check_new_file(output, (), options.overwrite)  # only now, when no other run can be about to write it
        selection.check_fits(jobs, WRITERS[format])
        if shard:
            job, source = job_identity(jobs, source, options), shard.share(source)
            shard.other_jobs(output.parent, job, options.overwrite)  # refuses before the work
        with SavedJournal(folder) as journal:
            with writing(output, folder / "partial") as sink:
                run = Run(jobs, source, journal, selection.hidden)
                if shard:
                    run.schema = run.schema.with_metadata(run.schema.metadata | {JOB_KEY: job})
                summary = _write(run, selection, sink, format, options)
                if shard:
                    publishing.enter_context(shard.publishing(output.parent, job, options.overwrite))
                if format != "parquet":
                    write_beside(output, run.schema)
            deliver()
    return summary


def _write(
    run: Run, selection: Selection, sink: pa.NativeFile, format: Format | None, options: FileOptions
) -> dict[str, Any]:
    with closing(run.batches()) as batches:
        written = WRITERS[format].write(Table(run.schema, batches, selection.spread, options.escape_formulas), sink)
    return run.summary() | written


def _report(summary: dict[str, Any]) -> None:
    first = next(iter(summary.get("tasks", {}).values()), summary)
    counts = first["statuses"] | {"ok": 0, "resumed": summary["rows_resumed"]}
    notes = "".join(f", {count:,} {name}" for name, count in counts.items() if count)
    log.info(f"Wrote {summary['output']}: {summary['rows']:,} rows{notes}, in {summary['seconds']:.1f} s.")
