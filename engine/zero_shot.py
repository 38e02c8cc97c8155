"""A stand-in for the transformers zero-shot pipeline."""

from collections.abc import Iterable
from typing import Any

from engine.io import Journal, Source, as_table
from engine.model import load_scorer
from engine.predict import Job
from engine.run import Run
from engine.settings import Settings
from engine.task import Task
from export.errors import UsageError

TASK_NAME = "zero-shot-classification"


class ZeroShotPipeline:
    def __init__(self, settings: Settings, defaults: dict[str, Any]) -> None:
        self._settings, self._defaults = settings, defaults
        self._scorer = load_scorer(settings)

    def __call__(self, sequences: str | Iterable[str], candidate_labels: Any = None, **call: Any) -> Any:
        """For each text, {"sequence", "labels", "scores"} with the best label first."""
        labels = {} if candidate_labels is None else {"candidate_labels": candidate_labels}
        task = _task(**self._defaults | labels | call)
        job = Job(task, self._settings, lambda _: self._scorer)
        rows = Run([job], Source.of(as_table(sequences, "text")), Journal()).table().to_pylist()
        results = []
        for index, row in enumerate(rows):
            if row["scores"] is None:
                raise UsageError(f"Text {index} is {row['prediction_status']}. Classifier.classify keeps such rows.")
            scores = {name: score for name, score in row["scores"].items() if score is not None}
            ranked = sorted(scores, key=lambda name: -scores[name])
            results.append({"sequence": row["text"], "labels": ranked, "scores": [scores[name] for name in ranked]})
        return results[0] if isinstance(sequences, str) else results


def pipeline(
    task: str = TASK_NAME, model: str | None = None, device: str | int | None = None, **options: Any
) -> ZeroShotPipeline:
    """Takes transformers' arguments, and those of Classifier. Batches are sized for you, so batch_size is unused."""
    if task != TASK_NAME:
        raise UsageError(f"The only pipeline is {TASK_NAME!r}, not {task!r}.")
    if isinstance(device, int):
        device = "cpu" if device < 0 else f"cuda:{device}"
    call = ("candidate_labels", "hypothesis_template", "multi_label", "batch_size")
    defaults = {name: options.pop(name) for name in call if name in options}
    return ZeroShotPipeline(Settings.parse(options | {"model": model, "device": str(device or "auto")}), defaults)


def _task(
    candidate_labels: Any = (),
    hypothesis_template: str = "This example is {}.",
    multi_label: bool = False,
    batch_size: int | None = None,
) -> Task:
    return Task.from_labels(candidate_labels, hypothesis_template, multi_label=multi_label)
