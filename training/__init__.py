"""The torch sidecar: fine-tuning, distillation and studies. Torch loads only when one of them runs."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from export.errors import UsageError

if TYPE_CHECKING:
    from training.distilling import distill
    from training.fine_tuning import train
    from training.studies.study import study

__all__ = ["distill", "study", "train"]

_HOMES = {"distill": "distilling", "study": "studies.study", "train": "fine_tuning"}


def has_torch() -> bool:
    return bool(find_spec("torch") and find_spec("transformers"))


def require_torch(purpose: str) -> None:
    if not has_torch():
        raise UsageError(f'{purpose} needs torch. Install the `train` extra: pip install ".[train]".')


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'training' has no attribute {name!r}")
    require_torch(name)
    return getattr(import_module(f"training.{_HOMES[name]}"), name)
