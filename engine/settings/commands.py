"""Each command's options: some shared groups, and a few of its own."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from engine.settings.groups import (
    PREDICTING,
    SCORING,
    CorpusOptions,
    LabelOptions,
    ReadOptions,
    Settings,
    TaskOptions,
    overwriting,
)
from engine.settings.options import Options, group, option
from export.errors import UsageError

MAX_SAMPLE = 100_000


@dataclass(frozen=True, kw_only=True)
class FileOptions(Options):
    """How `classify` reads its input and writes its output."""

    reading: ReadOptions = group(ReadOptions)
    overwrite: bool = overwriting()
    summary: Path | None = option(None, "Write the run's record as JSON.", "FILE")
    baseline: Path | None = option(None, "An earlier run's summary. Warn if shares or confidence have moved.", "FILE")
    limit: int | None = option(None, "Only the first N rows. Without -o, show them and write nothing.", "N")
    keep: str | None = option(None, "Only these columns of the input. Default: all.", "A,B")
    scores: bool = option(True, "Write each label's score.")
    escape_formulas: bool = option(True, "In CSV, put ' before text that a spreadsheet would run as a formula.")
    shard: str | None = option(None, "Do only share I of N, counting from 0, into OUTPUT/part-I-of-N.parquet.", "I/N")
    ray: str | None = option(None, "Run on Ray, and write a folder of Parquet parts.", "local|ADDRESS")

    def check(self) -> None:
        self.at_least(1, "limit")
        if self.shard and self.ray:
            raise UsageError("--shard and --ray both split the input. Give one of them.")


@dataclass(frozen=True, kw_only=True)
class ClassifyOptions(Options):
    wording: TaskOptions = group(TaskOptions, "task")  # the command takes any number of task files
    settings: Settings = group(Settings)
    files: FileOptions = group(FileOptions)


@dataclass(frozen=True, kw_only=True)
class ExportOptions(Options):
    settings: Settings = group(Settings, *PREDICTING, "device", "long_text", "seed", "layout", "runtime", "cache")
    reading: ReadOptions = group(ReadOptions)
    calibrate: str | None = option(None, "Fit int8 to this corpus, not to the text that ships with the engine.", "FILE")
    overwrite: bool = overwriting()


@dataclass(frozen=True, kw_only=True)
class EvaluateOptions(Options):
    settings: Settings = group(Settings, "prefix", "explain")
    known: LabelOptions = group(LabelOptions, "samples", "metric")
    prediction_column: str | None = option(
        None, "Measure this column, from an earlier run or a second coder, and run no model.", "NAME"
    )
    by: str | None = option(None, "Also give the metrics for each value of this column.", "NAME")
    include_seen: bool = option(False, "Also measure the rows that the model was trained on or the task tuned on.")
    report: Path | None = option(None, "Write an HTML page for error analysis.", "FILE")
    json: Path | None = option(None, "Write every metric as JSON.", "FILE")


@dataclass(frozen=True, kw_only=True)
class TuneOptions(Options):
    settings: Settings = group(Settings, *PREDICTING)
    known: LabelOptions = group(LabelOptions)
    blend: bool = option(True, "Also fit a blend, which adds an embedding of the text to the model's scores.")
    embedder: str | None = option(
        None, "The blend's embedding model. Default: a MiniLM for the model's languages.", "ID|DIR"
    )
    overwrite: bool = overwriting()
    json: Path | None = option(None, "Write the result as JSON.", "FILE")


@dataclass(frozen=True, kw_only=True)
class BenchOptions(Options):
    settings: Settings = group(Settings, *SCORING, "layout")
    reading: ReadOptions = group(ReadOptions)
    seconds: float = option(10.0, "Time each setting for about this long.")
    json: Path | None = option(None, "Save the measurements, for --compare.", "FILE")

    def check(self) -> None:
        if not self.seconds > 0:
            raise UsageError(f"--seconds is {self.seconds}; it must be above 0.")


@dataclass(frozen=True, kw_only=True)
class SampleOptions(Options):
    corpus: CorpusOptions = group(CorpusOptions)
    n: int = option(200, "How many rows to draw.", flag="-n")
    purpose: Literal["estimate", "training"] = option("estimate", "What the coded rows will be used for.", flag="--for")
    seed: int = option(0, "Seeds the draw.")
    overwrite: bool = overwriting()

    def check(self) -> None:
        self.at_least(0, "seed")
        if not 2 <= self.n <= MAX_SAMPLE:
            raise UsageError(f"-n is {self.n}; it must be from 2 to {MAX_SAMPLE:,}.")


@dataclass(frozen=True, kw_only=True)
class EstimateOptions(Options):
    corpus: CorpusOptions = group(CorpusOptions)
    known: LabelOptions = group(LabelOptions, "samples", "metric")
    random_sample: bool = option(False, "The coded rows are a simple random sample, drawn by other means.")
    output: Path | None = option(
        None, "Write the rows with the columns that regressions need.", "FILE", flag="--output -o"
    )
    overwrite: bool = overwriting()
    report: Path | None = option(None, "Write an HTML page about the corpus.", "FILE")
    json: Path | None = option(None, "Write the shares as JSON.", "FILE")
