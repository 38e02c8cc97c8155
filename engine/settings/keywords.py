"""The options as typed keywords, so that an editor completes them. A test keeps them equal to the flags."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, Literal, TypedDict

from engine.settings.groups import Format, Layout, Metric

Place = str | Path | None
Several = str | Sequence[str | int] | None


class CheckpointKeywords(TypedDict, total=False):
    revision: str | None
    entailment_label: str | None
    contradiction_label: str | None
    threads: int | None
    text_column: str | None


class RunningKeywords(CheckpointKeywords, total=False):
    model: Place
    device: str
    long_text: Literal["windows", "truncate"]
    seed: int


class ScoringKeywords(RunningKeywords, total=False):
    layout: Layout | None
    precision: Literal["fp32", "fp16", "int8"] | None
    runtime: Literal["onnx", "torch"]
    cache: Place


class PredictingKeywords(ScoringKeywords, total=False):
    agreement: float | None
    plan: Place


class SettingsKeywords(PredictingKeywords, total=False):
    explain: bool
    prefix: str


class ReadKeywords(TypedDict, total=False):
    format: Format | None
    header: bool
    encoding: str
    quotes: bool
    sheet: str | None


class KnownKeywords(ReadKeywords, total=False):
    label_column: str | None
    document_column: str | None
    coder_column: str | None
    skip_codes: Several


class LabelKeywords(KnownKeywords, total=False):
    samples: int | None
    metric: Metric | None


class FileKeywords(ReadKeywords, total=False):
    overwrite: bool
    summary: Place
    baseline: Place
    limit: int | None
    keep: Several
    scores: bool
    escape_formulas: bool
    shard: str | None
    ray: str | None


class ExportKeywords(CheckpointKeywords, ReadKeywords, total=False):
    precision: Literal["fp32", "fp16", "int8"] | None
    calibrate: Place
    overwrite: bool


class EvaluateKeywords(PredictingKeywords, KnownKeywords, total=False):
    prediction_column: str | None
    by: str | None
    include_seen: bool
    report: Place
    json: Place


class BlendKeywords(TypedDict, total=False):
    blend: bool
    embedder: Place


class TuneKeywords(ScoringKeywords, LabelKeywords, BlendKeywords, total=False):
    overwrite: bool
    json: Place


class EstimatorKeywords(PredictingKeywords, LabelKeywords, BlendKeywords, total=False):
    unlabelled: Any


class BenchKeywords(RunningKeywords, ReadKeywords, total=False):
    seconds: float
    json: Place


class CorpusKeywords(TypedDict, total=False):
    prediction_column: str | None
    text_column: str | None
    by: str | None
    period: Literal["year", "month", "day"] | None
    overwrite: bool


class SampleKeywords(CorpusKeywords, total=False):
    n: int
    purpose: Literal["estimate", "training"]
    seed: int


class EstimateKeywords(CorpusKeywords, KnownKeywords, total=False):
    random_sample: bool
    output: Place
    report: Place
    json: Place
