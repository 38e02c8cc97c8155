"""A stand-in for the transformers zero-shot pipeline."""

import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from typing import Any

from engine.io import Journal, Source, as_table
from engine.model import load_scorer
from engine.predict import Job
from engine.run import Run
from engine.settings import DEFAULT_MODEL, Settings, refuse_unknown
from engine.task import Task
from export.assembling import assembled
from export.errors import UsageError

TASK_NAME = "zero-shot-classification"
CALL_KEYWORDS = ["candidate_labels", "hypothesis_template", "multi_label", "truncation"]
LOADING = ["config", "tokenizer", "token", "use_auth_token", "device_map", "dtype", "torch_dtype"]
# These change no score of transformers' own zero-shot pipeline.
UNUSED = [
    *("batch_size", "num_workers", "padding", "max_length", "add_special_tokens", "binary_output", "args_parser"),
    *("use_fast", "trust_remote_code", "framework", "pipeline_class", "cache_dir", "local_files_only"),
    *("feature_extractor", "image_processor", "video_processor", "processor"),
]


class ZeroShotPipeline:
    def __init__(self, settings: Settings, defaults: dict[str, Any]) -> None:
        self._settings, self._defaults, self._load = settings, defaults, cache(load_scorer)
        self._load(self._reading(defaults))

    def __call__(self, sequences: str | Iterable[str], candidate_labels: Any = None, **call: Any) -> Any:
        """For each text, {"sequence", "labels", "scores"} with the best label first."""
        labels = {} if candidate_labels is None else {"candidate_labels": candidate_labels}
        call = self._defaults | labels | call
        refuse_unknown(call, [*CALL_KEYWORDS, *UNUSED])
        template, settings = call.get("hypothesis_template", "This example is {}."), self._reading(call)
        task = Task.from_labels(call.get("candidate_labels", ()), template, multi_label=bool(call.get("multi_label")))
        job = Job(task, settings, lambda _: self._load(settings))
        rows = Run([job], Source.of(as_table(sequences, "text")), Journal()).table().to_pylist()
        results = []
        for index, row in enumerate(rows):
            if row["scores"] is None:
                raise UsageError(f"Text {index} is {row['prediction_status']}. Classifier.classify keeps such rows.")
            scores = {name: score for name, score in row["scores"].items() if score is not None}
            ranked = sorted(scores, key=lambda name: -scores[name])
            results.append({"sequence": row["text"], "labels": ranked, "scores": [scores[name] for name in ranked]})
        return results[0] if isinstance(sequences, str) else results

    def _reading(self, call: dict[str, Any]) -> Settings:
        truncates = call.get("truncation") not in (None, False, "do_not_truncate")
        return replace(self._settings, long_text="truncate") if truncates else self._settings


def pipeline(task: str | None = TASK_NAME, model: Any = None, device: Any = None, **options: Any) -> ZeroShotPipeline:
    """Takes the arguments of transformers' `pipeline`, and those of Classifier."""
    if task not in (TASK_NAME, None):
        raise UsageError(f"The only pipeline is {TASK_NAME!r}, not {task!r}.")
    inner = options.pop("model_kwargs", None) or {}
    if changing := inner.keys() & {"subfolder", "variant", "id2label", "label2id", "num_labels", "state_dict"}:
        raise UsageError(
            f"model_kwargs has {min(changing)!r}. Load the model with it yourself, and pass that as model=."
        )
    options = {name: inner[name] for name in ("revision", *LOADING) if name in inner} | options
    refuse_unknown(options, [*Settings.flags(), *CALL_KEYWORDS, *LOADING, *UNUSED])
    settings = {name: value for name, value in options.items() if name in Settings.flags()}
    settings["device"] = _device(options.get("device_map") if device is None else device)
    dtype = str(options.get("dtype") or options.get("torch_dtype")).removeprefix("torch.")
    if dtype in ("float32", "float") and not settings.get("agreement"):  # the others get the device's usual precision
        settings.setdefault("precision", "fp32")
    with _signed_in(options.get("token") or options.get("use_auth_token")):
        parts = model or DEFAULT_MODEL, options.get("config"), options.get("tokenizer")
        settings["model"] = assembled(*parts, settings.get("revision"))
        return ZeroShotPipeline(
            Settings.parse(settings), {name: options[name] for name in CALL_KEYWORDS if name in options}
        )


def _device(given: Any) -> str:
    """From `device` or `device_map`."""
    given = next(iter(given.values()), None) if isinstance(given, Mapping) else given
    if isinstance(given, int):
        return "cpu" if given < 0 else f"cuda:{given}"
    return "auto" if given in (None, "balanced", "balanced_low_0", "sequential") else str(given)


@contextmanager
def _signed_in(token: str | bool | None) -> Iterator[None]:
    """The hub's client reads this variable at each request."""
    before = os.environ.get("HF_TOKEN")
    if isinstance(token, str):
        os.environ["HF_TOKEN"] = token
    try:
        yield
    finally:
        os.environ.pop("HF_TOKEN", None)
        os.environ.update({} if before is None else {"HF_TOKEN": before})
