"""What this package adds to the `engine` command. Nothing here loads torch until it runs."""

from pathlib import Path
from typing import Annotated

import training
from engine.cli import CORPUS, FOLDER, LABELLED, show, with_flags
from engine.settings import TaskOptions
from training.settings import DistillOptions, StudyOptions, TrainOptions


@with_flags
def train(
    labelled: Annotated[str, LABELLED],
    output: Annotated[Path, FOLDER],
    task_options: TaskOptions,
    options: TrainOptions,
) -> None:
    """Fine-tune a model on known labels.

    \b
    Example:
      engine train coded.csv --task task.yaml -o my-model
    """
    training.train(labelled, output, task_options, **options.keywords())


@with_flags
def distill(
    corpus: Annotated[str, CORPUS], output: Annotated[Path, FOLDER], task_options: TaskOptions, options: DistillOptions
) -> None:
    """Train a small, fast model on an NLI model's own scores.

    \b
    Example:
      engine distill corpus.csv --task task.yaml -o small-model
    """
    training.distill(corpus, output, task_options, **options.keywords())


@with_flags
def study(
    labelled: Annotated[str, LABELLED],
    output: Annotated[Path, FOLDER],
    task_options: TaskOptions,
    options: StudyOptions,
) -> None:
    """Compare methods over numbers of labelled rows.

    \b
    Example:
      engine study coded.csv --task task.yaml -o study
    """
    runs = training.study(labelled, output, task_options, **options.keywords())
    from training.studies.report import summary

    show(summary(runs))
