"""`--runtime torch`, as the engine finds it. Torch loads only when it is used."""

import training
from engine.runtime import Device, Runner, Runtime
from export.folder import ModelFolder


def _choose_device(name: str, threads: int | None) -> Device:
    training.require_torch("--runtime torch")
    from training.model import choose_torch_device

    return choose_torch_device(name, threads)


def _start(folder: ModelFolder, device: Device, model: str) -> Runner:
    from training.model import torch_runner

    return torch_runner(folder, device, model)


TORCH = Runtime(
    name="torch",
    precisions={"cpu": ("fp32",), "cuda": ("fp16",), "mps": ("fp16",)},
    runs_graphs=False,
    choose_device=_choose_device,
    start=_start,
    is_installed=training.has_torch,
)
