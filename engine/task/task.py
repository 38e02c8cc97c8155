"""A task: the labels, their hypotheses, and how scores become predictions."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import asdict, astuple, dataclass, replace
from pathlib import Path
from string import Formatter
from typing import Any

from engine.settings import DEFAULT_TEMPLATE, TaskOptions
from engine.task.blend import Blend
from engine.task.file import TaskFile, read_file, refuse_repeats
from engine.task.rule import Rule
from export.errors import UsageError
from export.identity import digest

MAX_LABELS = 10_000
SENTENCE_ENDS = (".", "!", "?", "。", "！", "？")
DEFAULT_THRESHOLD = 0.5
DEFAULT_NONE_THRESHOLD = 0.25


@dataclass(frozen=True)
class Label:
    name: str
    hypothesis: str
    threshold: float | None = None
    alternatives: tuple[str, ...] = ()
    group: str | None = None
    rules: tuple[Rule, ...] = ()

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise UsageError("A label has no name. Name it or remove it.")
        if not self.hypothesis.strip():
            raise UsageError(f"The label {self.name!r} has a blank hypothesis.")
        if self.threshold is not None and not 0 <= self.threshold <= 1:
            raise UsageError(f"The threshold of {self.name!r} is {self.threshold}; it must lie between 0 and 1.")


@dataclass(frozen=True)
class NoneLabel(Label):
    """The last label of a single-label task that has a `none_label`. It has no hypothesis, and a fixed logit."""

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise UsageError("The none_label is blank. Name it or remove it.")


@dataclass(frozen=True)
class Task:
    labels: tuple[Label, ...]
    multi_label: bool = False
    none_label: str | None = None
    premise: str | None = None
    model: str | None = None
    revision: str | None = None
    tuned_on: str | None = None  # hashes of the labelled texts that chose wordings and thresholds
    none_threshold: float | None = None  # single-label: the score that some label must reach on its own
    blend: Blend | None = None
    temperature: float | None = None  # logits are divided by it

    def __post_init__(self) -> None:
        object.__setattr__(self, "labels", tuple(self.own_labels))
        object.__setattr__(self, "multi_label", self.multi_label or len(self.labels) == 1)
        if not self.labels:
            raise UsageError("The task has no labels. Give at least one.")
        if len(self.labels) > MAX_LABELS:
            raise UsageError(f"The task has {len(self.labels):,} labels, and the limit is {MAX_LABELS:,}. Split it.")
        refuse_repeats([*self.names, self.none_label])
        _refuse_twins(self.labels)
        if not self.multi_label and any(label.threshold is not None for label in self.labels):
            raise UsageError("threshold belongs to multi-label tasks. Remove it, or set multi_label: true.")
        if self.none_threshold is not None and not (self.competes_with_none and 0 < self.none_threshold < 1):
            raise UsageError(
                "none_threshold lies between 0 and 1, and belongs to a single-label task with a none_label."
            )
        if self.temperature is not None and not 0 < self.temperature < math.inf:
            raise UsageError(f"The temperature is {self.temperature}; it must be above 0.")
        if self.none_label is not None and self.competes_with_none:
            object.__setattr__(self, "labels", (*self.labels, NoneLabel(self.none_label, "")))

    @classmethod
    def from_labels(
        cls, labels: Iterable[str] | Mapping[str, str], template: str = DEFAULT_TEMPLATE, **fields: Any
    ) -> "Task":
        """`labels` are names (one string: separated by commas), or a mapping from name to hypothesis or None."""
        if isinstance(labels, Mapping):
            given = {
                str(name): text if isinstance(text, str) else fill_template(template, str(name))
                for name, text in labels.items()
            }
            return cls(tuple(Label(*item) for item in given.items()), **fields)
        if isinstance(labels, str):
            labels = [name.strip() for name in labels.split(",") if name.strip()]
        return cls(tuple(Label(name, fill_template(template, name)) for name in map(str, labels)), **fields)

    @classmethod
    def load(cls, path: str | Path, flags: TaskOptions = TaskOptions()) -> "Task":
        """`flags` win over the file."""
        file = read_file(Path(path))
        try:
            return _task(file, flags, Path(path))
        except UsageError as error:
            raise UsageError(f"{path}: {error}") from error

    @classmethod
    def from_dict(cls, fields: dict[str, Any]) -> "Task":
        """From a run's record, which has only the checksum of a blend."""
        return _task(TaskFile.model_validate(fields | {"blend": None}), TaskOptions(), Path())

    @property
    def own_labels(self) -> list[Label]:
        """Those that have a hypothesis."""
        return [label for label in self.labels if not isinstance(label, NoneLabel)]

    @property
    def competes_with_none(self) -> bool:
        return self.none_label is not None and not self.multi_label

    @property
    def none_logit(self) -> float:
        threshold = self.none_threshold or DEFAULT_NONE_THRESHOLD
        return math.log(threshold / (1 - threshold))

    @property
    def judges_alone(self) -> bool:
        """Whether a label's score rests on entailment against contradiction, and not on the other labels' alone."""
        return self.multi_label or self.competes_with_none

    @property
    def names(self) -> list[str]:
        return [label.name for label in self.labels]

    @property
    def hypotheses(self) -> tuple[str, ...]:
        return tuple(label.hypothesis for label in self.labels)

    @property
    def rule_hypotheses(self) -> tuple[str, ...]:
        """Those that only rules use."""
        own = set(self.hypotheses)
        return tuple(dict.fromkeys(hypothesis for hypothesis in self._claims() if hypothesis not in own))

    @property
    def has_rules(self) -> bool:
        return any(label.rules for label in self.labels)

    @property
    def needs_contradiction(self) -> bool:
        """Whether any hypothesis is judged alone, rather than against the other labels'."""
        return self.judges_alone or bool(self._claims())

    def _claims(self) -> list[str]:
        return [claim for label in self.labels for rule in label.rules for claim in (*rule.entails, *rule.not_entails)]

    @property
    def thresholds(self) -> list[float]:
        return [DEFAULT_THRESHOLD if label.threshold is None else label.threshold for label in self.labels]

    def to_dict(self) -> dict[str, Any]:
        """The task as a task file spells it, less `tuned_on`, which changes no result. A blend is its checksum."""
        fields = asdict(
            replace(self, tuned_on=None, blend=None),
            dict_factory=lambda items: {key: value for key, value in items if value not in (None, ())},
        )
        labels = {label.pop("name"): label for label in fields["labels"] if label["hypothesis"]}
        return fields | {"labels": labels} | ({"blend": self.blend.checksum} if self.blend else {})

    def unblended(self) -> "Task":
        """Without what `tune` fitted to one model's scores. A blend from known labels set the thresholds too."""
        labels = self.labels
        if self.blend and self.blend.fit["labelled_rows"] and self.multi_label:
            labels = tuple(replace(label, threshold=DEFAULT_THRESHOLD) for label in labels)
        return replace(self, labels=labels, blend=None, temperature=None)

    def label_hashes(self) -> list[str]:
        """Of all that a blend's column depends on, besides the models."""
        return [
            digest(label.name, label.hypothesis, self.premise, self.multi_label).hex()[:16] for label in self.labels
        ]

    def blend_columns(self, model: str, embedder: str) -> list[int]:
        """Each label's column in the blend. Refuses a blend for other labels, or for models of another origin."""
        assert self.blend
        fit, hashes = self.blend.fit, self.label_hashes()
        if sorted(hashes) != sorted(fit["labels"]):
            raise self.blend.refusal("to other labels or hypotheses, or to another premise")
        if (model, embedder) != (fit["model_origin"], fit["embedder_origin"]):
            raise self.blend.refusal(f"with another model ({fit['model']}, and the embedding model {fit['embedder']})")
        place = {key: column for column, key in enumerate(fit["labels"])}
        return [place[key] for key in hashes]


def _refuse_twins(labels: Iterable[Label]) -> None:
    """Labels that share a hypothesis and differ in nothing else would get the same score on every text."""
    names: dict[object, str] = {}
    for label in labels:
        rules = repr([astuple(rule)[1:] for rule in label.rules])
        first = names.setdefault((*label.hypothesis.split(), label.threshold, rules), label.name)
        if first != label.name:
            raise UsageError(
                f"The labels {first!r} and {label.name!r} have one hypothesis, {label.hypothesis!r}. Give each its own."
            )


def fill_template(template: str, name: str) -> str:
    try:
        slots = {slot for _, slot, _, _ in Formatter().parse(template) if slot is not None}
        if slots in ({""}, {"0"}, {"label"}):
            return template.format(name, label=name)
    except (ValueError, IndexError):
        pass
    raise UsageError(f"The template {template!r} needs one {{}} where the label goes, as in {DEFAULT_TEMPLATE!r}.")


def _task(file: TaskFile, options: TaskOptions, path: Path) -> Task:
    folder = path.parent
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
    blend = Blend.load(folder / file.blend, path) if file.blend else None
    rest = file.model_dump(include={"none_label", "none_threshold", "premise", "revision", "tuned_on", "temperature"})
    return Task(tuple(labels), multi_label, model=model, blend=blend, **rest)


def _wordings(label: Label, templates: list[str]) -> tuple[str, ...]:
    """Every template with the name and with each alternative that is a phrase, then those that are sentences."""
    sentences = [wording for wording in label.alternatives if wording.rstrip().endswith(SENTENCE_ENDS)]
    phrases = [label.name, *(wording for wording in label.alternatives if wording not in sentences)]
    return (*[fill_template(template, phrase) for phrase in phrases for template in templates][1:], *sentences)
