"""Zero-shot classification of large corpora with NLI models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from export.errors import UsageError

if TYPE_CHECKING:
    from engine.benching import bench, compare
    from engine.classifier import Classifier
    from engine.evaluation.evaluate import evaluate
    from engine.evaluation.tune import tune
    from engine.exporting import export_model
    from engine.task import Label, Rule, Task
    from engine.zero_shot import pipeline

__all__ = [
    "Classifier",
    "Label",
    "Rule",
    "Task",
    "UsageError",
    "bench",
    "compare",
    "evaluate",
    "export_model",
    "pipeline",
    "tune",
]

# Imported on first use, so that `engine --help` loads neither Arrow nor ONNX Runtime.
_HOMES = {
    "Classifier": "classifier",
    "Label": "task",
    "Rule": "task",
    "Task": "task",
    "bench": "benching",
    "compare": "benching",
    "evaluate": "evaluation.evaluate",
    "export_model": "exporting",
    "tune": "evaluation.tune",
    "pipeline": "zero_shot",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'engine' has no attribute {name!r}")
    return getattr(import_module(f"engine.{_HOMES[name]}"), name)
