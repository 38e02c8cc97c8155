"""Classifies an input into an output file, saving progress on the way."""

import logging
import sys
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import pyarrow as pa

from engine.io import (
    COMPRESSIONS,
    STANDARD_STREAM,
    WRITERS,
    Journal,
    SavedJournal,
    Source,
    Table,
    check_target,
    check_targets,
    claim,
    is_uri,
    open_input,
    split_name,
    write_beside,
    write_json,
    writing,
)
from engine.predict import Job
from engine.run.run import Run, corpora
from engine.run.shards import JOB_KEY, Shard, job_identity
from engine.settings import FileOptions, Format
from engine.text import Corpus, expected_column
from export.errors import UsageError

log = logging.getLogger(__name__)


def classify_file(
    jobs: list[Job], input: str | Path, output: str | Path | None, options: FileOptions
) -> dict[str, Any]:
    """Returns the run's summary."""
    started, target = time.monotonic(), _target(input, output, options)
    shard = Shard.parse(options.shard) if options.shard else None
    expected = expected_column(jobs[0].task.premise, jobs[0].settings.text_column)
    with open_input(input, options.reading, expected, target) as source:
        check_targets([options.summary], source.paths)
        for corpus in corpora(jobs, source):
            _require_text(corpus)
        if target and options.ray:
            from engine.run.cluster import classify_on_ray

            summary = classify_on_ray(jobs, source, target, options)
        elif target:
            target = shard.part(target) if shard else target
            summary = _write_file(jobs, source, target, options, shard)
        else:
            summary = _write(Run(jobs, source, Journal()), pa.PythonFile(sys.stdout.buffer, "w"), "jsonl", options)
            sys.stdout.flush()
    summary |= {"seconds": round(time.monotonic() - started, 3), "output": str(target or STANDARD_STREAM)}
    if options.summary:
        write_json(options.summary, summary)
    _report(summary)
    return summary


def _write_file(
    jobs: list[Job], source: Source, output: Path, options: FileOptions, shard: Shard | None
) -> dict[str, Any]:
    check_target(output, source.paths)
    with claim(output) as folder, ExitStack() as publishing:
        if output.exists() and not options.overwrite:
            raise UsageError(f"{output} exists. Add --overwrite to replace it, or name another output with -o.")
        if shard:
            job, source = job_identity(jobs, source, options.reading), shard.share(source)
            shard.other_jobs(output.parent, job, options.overwrite)  # refuses before the work
        with SavedJournal(folder) as journal, writing(output, folder / "partial") as sink:
            run, format = Run(jobs, source, journal), split_name(output.name)[1]
            if shard:
                run.schema = run.schema.with_metadata(run.schema.metadata | {JOB_KEY: job})
            summary = _write(run, sink, format, options)
            if shard:
                publishing.enter_context(shard.publishing(output.parent, job, options.overwrite))
            if format != "parquet":
                write_beside(output, run.schema)
    return summary


def _write(run: Run, sink: pa.NativeFile, format: Format | None, options: FileOptions) -> dict[str, Any]:
    with closing(run.batches()) as batches:
        scores = [f"{part.job.settings.prefix}scores" for part in run.parts]
        table = Table(run.schema, batches, scores, options.escape_formulas)
        written = WRITERS[format](table, sink)
    return run.summary() | written


def _target(input: str | Path, output: str | Path | None, options: FileOptions) -> Path | None:
    """The output file or folder; None for standard output."""
    in_parts = options.shard or options.ray
    if options.shard and options.ray:
        raise UsageError("--shard and --ray both split the input. Give one of them.")
    if output is None:
        path = Path(input).expanduser()
        if (
            str(input) == STANDARD_STREAM
            or is_uri(input)
            or path.is_dir()
            or (not path.exists() and set("*?[") & set(str(input)))
        ):
            raise UsageError("Only a single local file has a default output. Name the output with -o.")
        if not path.exists():
            raise UsageError(f"{input} does not exist.")
        output = path.with_name(f"{split_name(path.name)[0]}.classified.parquet")
    if is_uri(output) or (in_parts and str(output) == STANDARD_STREAM):
        raise UsageError(f"The output must be a local {'folder' if in_parts else 'file'}. Write it here, then copy it.")
    if str(output) == STANDARD_STREAM:
        return None
    target = Path(output).expanduser()
    format = split_name(target.name)[1]
    if in_parts and format not in (None, "parquet"):
        raise UsageError(f"--shard and --ray write a folder of Parquet parts, and {target} names a {format} file.")
    if not in_parts and (format not in WRITERS or (format == "parquet" and target.suffix in COMPRESSIONS)):
        raise UsageError(f"The output {target} must end in .parquet, .csv or .jsonl.")
    if options.summary and options.summary.resolve() == target.resolve():
        raise UsageError(f"--summary and the output are both {target}. Give the summary a path of its own.")
    return target


def _require_text(corpus: Corpus) -> None:
    if corpus.source.rows and all(isinstance(row, str) for row in corpus.rendered(step=64)):
        columns = ", ".join(map(repr, corpus.renderer.text_columns))
        raise UsageError(
            f"There is no text to score: in all {corpus.source.rows:,} rows, {columns} "
            "is blank or too long. Is it the right column? Name another with --text-column."
        )


def _report(summary: dict[str, Any]) -> None:
    first = next(iter(summary.get("tasks", {}).values()), summary)
    counts = first["statuses"] | {"ok": 0, "resumed": summary["rows_resumed"]}
    notes = "".join(f", {count:,} {name}" for name, count in counts.items() if count)
    log.info(f"Wrote {summary['output']}: {summary['rows']:,} rows{notes}, in {summary['seconds']:.1f} s.")
