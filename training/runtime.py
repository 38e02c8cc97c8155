"""Scoring in torch: `--runtime torch`, and validation during training."""

import logging
from collections.abc import Callable
from dataclasses import replace
from threading import Lock

import numpy as np
import torch

from engine.cuda import find_driver
from engine.devices import Card, Device, cpu_count, parse_device
from engine.journal import digest
from engine.models import resolve
from engine.runner import Runner
from engine.settings import DEFAULT_MODEL, RunSettings, Settings
from export.errors import UsageError
from export.folder import ModelFolder
from export.session import Feed
from training.checkpoints import load_classifier, open_checkpoint
from training.network import Network

log = logging.getLogger(__name__)


class TorchSession:
    def __init__(self, network: Network) -> None:
        self._network, self._turn = network, Lock()  # batches side by side would only multiply the memory

    def run(self, feed: Feed) -> list[np.ndarray]:
        try:
            with self._turn, torch.no_grad():
                return [self._network(feed).cpu().numpy()]
        except torch.OutOfMemoryError as error:
            raise MemoryError("The model ran out of memory. Try a smaller model.") from error


def torch_runtime(settings: Settings) -> tuple[ModelFolder, Callable[[], Runner]]:
    if settings.precision == "int8":
        raise UsageError("int8 runs only in ONNX Runtime. Leave out --runtime torch.")
    device, checkpoint = choose_device(settings), settings.model or DEFAULT_MODEL
    # The fp32 folder gives the tokenizer, the commit, and the scores that a GPU's are checked against.
    exact = resolve(replace(settings, precision=None))
    precision = settings.precision or ("fp16" if device.is_gpu else "fp32")
    found = open_checkpoint(checkpoint, exact.manifest.revision)
    fingerprint = digest(exact.manifest.fingerprint, "torch", precision).hex()[:32]
    folder = ModelFolder(exact.path, replace(exact.manifest, precision=precision, fingerprint=fingerprint))

    def start() -> Runner:
        network = Network(load_classifier(found), folder.manifest.token_types).eval()
        network.to(device.name, torch.float16 if precision == "fp16" else torch.float32)
        return Runner(folder, device, TorchSession(network))

    return folder, start


def half_type(kind: str) -> torch.dtype | None:
    """For mixed precision. Only where the hardware multiplies in it: emulation is slower than fp32."""
    if kind == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if kind == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16") else None


def choose_device(settings: RunSettings) -> Device:
    """Only `auto` ever falls back to the CPU. torch shares out each operator, so it gets one batch at a time."""
    (kind, index), cards = parse_device(settings.device), torch.cuda.device_count() if torch.cuda.is_available() else 0
    torch.set_num_threads(settings.threads or cpu_count())
    if kind in ("auto", "cuda") and index < cards:
        card = torch.cuda.get_device_properties(index)
        return Device(
            "cuda", settings.threads, index, Card(f"{card.name}, torch {torch.__version__}", card.total_memory)
        )
    if kind in ("auto", "mps") and torch.backends.mps.is_available():
        return Device(
            "mps",
            settings.threads,
            0,
            Card(f"Apple GPU, torch {torch.__version__}", torch.mps.recommended_max_memory()),
        )
    fix = f"Install a torch built for this machine's driver (this one is {torch.__version__})"
    if kind == "mps":
        raise UsageError("--device mps: torch finds no Apple GPU. Use --device cpu.")
    if kind == "cuda":
        raise UsageError(f"--device {settings.device}: torch finds {cards} NVIDIA GPUs. {fix}, or use --device cpu.")
    if kind == "auto" and find_driver().cards:
        log.warning("torch cannot use this machine's GPU, so it uses the CPU. %s.", fix)
    return Device(threads=1)
