"""What runs a model: ONNX Runtime, or a plugin such as torch."""

from collections.abc import Callable
from dataclasses import dataclass

from engine.runtime.cuda import choose_device
from engine.runtime.devices import Device
from engine.runtime.runner import Runner
from engine.settings import RUNTIMES, load_plugins
from export.errors import UsageError
from export.folder import ModelFolder, Precision


@dataclass(frozen=True)
class Runtime:
    """It says what it can do, so that nobody tests its name."""

    name: str
    precisions: dict[str, tuple[Precision, ...]]  # worth using on each kind of device; the first is the default
    runs_graphs: bool  # False: it reads the checkpoint, and has neither int8 nor an embedding model of its own
    choose_device: Callable[[str, int | None], Device]  # from --device and --threads
    start: Callable[[ModelFolder, Device, str], Runner]  # loads the weights; the string is --model
    is_installed: Callable[[], bool] = lambda: True


ONNX = Runtime(
    name="onnx",
    precisions={"cpu": ("fp32", "int8"), "cuda": ("fp16", "fp32")},
    runs_graphs=True,
    choose_device=choose_device,
    start=lambda folder, device, _: Runner(folder, device),
)


def all_runtimes() -> dict[str, Runtime]:
    return {ONNX.name: ONNX, **load_plugins(RUNTIMES)}


def find_runtime(name: str) -> Runtime:
    if runtime := ONNX if name == ONNX.name else all_runtimes().get(name):
        return runtime
    raise UsageError(f'This installation has no {name}. Install the project again: pip install ".[train]".')
