"""Finds, reads and writes task files."""

import io
import logging
from dataclasses import replace
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from engine.reading.inputs import open_input
from engine.reading.locate import split_name
from engine.settings import DEFAULT_TEMPLATE, ReadOptions, TaskOptions
from engine.task import Label, Rule, Task, fill_template
from export.errors import UsageError
from export.folder import TASK

log = logging.getLogger(__name__)

NO_TASK = "There is no task. Give --labels a,b,c or --task FILE, or put a task.yaml beside the input."
SENTENCE_ENDS = (".", "!", "?", "。", "！", "？")

GivenTask = Task | TaskOptions | str | Path | None
"""A task, the flags that name one, a task file, or None to look for one."""

Texts = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


class _Section(BaseModel):
    model_config = ConfigDict(defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            raise ValueError(f"expected keys and values, such as `{next(iter(cls.model_fields))}:`")
        for key in fields:
            if key not in cls.model_fields:
                nearest = get_close_matches(str(key), cls.model_fields, n=1, cutoff=0)[0]
                raise ValueError(f"unknown key {key!r}; did you mean {nearest!r}?")
        return {key: value for key, value in fields.items() if value != ""}


class _RuleSection(_Section):
    name: str | None = None
    matches: str | None = None
    contains: Texts = ()
    entails: Texts = ()
    not_entails: Texts = ()
    then: bool


class _LabelSection(_Section):
    hypothesis: str | None = None
    alternatives: Texts = ()
    threshold: float | None = None
    group: str | None = None
    rules: tuple[_RuleSection, ...] = ()


def _by_name(labels: Any) -> Any:
    if isinstance(labels, list):
        if not all(isinstance(name, str) for name in labels):
            raise ValueError("a list holds names only; write `name: hypothesis` lines without the dash")
        Task.from_labels(labels)  # finds duplicates before the mapping hides them
        return {name: {} for name in labels}
    if not isinstance(labels, dict):
        raise ValueError("expected a list of names, or one `name: hypothesis` a line")
    return {name: {"hypothesis": entry} if isinstance(entry, str) else entry for name, entry in labels.items()}


class _TaskFile(_Section):
    labels: Annotated[dict[str, _LabelSection], BeforeValidator(_by_name)] = {}
    template: Texts = ()
    multi_label: bool = False
    none_label: str | None = None
    premise: str | None = None
    model: str | None = None
    revision: str | None = None
    tuned_on: str | None = None
    format: Literal["1"] = "1"


def find_task(given: GivenTask, model: str | None, input: object) -> Task | None:
    """The task that is given or named, else the one saved with the model, else the one beside the input."""
    if isinstance(given, Task):
        return given
    options = task_flags(given)
    if options.task and options.labels is not None:
        raise UsageError("--task and --labels both name a task. Give one of them.")
    if options.labels is not None:
        template = DEFAULT_TEMPLATE if options.template is None else options.template
        return Task.from_labels(options.labels, template, multi_label=bool(options.multi_label))
    path = task_path(given, model, input)
    if path and not options.task:
        log.info("Using the task in %s", path)
    return read_task(path, options) if path else None


def required_task(given: GivenTask, model: str | None, input: object) -> Task:
    if task := find_task(given, model, input):
        return task
    raise UsageError(NO_TASK)


def task_flags(given: GivenTask) -> TaskOptions:
    if isinstance(given, TaskOptions):
        return given
    return TaskOptions(task=Path(given) if isinstance(given, str | Path) else None)


def task_path(given: GivenTask, model: str | None, input: object) -> Path | None:
    """The file that `find_task` reads."""
    options = task_flags(given)
    if isinstance(given, Task) or options.task or options.labels is not None:
        return options.task
    folders = [*([Path(model)] if model else []), *([Path(input).parent] if isinstance(input, str | Path) else [])]
    return next((folder / TASK for folder in folders if (folder / TASK).is_file()), None)


def is_codebook(path: Path) -> bool:
    return split_name(path.name)[1] not in (None, "jsonl", "txt")


def read_task(path: Path, options: TaskOptions = TaskOptions()) -> Task:
    """`options` win over the file."""
    codebook = _codebook(path) if is_codebook(path) else None
    try:
        # The base loader leaves every value as typed, so `no` and `007` stay names.
        fields = codebook or YAML(typ="base").load(path.read_bytes())
        return _task(_TaskFile.model_validate(fields or {}), options, path.parent)
    except OSError as error:
        raise UsageError(f"Cannot read the task file {path}: {error.strerror}.") from error
    except YAMLError as error:
        raise UsageError(f"{path} is not valid YAML: {_yaml_problem(error)}") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{part}: " for part in first["loc"])
        raise UsageError(f"{path}: {place}{first['msg'].removeprefix('Value error, ')}") from error
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error


def task_from_dict(fields: dict[str, Any]) -> Task:
    return _task(_TaskFile.model_validate(fields), TaskOptions(), Path())


def task_text(task: Task) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 1 << 30
    yaml.dump({"format": 1, **task.to_dict(), **({"tuned_on": task.tuned_on} if task.tuned_on else {})}, text)
    return text.getvalue()


def write_task(task: Task, folder: Path) -> None:
    """Into a model's folder, which is then the task's model."""
    (folder / TASK).write_text(task_text(replace(task, model=None, revision=None)), encoding="utf-8")


def _codebook(path: Path) -> dict[str, Any]:
    """A table with one label a row, as the fields of a task file."""
    try:
        with open_input(path, ReadOptions(), "label") as source:
            rows = [row for batch in source.batches() for row in batch.to_pylist()]
    except UsageError as error:
        if " --" not in str(error):
            raise
        # The options that its advice names belong to the input.
        cause = str(error).rpartition(". ")[0]
        raise UsageError(f"{cause}. Save the codebook as CSV UTF-8, or as a workbook of one sheet.") from error
    columns = {name.strip().casefold(): name for name in source.schema.names}
    if not {"label", "hypothesis"} <= set(columns):
        raise UsageError(f"The codebook {path} needs the columns label and hypothesis; it has {', '.join(columns)}.")
    keys = [key for key in ("label", "hypothesis", "threshold", "group") if key in columns]
    entries = [
        {key: "" if row[columns[key]] is None else str(row[columns[key]]).strip() for key in keys} for row in rows
    ]
    entries = [entry for entry in entries if any(entry.values())]
    Task(tuple(Label(entry["label"], entry["hypothesis"]) for entry in entries))  # finds blanks and duplicates
    return {"labels": {entry.pop("label"): entry for entry in entries}}


def _task(file: _TaskFile, options: TaskOptions, folder: Path) -> Task:
    template, *other_templates = file.template or [DEFAULT_TEMPLATE]
    labels = []
    for name, entry in file.labels.items():
        rules = (
            Rule(rule.name or f"{name} rule {place}", **rule.model_dump(exclude={"name"}))
            for place, rule in enumerate(entry.rules, 1)
        )
        label = Label(
            name,
            entry.hypothesis or fill_template(template, name),
            entry.threshold,
            entry.alternatives,
            entry.group,
            tuple(rules),
        )
        if entry.hypothesis is None:
            label = replace(label, alternatives=_wordings(label, [template, *other_templates]))
        labels.append(
            label if options.template is None else replace(label, hypothesis=fill_template(options.template, name))
        )
    multi_label = file.multi_label if options.multi_label is None else options.multi_label
    model = str(folder / file.model) if file.model and (folder / file.model).is_dir() else file.model
    return Task(tuple(labels), multi_label, file.none_label, file.premise, model, file.revision, file.tuned_on)


def _wordings(label: Label, templates: list[str]) -> tuple[str, ...]:
    """Every template with the name and with each alternative that is a phrase, then those that are sentences."""
    sentences = [wording for wording in label.alternatives if wording.rstrip().endswith(SENTENCE_ENDS)]
    phrases = [label.name, *(wording for wording in label.alternatives if wording not in sentences)]
    return (*[fill_template(template, phrase) for phrase in phrases for template in templates][1:], *sentences)


def _yaml_problem(error: YAMLError) -> str:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return f"{str(error).splitlines()[0]}. Save it as UTF-8."
    advice = "Indent with spaces, and put text that holds any of : # { [ in quotes."
    return f"line {mark.line + 1}: {getattr(error, 'problem', '')}. {advice}"
