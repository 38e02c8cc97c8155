"""The subcommands. Each imports what it needs when it runs, so that help is quick."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from engine.cli.flags import CLASSIFIED, CORPUS, FOLDER, LABELLED, with_flags
from engine.cli.help import Command, Commands
from engine.cli.tables import show, show_bench, show_changes, show_comparison, show_gain, show_metrics, show_shares
from engine.settings import (
    BenchOptions,
    ClassifyOptions,
    EstimateOptions,
    EvaluateOptions,
    ExportOptions,
    SampleOptions,
    TaskOptions,
    TuneOptions,
)
from export.errors import UsageError

app = typer.Typer(cls=Commands, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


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


@app.command(cls=Command)
@with_flags
def classify(
    input: Annotated[str, CORPUS],
    options: ClassifyOptions,
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            help="A path or URI ending in .parquet, .csv, .jsonl, .xlsx or .dta; - for standard output. "
            "Default: <stem>.classified.parquet",
        ),
    ] = None,
    task: Annotated[
        list[Path] | None,
        typer.Option(help="A task file: YAML, or a codebook. Give several to do them in one pass.", metavar="FILE"),
    ] = None,
) -> None:
    """Label a corpus.

    \b
    Examples:
      engine classify corpus.csv --labels health,defense --limit 20
      engine classify corpus.csv --task task.yaml -o labelled.csv
    """
    from engine.io import check_targets
    from engine.predict import Job, jobs_for
    from engine.run import classify_file, preview
    from engine.task import required_task, task_names, task_path

    settings, given = (
        options.settings,
        [replace(options.wording, task=path) for path in task or ()] or [options.wording],
    )
    tasks = [required_task(flags, settings.model, input) for flags in given]
    check_targets([options.files.summary], [task_path(flags, settings.model, input) for flags in given])
    if task and len(task) > 1:
        jobs = jobs_for(dict(zip(task_names(task), tasks, strict=True)), settings)
    else:
        jobs = [Job(tasks[0], settings)]
    if options.files.limit and output is None:
        rows, estimate = preview(jobs, input, options.files)
        show(rows)
        print(estimate)
    else:
        classify_file(jobs, input, output, options.files)


@app.command(cls=Command)
@with_flags
def export(
    model: Annotated[str, typer.Argument(help="A Hugging Face id, or a checkpoint's folder.")],
    output: Annotated[Path, FOLDER],
    task_options: TaskOptions,
    options: ExportOptions,
) -> None:
    """Convert a checkpoint to a model folder that runs offline.

    \b
    Example:
      engine export MoritzLaurer/deberta-v3-base-zeroshot-v2.0 -o model
    """
    from engine.model import export_model

    export_model(output=output, task=task_options, **options.keywords())


@app.command(cls=Command)
@with_flags
def evaluate(labelled: Annotated[str, LABELLED], task_options: TaskOptions, options: EvaluateOptions) -> None:
    """Measure a model and task against known labels.

    \b
    Example:
      engine evaluate coded.csv --task task.yaml --report errors.html
    """
    from engine.analysis import evaluate

    show_metrics(evaluate(labelled, task_options, **options.keywords()))


@app.command(cls=Command)
@with_flags
def tune(
    output: Annotated[Path, typer.Option("--output", "-o", help="The task file to write.", metavar="TASK.yaml")],
    task_options: TaskOptions,
    options: TuneOptions,
    labelled: Annotated[str | None, LABELLED] = None,
    unlabelled: Annotated[str | None, typer.Option(help="The corpus to fit the blend to.", metavar="CORPUS")] = None,
) -> None:
    """Make a task more accurate, with or without known labels.

    \b
    Examples:
      engine tune --unlabelled corpus.csv --task task.yaml -o tuned.yaml
      engine tune coded.csv --unlabelled corpus.csv --task task.yaml -o tuned.yaml
    """
    from engine.analysis import tune

    result = tune(labelled, output, task_options, unlabelled=unlabelled, **options.keywords())
    (show_gain if labelled else show_changes)(result)


@app.command(cls=Command)
@with_flags
def sample(
    classified: Annotated[str, CLASSIFIED],
    output: Annotated[Path, typer.Option("--output", "-o", help="The sheet: .xlsx, .csv or another.", metavar="FILE")],
    task_options: TaskOptions,
    options: SampleOptions,
) -> None:
    """Draw rows for a person to code.

    \b
    Example:
      engine sample corpus.classified.parquet -n 300 --by party -o sheet.xlsx
    """
    from engine.analysis import sample

    sample(classified, output, task_options, **options.keywords())


@app.command(cls=Command)
@with_flags
def estimate(
    classified: Annotated[str, CLASSIFIED],
    task_options: TaskOptions,
    options: EstimateOptions,
    coded: Annotated[str | None, typer.Option(help="The sheet from engine sample, filled in.", metavar="FILE")] = None,
) -> None:
    """Give each label's share, corrected by coded rows.

    \b
    Example:
      engine estimate corpus.classified.parquet --coded sheet.xlsx --by party
    """
    from engine.analysis import estimate

    show_shares(estimate(classified, coded, task_options, **options.keywords()))


@app.command(cls=Command)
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
    """Time each speed setting and device on your own data.

    \b
    Example:
      engine bench corpus.csv --task task.yaml
    """
    from engine import analysis

    if bool(input) == bool(compare) or (report and not compare):
        raise UsageError("Give either an input to time, or --compare A.json B.json, which may take --report.")
    if compare:
        show_comparison(analysis.compare(*compare, report=report))
    else:
        show_bench(analysis.bench(input, task_options, **options.keywords()))
