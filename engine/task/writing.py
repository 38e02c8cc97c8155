"""Writes a task file. A tuned task is an edit of the user's own file, so that its comments and order stay."""

import io
from dataclasses import replace
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.resolver import VersionedResolver

from engine.io import write_text, writing
from engine.task.blend import blend_path
from engine.task.file import is_codebook
from engine.task.task import DEFAULT_THRESHOLD, Label, Task
from export.atomic import remove
from export.folder import TASK


class _AsTyped(VersionedResolver):
    """Reads every value as text and writes it back the same, so that `no`, `007` and `1.50` keep their spelling."""

    @property
    def versioned_resolver(self) -> dict[Any, Any]:
        return {}


def rewritten(source: Path | None, task: Task, blend: str = "") -> str:
    """`blend` is the name of the blend's file."""
    if source is None or is_codebook(source):
        return _task_text(task, blend)
    yaml, text = YAML(), io.StringIO()
    yaml.Resolver, yaml.preserve_quotes, yaml.width = _AsTyped, True, 1 << 30
    yaml.indent(mapping=2, sequence=4, offset=2)
    file = yaml.load(source.read_bytes())
    entries = file["labels"] = _by_name(file["labels"])
    for name, label in zip(list(entries), task.own_labels, strict=True):
        entries[name] = _entry(entries[name], label)
    if task.multi_label != (len(task.labels) == 1 or file.get("multi_label") == "true"):
        file["multi_label"] = str(task.multi_label).lower()
    for key in ("revision", "model"):
        value = getattr(task, key) or ""
        if key in file:
            file[key] = value
        elif value:
            file.insert(0, key, value)
    fitted = {"blend": task.blend and blend, "temperature": task.temperature, "none_threshold": task.none_threshold}
    for name, setting in (fitted | {"tuned_on": task.tuned_on}).items():
        if setting:
            file[name] = str(setting)
        else:
            file.pop(name, None)
    yaml.dump(file, text)
    return text.getvalue()


def _by_name(labels: Any) -> CommentedMap:
    """A list of names becomes a mapping, with its comments."""
    if isinstance(labels, CommentedSeq):
        names, labels = labels, CommentedMap((name, "") for name in labels)
        labels.ca.comment = names.ca.comment
        for index, (after, before, *_) in names.ca.items.items():
            labels.ca.items[names[index]] = [None, before, after, None]
    labels.fa.set_block_style()
    return labels


def _entry(entry: Any, label: Label) -> Any:
    has_threshold = label.threshold not in (None, DEFAULT_THRESHOLD)
    if not isinstance(entry, CommentedMap):
        if not (label.alternatives or has_threshold):
            return entry if entry == label.hypothesis else label.hypothesis
        entry = CommentedMap()
    if entry.get("hypothesis") != label.hypothesis:
        entry["hypothesis"] = label.hypothesis
    if label.alternatives:
        alternatives = entry.get("alternatives")
        if not isinstance(alternatives, CommentedSeq):
            alternatives = entry["alternatives"] = CommentedSeq()
        # In place, because comments belong to a list's positions.
        new = [wording for wording in label.alternatives if wording not in alternatives]
        for index, wording in enumerate(alternatives):
            if wording not in label.alternatives and new:
                alternatives[index] = new.pop(0)
        alternatives.extend(new)
    if has_threshold or (entry.get("threshold") and label.threshold is not None):
        entry["threshold"] = f"{label.threshold:g}"
    return entry


def _task_text(task: Task, blend: str) -> str:
    yaml, text = YAML(), io.StringIO()
    yaml.width = 1 << 30
    extra = {"blend": task.blend and blend, "tuned_on": task.tuned_on}
    yaml.dump({"format": 1, **task.to_dict(), **{key: value for key, value in extra.items() if value}}, text)
    return text.getvalue()


def write_task(task: Task, folder: Path) -> None:
    """Into a model's folder, which is then the task's model."""
    save_task(replace(task, model=None, revision=None), folder / TASK)


def save_task(task: Task, path: Path, source: Path | None = None) -> None:
    """With its blend beside it. `source` is the task file that it was tuned from."""
    text, blend = rewritten(source, task, blend_path(path).name), blend_path(path)
    if task.blend:
        with writing(blend) as sink:
            sink.write(task.blend.to_bytes())
    write_text(path, text)
    if not task.blend:
        remove(blend)
