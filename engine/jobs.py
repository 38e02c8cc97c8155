"""Classifies an input into an output file, saving progress on the way."""

import json
import logging
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import astuple
from pathlib import Path
from typing import Any

import pyarrow as pa

from engine.chunks import Chunk, Pace, cut
from engine.journal import Journal, Remember, digest, forget
from engine.labeller import Labeller
from engine.outputs import check_target, claim, replacing
from engine.premises import Renderer
from engine.progress import showing
from engine.reading.inputs import STANDARD_STREAM, Input, open_input
from engine.reading.locate import COMPRESSIONS, is_uri, split_name
from engine.runner import Meter
from engine.settings import FileOptions, Format
from engine.shards import Shard
from engine.streaming import label
from engine.tally import Tally
from engine.writing import WRITERS, Table
from export.errors import UsageError

log = logging.getLogger(__name__)


def classify_file(
    labeller: Labeller, input: str | Path, output: str | Path | None, options: FileOptions
) -> dict[str, Any]:
    """Returns the run's summary."""
    started, target = time.monotonic(), _target(input, output, options)
    shard = Shard.parse(options.shard) if options.shard else None
    with open_input(input, options, labeller.expected_column, target) as source:
        renderer = labeller.renderer(source.schema)
        if options.summary:
            check_target(options.summary, source.paths)
        _require_text(source, renderer)
        if target and options.ray:
            from engine.cluster import classify_on_ray

            summary = classify_on_ray(labeller, source, target, options)
        elif target:
            target, source = (shard.part(target), shard.share(source)) if shard else (target, source)
            summary = write_file(labeller, source, target, options)
        else:
            summary = _write(labeller, source, pa.PythonFile(sys.stdout.buffer, "w"), "jsonl", options, forget)
            sys.stdout.flush()
    summary |= {
        "seconds": round(time.monotonic() - started, 3),
        "output": str(target or STANDARD_STREAM),
        **labeller.record,
    }
    if options.summary:
        with replacing(options.summary) as sink:
            sink.write(json.dumps(summary, indent=2).encode() + b"\n")
    _report(summary)
    return summary


def write_file(labeller: Labeller, source: Input, output: Path, options: FileOptions) -> dict[str, Any]:
    check_target(output, source.paths)
    with claim(output) as folder:
        if output.exists() and not options.overwrite:
            raise UsageError(f"{output} exists. Add --overwrite to replace it, or name another output with -o.")
        with _journal(folder) as journal, replacing(output, folder / "partial") as sink:
            return _write(labeller, source, sink, split_name(output.name)[1], options, journal.remember)


@contextmanager
def _journal(folder: Path) -> Iterator[Journal]:
    journal, finished = Journal(folder), False
    try:
        yield journal
        finished = True
    finally:
        journal.close(finished=finished)


def _write(
    labeller: Labeller,
    source: Input,
    sink: pa.NativeFile,
    format: Format | None,
    options: FileOptions,
    remember: Remember,
) -> dict[str, Any]:
    identity, tally = digest(labeller.record), Tally(labeller.task)
    # Chunks must be cut where the first attempt cut them, even on a machine with other cores.
    pace = Pace(*json.loads(remember(identity, lambda: json.dumps(astuple(labeller.pace())).encode())))

    def results(chunk: Chunk, meter: Meter) -> pa.RecordBatch:
        def compute() -> bytes:
            meter.resumed = False
            return labeller.results(chunk, meter).serialize().to_pybytes()

        meter.resumed = True
        return pa.ipc.read_record_batch(
            pa.py_buffer(remember(identity + chunk.digest(), compute)), labeller.result_schema
        )

    schema = labeller.output_schema(source.schema)
    chunks = cut(source.batches(), labeller.renderer(source.schema), pace)
    with showing(tally, source.rows), closing(label(chunks, results, schema, tally)) as batches:
        written = WRITERS[format](
            Table(schema, batches, f"{labeller.settings.prefix}scores", options.escape_formulas), sink
        )
    return tally.summary() | written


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


def _require_text(source: Input, renderer: Renderer) -> None:
    rows = (
        row
        for batch in source.batches()
        for start in range(0, len(batch), 64)
        for row in renderer.render(batch.slice(start, 64))
    )
    if source.rows and all(isinstance(row, str) for row in rows):
        raise UsageError(
            f"There is no text to score: in all {source.rows:,} rows, {', '.join(map(repr, renderer.text_columns))} is blank "
            "or too long. Is it the right column? Name another with --text-column."
        )


def _report(summary: dict[str, Any]) -> None:
    counts = {name: count for name, count in summary["statuses"].items() if name != "ok"} | {
        "resumed": summary["rows_resumed"]
    }
    notes = "".join(f", {count:,} {name}" for name, count in counts.items() if count)
    log.info(f"Wrote {summary['output']}: {summary['rows']:,} rows{notes}, in {summary['seconds']:.1f} s.")
