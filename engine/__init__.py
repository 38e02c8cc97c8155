"""Zero-shot classification of large corpora with NLI models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from export.errors import UsageError

if TYPE_CHECKING:
    from engine.classifier import Classifier
    from engine.exporting import export_model
    from engine.task import Label, Rule, Task
    from engine.zero_shot import pipeline

__all__ = ["Classifier", "Label", "Rule", "Task", "UsageError", "export_model", "pipeline"]

# Imported on first use, so that `engine --help` loads neither Arrow nor ONNX Runtime.
_HOMES = {
    "Classifier": "classifier",
    "Label": "task",
    "Rule": "task",
    "Task": "task",
    "export_model": "exporting",
    "pipeline": "zero_shot",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'engine' has no attribute {name!r}")
    return getattr(import_module(f"engine.{_HOMES[name]}"), name)
