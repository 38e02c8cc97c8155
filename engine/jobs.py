"""Classifies an input into an output file, saving progress on the way."""

import logging
import sys
import time
from pathlib import Path
from typing import Any

import pyarrow as pa

from engine.journal import Journal, SavedJournal
from engine.labeller import Labeller
from engine.outputs import check_target, claim, replacing, write_json
from engine.premises import Renderer, expected_column
from engine.reading.inputs import STANDARD_STREAM, open_input
from engine.reading.locate import COMPRESSIONS, is_uri, split_name
from engine.reading.source import Source
from engine.runs import Run
from engine.settings import FileOptions, Format
from engine.shards import Shard
from engine.writing import WRITERS, Table
from export.errors import UsageError

log = logging.getLogger(__name__)


def classify_file(
    labeller: Labeller, input: str | Path, output: str | Path | None, options: FileOptions
) -> dict[str, Any]:
    """Returns the run's summary."""
    started, target = time.monotonic(), _target(input, output, options)
    shard = Shard.parse(options.shard) if options.shard else None
    with open_input(
        input, options, expected_column(labeller.task.premise, labeller.settings.text_column), target
    ) as source:
        renderer = labeller.renderer(source.schema)
        if options.summary:
            check_target(options.summary, source.paths)
        _require_text(source, renderer)
        if target and options.ray:
            from engine.cluster import classify_on_ray

            summary = classify_on_ray(labeller, source, target, options)
        elif target:
            target, source = (shard.part(target), shard.share(source)) if shard else (target, source)
            summary = _write_file(labeller, source, target, options)
        else:
            summary = _write(Run(labeller, source, Journal()), pa.PythonFile(sys.stdout.buffer, "w"), "jsonl", options)
            sys.stdout.flush()
    summary |= {"seconds": round(time.monotonic() - started, 3), "output": str(target or STANDARD_STREAM)}
    if options.summary:
        write_json(options.summary, summary)
    _report(summary)
    return summary


def _write_file(labeller: Labeller, source: Source, output: Path, options: FileOptions) -> dict[str, Any]:
    check_target(output, source.paths)
    with claim(output) as folder:
        if output.exists() and not options.overwrite:
            raise UsageError(f"{output} exists. Add --overwrite to replace it, or name another output with -o.")
        with SavedJournal(folder) as journal, replacing(output, folder / "partial") as sink:
            return _write(Run(labeller, source, journal), sink, split_name(output.name)[1], options)


def _write(run: Run, sink: pa.NativeFile, format: Format | None, options: FileOptions) -> dict[str, Any]:
    with run.labelled(run.chunks()) as batches:
        table = Table(run.schema, batches, f"{run.labeller.settings.prefix}scores", options.escape_formulas)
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


def _require_text(source: Source, renderer: Renderer) -> None:
    rows = (
        row
        for batch in source.batches()
        for start in range(0, len(batch), 64)
        for row in renderer.render(batch.slice(start, 64))
    )
    if source.rows and all(isinstance(row, str) for row in rows):
        columns = ", ".join(map(repr, renderer.text_columns))
        raise UsageError(
            f"There is no text to score: in all {source.rows:,} rows, {columns} "
            "is blank or too long. Is it the right column? Name another with --text-column."
        )


def _report(summary: dict[str, Any]) -> None:
    counts = summary["statuses"] | {"ok": 0, "resumed": summary["rows_resumed"]}
    notes = "".join(f", {count:,} {name}" for name, count in counts.items() if count)
    log.info(f"Wrote {summary['output']}: {summary['rows']:,} rows{notes}, in {summary['seconds']:.1f} s.")
