"""Zero-shot classification of large corpora with NLI models. docs/architecture.md shows the packages."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from export.errors import UsageError

if TYPE_CHECKING:
    from engine.analysis import bench, compare, estimate, evaluate, sample, tune
    from engine.classifier import Classifier
    from engine.estimator import Estimator
    from engine.model import export_model
    from engine.task import Label, Rule, Task
    from engine.zero_shot import pipeline

# Imported on first use, so that `engine --help` loads neither Arrow nor ONNX Runtime.
_HOMES = {
    **dict.fromkeys(["bench", "compare", "estimate", "evaluate", "sample", "tune"], "analysis"),
    **dict.fromkeys(["Label", "Rule", "Task"], "task"),
    **{"Classifier": "classifier", "Estimator": "estimator", "export_model": "model", "pipeline": "zero_shot"},
}
__all__ = ["UsageError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'engine' has no attribute {name!r}")
    return getattr(import_module(f"engine.{_HOMES[name]}"), name)
