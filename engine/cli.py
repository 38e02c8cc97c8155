"""The `engine` command. Each subcommand imports what it needs when it runs, so that help is quick."""

import gc
import logging
import os
import sqlite3
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from engine.flags import CORPUS, FOLDER, LABELLED, with_flags
from engine.plugins import COMMANDS, load_plugins
from engine.settings import (
    BenchOptions,
    EvaluateOptions,
    ExportOptions,
    FileOptions,
    Settings,
    TaskOptions,
    TuneOptions,
)
from export.errors import UsageError

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(version("nli-engine"))
        raise typer.Exit


@app.callback()
def _engine(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Classify large corpora with an NLI model."""


@app.command()
@with_flags
def classify(
    input: Annotated[str, CORPUS],
    task_options: TaskOptions,
    settings: Settings,
    files: FileOptions,
    output: Annotated[
        str | None,
        typer.Option(
            "--output", "-o", help=".parquet, .csv or .jsonl; - for standard output. Default: <stem>.classified.parquet"
        ),
    ] = None,
) -> None:
    """Label a corpus."""
    from engine.jobs import classify_file
    from engine.labeller import Labeller
    from engine.task_file import required_task, task_path

    task, source = required_task(task_options, settings.model, input), task_path(task_options, settings.model, input)
    if files.summary and source and files.summary.resolve() == source.resolve():
        raise UsageError(f"--summary would replace the task file {files.summary}. Give it a path of its own.")
    classify_file(Labeller(task, settings), input, output, files)


@app.command()
@with_flags
def export(
    model: Annotated[str, typer.Argument(help="A Hugging Face id, or a checkpoint's folder.")],
    output: Annotated[Path, FOLDER],
    task_options: TaskOptions,
    options: ExportOptions,
) -> None:
    """Convert a checkpoint to a model folder that runs offline."""
    from engine.exporting import export_model

    export_model(output=output, task=task_options, **asdict(options))


@app.command()
@with_flags
def evaluate(labelled: Annotated[str, LABELLED], task_options: TaskOptions, options: EvaluateOptions) -> None:
    """Measure a model and task against known labels."""
    from engine.evaluation.evaluate import evaluate
    from engine.tables import show_metrics

    show_metrics(evaluate(labelled, task_options, **asdict(options)))


@app.command()
@with_flags
def tune(
    labelled: Annotated[str, LABELLED],
    output: Annotated[Path, typer.Option("--output", "-o", help="The task file to write.", metavar="TASK.yaml")],
    task_options: TaskOptions,
    options: TuneOptions,
) -> None:
    """Pick wordings and thresholds from a few known labels."""
    from engine.evaluation.tune import tune
    from engine.tables import show_gain

    show_gain(tune(labelled, output, task_options, **asdict(options)))


@app.command()
@with_flags
def bench(
    task_options: TaskOptions,
    options: BenchOptions,
    input: Annotated[str | None, typer.Argument(help="The corpus to time.")] = None,
    compare: Annotated[
        tuple[Path, Path] | None, typer.Option(help="Set two saved measurements side by side.", metavar="A.json B.json")
    ] = None,
    report: Annotated[
        Path | None, typer.Option(help="With --compare: also write an HTML page.", metavar="FILE")
    ] = None,
) -> None:
    """Time each speed setting on your own data."""
    from engine import benching, tables

    if bool(input) == bool(compare) or (report and not compare):
        raise UsageError("Give either an input to time, or --compare A.json B.json, which may take --report.")
    if compare:
        tables.show_comparison(benching.compare(*compare, report=report))
    else:
        tables.show_bench(benching.bench(input, task_options, **asdict(options)))


for _name, _command in load_plugins(COMMANDS).items():
    app.command(_name)(_command)


class _Messages(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        print(record.getMessage(), file=sys.stderr)  # looked up each time: a progress bar swaps the stream


def main() -> None:
    for name in ("training", "engine"):
        log = logging.getLogger(name)
        log.handlers = [_Messages()]
        log.setLevel(logging.INFO)
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    try:
        app(prog_name="engine")
    except (UsageError, OSError, sqlite3.Error, FloatingPointError, MemoryError) as error:
        log.error("Error: %s", str(error) or "out of memory. Try fewer --threads.")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        gc.freeze()  # the last collection at exit would take a tenth of a second
