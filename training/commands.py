"""What this package adds to the `engine` command. Nothing here loads torch until it runs."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import training
from engine.flags import CORPUS, FOLDER, LABELLED, with_flags
from engine.settings import Settings, TaskOptions
from training.settings import DistillOptions, StudyOptions, TrainOptions

if TYPE_CHECKING:
    from engine.runner import Runner
    from export.folder import ModelFolder


@with_flags
def train(
    labelled: Annotated[str, LABELLED],
    output: Annotated[Path, FOLDER],
    task_options: TaskOptions,
    options: TrainOptions,
) -> None:
    """Fine-tune a model on known labels."""
    training.train(labelled, output, task_options, **asdict(options))


@with_flags
def distill(
    corpus: Annotated[str, CORPUS], output: Annotated[Path, FOLDER], task_options: TaskOptions, options: DistillOptions
) -> None:
    """Train a small, fast model on an NLI model's own scores."""
    training.distill(corpus, output, task_options, **asdict(options))


@with_flags
def study(
    labelled: Annotated[str, LABELLED],
    output: Annotated[Path, FOLDER],
    task_options: TaskOptions,
    options: StudyOptions,
) -> None:
    """Compare methods over numbers of labelled rows."""
    from engine.tables import show

    runs = training.study(labelled, output, task_options, **asdict(options))
    from training.studies.report import summary

    show(summary(runs))


def torch_runtime(settings: Settings) -> tuple["ModelFolder", Callable[[], "Runner"]]:
    training.require_torch("--runtime torch")
    from training.runtime import torch_runtime

    return torch_runtime(settings)
