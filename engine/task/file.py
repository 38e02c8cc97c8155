"""The keys of a task file, read from YAML or from a codebook and checked."""

import re
from collections import Counter
from collections.abc import Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.constructor import BaseConstructor
from ruamel.yaml.error import YAMLError

from engine.io import open_input, split_name
from engine.settings import ReadOptions
from export.errors import UsageError

ALTERNATIVES = re.compile(r"[\n|]|(?<=[.!?])\s*;")  # between wordings in one cell of a codebook

_Strings = Annotated[tuple[str, ...], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)]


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
    contains: _Strings = ()
    entails: _Strings = ()
    not_entails: _Strings = ()
    then: bool


class _LabelSection(_Section):
    hypothesis: str | None = None
    alternatives: _Strings = ()
    threshold: float | None = None
    group: str | None = None
    rules: tuple[_RuleSection, ...] = ()


def _by_name(labels: Any) -> Any:
    if isinstance(labels, list):
        if not all(isinstance(name, str) for name in labels):
            raise ValueError("a list holds names only; write `name: hypothesis` lines without the dash")
        refuse_repeats(labels)  # before the mapping hides them
        return {name: {} for name in labels}
    if not isinstance(labels, dict):
        raise ValueError("expected a list of names, or one `name: hypothesis` a line")
    return {name: {"hypothesis": entry} if isinstance(entry, str) else entry for name, entry in labels.items()}


class TaskFile(_Section):
    labels: Annotated[dict[str, _LabelSection], BeforeValidator(_by_name)] = {}
    template: _Strings = ()
    multi_label: bool = False
    none_label: str | None = None
    premise: str | None = None
    model: str | None = None
    revision: str | None = None
    tuned_on: str | None = None
    none_threshold: float | None = None
    blend: str | None = None
    temperature: float | None = None
    format: Literal["1"] = "1"


def is_codebook(path: Path) -> bool:
    return split_name(path.name)[1] not in (None, "jsonl", "txt")


def read_file(path: Path) -> TaskFile:
    codebook = _codebook(path) if is_codebook(path) else None
    try:
        return TaskFile.model_validate(codebook or _yaml(path) or {})
    except OSError as error:
        raise UsageError(f"Cannot read the task file {path}: {error.strerror}.") from error
    except YAMLError as error:
        raise UsageError(f"{path} is not valid YAML: {_yaml_problem(error)}") from error
    except ValidationError as error:
        first = error.errors()[0]
        place = "".join(f"{part}: " for part in first["loc"])
        raise UsageError(f"{path}: {place}{first['msg'].removeprefix('Value error, ')}") from error


def _yaml(path: Path) -> Any:
    """Every value stays as typed, so `no` and `007` are names. Only a key's null value is an absent one."""
    yaml = YAML(typ="base")
    yaml.Constructor = _NullIsAbsent
    return yaml.load(path.read_bytes())


class _NullIsAbsent(BaseConstructor):
    def construct_mapping(self, node: Any, deep: bool = False) -> Any:
        for _, value in node.value:
            if value.id == "scalar" and not value.style and value.value in ("null", "Null", "NULL", "~"):
                value.value = ""
        return super().construct_mapping(node, deep)


def refuse_repeats(names: Iterable[str | None]) -> None:
    for name, count in Counter(names).most_common(1):
        if count > 1:
            raise UsageError(f"The label {name!r} appears twice (a none_label counts). Remove the duplicate.")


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
    keys = [key for key in ("label", "hypothesis", "alternatives", "threshold", "group") if key in columns]
    entries: list[dict[str, Any]] = [
        {key: "" if row[columns[key]] is None else str(row[columns[key]]).strip() for key in keys} for row in rows
    ]
    entries = [entry for entry in entries if any(entry.values())]
    refuse_repeats(entry["label"] for entry in entries)
    if blank := [entry["label"] for entry in entries if not entry["hypothesis"]]:
        raise UsageError(f"{path}: the label {blank[0]!r} has a blank hypothesis.")
    for entry in entries:
        entry["threshold"] = entry.get("threshold", "").replace(",", ".")
        entry["alternatives"] = list(filter(None, map(str.strip, ALTERNATIVES.split(entry.get("alternatives", "")))))
    return {"labels": {entry.pop("label"): entry for entry in entries}}


def _yaml_problem(error: YAMLError) -> str:
    mark = getattr(error, "problem_mark", None)
    if mark is None:
        return f"{str(error).splitlines()[0]}. Save it as UTF-8."
    advice = "Indent with spaces, and put text that holds any of : # { [ in quotes."
    return f"line {mark.line + 1}: {getattr(error, 'problem', '')}. {advice}"
