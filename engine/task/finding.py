"""Finds the task that a call means."""

import logging
from collections import Counter
from collections.abc import Iterable, Sequence
from pathlib import Path

from engine.io import split_name
from engine.settings import DEFAULT_TEMPLATE, TaskOptions
from engine.task.task import Task
from export.errors import UsageError
from export.folder import TASK

log = logging.getLogger(__name__)

GivenTask = Task | TaskOptions | str | Path | Iterable[str] | None
"""A task, the flags that name one, a task file, labels as `Task.from_labels` takes them, or None to look for one."""


def find_task(given: GivenTask, model: str | None, input: object) -> Task | None:
    """The task that is given or named, else the one saved with the model, else the one beside the input."""
    if isinstance(given, Task):
        return given
    if not isinstance(given, TaskOptions | str | Path | None):
        return Task.from_labels(given)
    options = task_flags(given)
    if options.task and options.labels is not None:
        raise UsageError("--task and --labels both name a task. Give one of them.")
    if options.labels is not None:
        template = DEFAULT_TEMPLATE if options.template is None else options.template
        return Task.from_labels(options.labels, template, multi_label=bool(options.multi_label))
    path = task_path(given, model, input)
    if path and not options.task:
        log.info("Using the task in %s", path)
    return Task.load(path, options) if path else None


def required_task(given: GivenTask, model: str | None, input: object) -> Task:
    if task := find_task(given, model, input):
        return task
    raise no_task(model, "Give --labels a,b,c or --task FILE, or put a task.yaml beside the input.")


def no_task(model: str | None, advice: str) -> UsageError:
    """A mistyped model folder may be the cause, because a task is looked for in it."""
    cause = f", and no folder {model} to take one from" if model and not Path(model).is_dir() else ""
    return UsageError(f"There is no task{cause}. {advice}")


def task_flags(given: GivenTask) -> TaskOptions:
    if isinstance(given, TaskOptions):
        return given
    return TaskOptions(task=Path(given) if isinstance(given, str | Path) else None)


def task_path(given: GivenTask, model: str | None, input: object) -> Path | None:
    """The file that `find_task` reads."""
    options = task_flags(given)
    if not isinstance(given, TaskOptions | None) or options.task or options.labels is not None:
        return options.task
    folders = [*([Path(model)] if model else []), *([Path(input).parent] if isinstance(input, str | Path) else [])]
    return next((folder / TASK for folder in folders if (folder / TASK).is_file()), None)


def task_names(paths: Sequence[Path]) -> list[str]:
    """The files' stems, with which the columns of several tasks start."""
    names = [split_name(path.name)[0] for path in paths]
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise UsageError(f"Two task files are called {repeated[0]!r}, and their columns would be too. Rename one.")
    return names
