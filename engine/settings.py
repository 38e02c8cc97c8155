"""Every option, defined once. A field is both a keyword in Python and a flag on the command line."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Literal, Self, get_args, get_origin

from export.errors import UsageError

DEFAULT_MODEL = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
DEFAULT_TEMPLATE = "This text is about {}."

Layout = Literal["pair", "shared"]
Metric = Literal["macro_f1", "binary_macro_f1", "balanced_accuracy"]
Format = Literal["parquet", "arrow", "csv", "tsv", "jsonl", "txt", "xlsx"]


def option(default: Any, help: str, metavar: str | None = None) -> Any:
    return field(default=default, metadata={"help": help, "metavar": metavar})


@dataclass(frozen=True, kw_only=True)
class Options:
    """Gives Python callers the checks and conversions that the command line makes."""

    def __post_init__(self) -> None:
        for item in fields(self):
            value, kinds = getattr(self, item.name), (item.type, *get_args(item.type))
            choices = [choice for kind in kinds if get_origin(kind) is Literal for choice in get_args(kind)]
            if choices and value != item.default and value not in choices:
                raise UsageError(f"{item.name} is {value!r}; it must be one of {', '.join(choices)}.")
            if value is not None and Path in kinds:
                object.__setattr__(self, item.name, Path(value).expanduser())
            elif isinstance(value, Path):
                object.__setattr__(self, item.name, str(value))
            elif isinstance(value, list | tuple | dict) and str in kinds:
                items = [f"{key}={entry}" for key, entry in value.items()] if isinstance(value, dict) else value
                object.__setattr__(self, item.name, ",".join(map(str, items)))

    def at_least(self, least: int, *names: str) -> None:
        for name in names:
            if (value := getattr(self, name)) is not None and not value >= least:
                raise UsageError(f"--{name.replace('_', '-')} is {value}; it must be {least} or more.")

    @classmethod
    def of(cls, other: "Options", **changes: Any) -> Self:
        """With the values of the fields that `other` has too."""
        return cls(
            **{item.name: getattr(other, item.name) for item in fields(cls) if hasattr(other, item.name)} | changes
        )


@dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    """Where the task comes from."""

    task: Path | None = option(None, "A task file: YAML, or a table with label and hypothesis columns.", "FILE")
    labels: str | None = option(None, "Label names, separated by commas.", "A,B,C")
    template: str | None = option(None, f'Turns a label into its hypothesis. Default: "{DEFAULT_TEMPLATE}"')
    multi_label: bool | None = option(None, "A text may have any number of labels.")


@dataclass(frozen=True, kw_only=True)
class CheckpointSettings(Options):
    """Which model runs."""

    model: str | None = option(None, f"A Hugging Face id or a folder. Default: {DEFAULT_MODEL}", "ID|DIR")
    revision: str | None = option(None, "The model's branch, tag or commit.")
    entailment_label: str | None = option(
        None, "The model's output that means entailment, if its name does not say.", "NAME"
    )
    contradiction_label: str | None = option(None, "The output that means contradiction, likewise.", "NAME")
    threads: int | None = option(None, "CPU cores to use. Default: all that this process may use.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.at_least(1, "threads")


@dataclass(frozen=True, kw_only=True)
class ModelSettings(CheckpointSettings):
    precision: Literal["fp32", "fp16", "int8"] | None = option(None, "Default: fp32, or fp16 when scoring on a GPU.")


@dataclass(frozen=True, kw_only=True)
class TextSettings(CheckpointSettings):
    """Where a model runs, and which text it reads."""

    device: str = option("auto", "auto, cpu, cuda, one card such as cuda:1, or mps with torch.")
    long_text: Literal["windows", "truncate"] = option("windows", "Read a long text whole, or only its start.")
    text_column: str | None = option(None, "Default: text, or the only text column.", "NAME")
    seed: int = option(0, "Seeds every random choice.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.at_least(0, "seed")


@dataclass(frozen=True, kw_only=True)
class RunSettings(TextSettings):
    """What scoring and training share."""

    layout: Layout | None = option(
        None, "pair reads a text once for each label, and shared once for all. Default: the model's own."
    )


@dataclass(frozen=True, kw_only=True)
class ScoreSettings(RunSettings, ModelSettings):
    """How pairs are scored."""

    runtime: Literal["onnx", "torch"] = option("onnx", "torch serves older NVIDIA drivers and Apple GPUs.")
    cache: Path | None = option(None, "Keep scores here, and reuse them in later runs.", "DIR")


@dataclass(frozen=True, kw_only=True)
class PredictSettings(ScoreSettings):
    """For work that needs predictions, and can do without some scores."""

    agreement: float | None = option(
        None, "Go as fast as possible while at least this share of predictions equals exact scoring's.", "P"
    )
    plan: Path | None = option(None, "Where --agreement keeps its plan. Default: in the model cache.", "DIR")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.agreement is None:
            if self.plan:
                raise UsageError("--plan belongs to --agreement. Add that, such as --agreement 0.95.")
        elif not 0 < self.agreement < 1:
            raise UsageError(f"--agreement is {self.agreement}; it must lie between 0 and 1, such as 0.95.")
        elif self.precision or self.layout:
            raise UsageError(
                "--agreement chooses the precision and the layout itself. Leave out --precision and --layout."
            )


@dataclass(frozen=True, kw_only=True)
class Settings(PredictSettings):
    """How texts are classified."""

    prefix: str = option("", "Put before the names of the new columns.")


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Options):
    """How an input is read."""

    format: Format | None = option(None, "The input's format, if its name does not say.")
    encoding: str = option("utf-8", "Of CSV, TSV, JSON Lines and plain text, such as cp1252 or utf-16.")
    quotes: bool = option(True, 'Whether " encloses a cell in CSV and TSV.')
    sheet: str | None = option(None, "Of a workbook. Default: the one that has the text column.", "NAME")


@dataclass(frozen=True, kw_only=True)
class FileOptions(ReadOptions):
    """How a run reads its input and writes its output."""

    overwrite: bool = option(False, "Replace an existing output.")
    summary: Path | None = option(None, "Write the run's record as JSON.", "FILE")
    escape_formulas: bool = option(True, "In CSV, put ' before text that a spreadsheet would run as a formula.")
    shard: str | None = option(
        None, "Do only share I of N, counting from 0, and write OUTPUT/part-I-of-N.parquet.", "I/N"
    )
    ray: str | None = option(None, "Run on Ray, and write a folder of Parquet parts.", "local|ADDRESS")


@dataclass(frozen=True, kw_only=True)
class ExportOptions(ModelSettings, ReadOptions):
    """How a model folder is made."""

    calibrate: str | None = option(
        None, "Fit int8 to this corpus instead of the text that ships with the engine.", "FILE"
    )
    text_column: str | None = option(None, "Of that corpus.", "NAME")
    overwrite: bool = option(False, "Replace the model in an existing model folder.")


@dataclass(frozen=True, kw_only=True)
class LabelOptions(ReadOptions):
    """Where an input keeps its known labels."""

    label_column: str | None = option(None, "Default: label, or one 0/1 column named after each label.", "NAME")
    document_column: str | None = option(
        None, "Rows of one document stay together in every split and bootstrap.", "NAME"
    )


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(PredictSettings, LabelOptions):
    prediction_column: str | None = option(
        None, "Measure this column, from an earlier run or a second coder, and run no model.", "NAME"
    )
    include_seen: bool = option(False, "Also measure the rows that the model was trained on or the task tuned on.")
    report: Path | None = option(None, "Write an HTML page for error analysis.", "FILE")
    json: Path | None = option(None, "Write every metric as JSON.", "FILE")


@dataclass(frozen=True, kw_only=True)
class FitOptions(LabelOptions):
    """What tuning and training share."""

    samples: int | None = option(None, "Use only this many of the labelled rows, drawn at random.", "N")
    metric: Metric | None = option(None, "What to maximize. Default: macro_f1, or binary_macro_f1 for multi-label.")
    overwrite: bool = option(False, "Replace an existing output.")

    def __post_init__(self) -> None:
        super().__post_init__()
        self.at_least(1, "samples")


@dataclass(frozen=True, kw_only=True)
class TuneOptions(ScoreSettings, FitOptions):
    json: Path | None = option(None, "Write the result as JSON.", "FILE")


@dataclass(frozen=True, kw_only=True)
class BenchOptions(TextSettings, ReadOptions):
    device: str = option("auto", "Measure only cpu, or cuda. Default: every device.")
    seconds: float = option(10.0, "Time each setting for about this long.")
    json: Path | None = option(None, "Save the measurements, for --compare.", "FILE")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.seconds > 0:
            raise UsageError(f"--seconds is {self.seconds}; it must be above 0.")
