"""The groups of options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from engine.settings.options import Options, group, option
from export.errors import UsageError

DEFAULT_MODEL = "MoritzLaurer/deberta-v3-base-zeroshot-v2.0"
MULTILINGUAL_MODEL = "MoritzLaurer/mDeBERTa-v3-base-mnli-xnli"
DEFAULT_TEMPLATE = "This text is about {}."

Layout = Literal["pair", "shared"]
Metric = Literal["macro_f1", "binary_macro_f1", "balanced_accuracy"]
Format = Literal["parquet", "arrow", "csv", "tsv", "jsonl", "txt", "documents", "xlsx", "dta", "sav"]

# The settings that do not apply to a command that needs every score, and to one that sets its own precision.
PREDICTING = ("agreement", "plan", "prefix", "explain")
SCORING = (*PREDICTING, "precision", "runtime", "cache")


def overwriting() -> Any:
    return option(False, "Replace an existing output.")


@dataclass(frozen=True, kw_only=True)
class TaskOptions(Options):
    """Where the task comes from."""

    task: Path | None = option(None, "A task file: YAML, or a table with label and hypothesis columns.", "FILE")
    labels: str | None = option(None, "Label names, separated by commas.", "A,B,C")
    template: str | None = option(None, f'Turns a label into its hypothesis. Default: "{DEFAULT_TEMPLATE}"')
    multi_label: bool | None = option(None, "A text may have any number of labels.")


@dataclass(frozen=True, kw_only=True)
class Settings(Options):
    """Which model runs, where, and how it reads a text."""

    model: str | None = option(None, f"A Hugging Face id or a folder. Default: {DEFAULT_MODEL}", "ID|DIR")
    revision: str | None = option(None, "The model's branch, tag or commit.")
    entailment_label: str | None = option(None, "The model's output for entailment, if its name does not say.", "NAME")
    contradiction_label: str | None = option(None, "The output for contradiction, likewise.", "NAME")
    threads: int | None = option(None, "CPU cores to use. Default: all that this process may use.")
    device: str = option("auto", "auto, cpu, cuda, one card such as cuda:1, cuda:all, or mps with torch.")
    long_text: Literal["windows", "truncate"] = option("windows", "Read a long text whole, or only its start.")
    text_column: str | None = option(None, "Default: text, or the only text column.", "NAME")
    seed: int = option(0, "Seeds every random choice.")
    layout: Layout | None = option(None, "Read a text once for each label, or once for all. Default: the model's own.")
    precision: Literal["fp32", "fp16", "int8"] | None = option(None, "Default: fp32, or fp16 when scoring on a GPU.")
    runtime: Literal["onnx", "torch"] = option("onnx", "torch serves older NVIDIA drivers and Apple GPUs.")
    cache: Path | None = option(None, "Keep scores here, and reuse them in later runs.", "DIR")
    agreement: float | None = option(
        None, "Go as fast as possible while at least this share of predictions equals exact scoring's.", "P"
    )
    plan: Path | None = option(None, "Where --agreement keeps its plan. Default: in the model cache.", "DIR")
    explain: bool = option(False, "Add the column evidence: the words on which each prediction most rests.")
    prefix: str = option("", "Put before the names of the new columns.")

    def check(self) -> None:
        self.at_least(1, "threads")
        self.at_least(0, "seed")
        if self.agreement is None:
            if self.plan:
                raise UsageError("--plan belongs to --agreement. Add that, such as --agreement 0.95.")
        elif not 0 < self.agreement < 1:
            raise UsageError(f"--agreement is {self.agreement}; it must lie between 0 and 1, such as 0.95.")
        elif self.precision or self.layout:
            raise UsageError("--agreement chooses the precision and the layout. Leave out --precision and --layout.")


@dataclass(frozen=True, kw_only=True)
class ReadOptions(Options):
    """How an input is read."""

    format: Format | None = option(None, "The input's format, if its name does not say. documents: one row a file.")
    header: bool = option(True, "Whether a table's first row names its columns. If not, they are column_1 and so on.")
    encoding: str = option("utf-8", "Of CSV, TSV, JSON Lines and plain text, such as cp1252 or utf-16.")
    quotes: bool = option(True, 'Whether " encloses a cell in CSV and TSV.')
    sheet: str | None = option(None, "Of a workbook. Default: the one that has the text column.", "NAME")


@dataclass(frozen=True, kw_only=True)
class LabelOptions(Options):
    """Where an input keeps its known labels, and how they are used."""

    reading: ReadOptions = group(ReadOptions)
    label_column: str | None = option(None, "Default: label, or one 0/1 column named after each label.", "NAME")
    document_column: str | None = option(None, "Rows of one document stay together in splits and intervals.", "NAME")
    coder_column: str | None = option(
        None, "With one row for each coder and text. The majority's label counts.", "NAME"
    )
    skip_codes: str | None = option(None, 'Codes that mean not coded, such as "No agreement".', "A,B")
    samples: int | None = option(None, "Use only this many of the labelled rows, drawn at random.", "N")
    metric: Metric | None = option(None, "What to maximize. Default: macro_f1, or binary_macro_f1 for multi-label.")

    def check(self) -> None:
        self.at_least(1, "samples")


@dataclass(frozen=True, kw_only=True)
class CorpusOptions(Options):
    """How an output of `classify` is read and grouped."""

    prediction_column: str | None = option(None, "If the input has the predictions of several tasks.", "NAME")
    text_column: str | None = option(None, "Default: the one that was classified.", "NAME")
    by: str | None = option(None, "A column whose values are the groups.", "NAME")
    period: Literal["year", "month", "day"] | None = option(None, "If --by names a column of dates.")

    def check(self) -> None:
        if self.period and not self.by:
            raise UsageError("--period groups a column of dates. Name that column with --by.")
