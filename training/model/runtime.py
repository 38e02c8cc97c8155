"""Scoring in torch: `--runtime torch`, and validation during training."""

import logging
import re
from copy import deepcopy
from threading import Lock

import numpy as np
import torch

from engine.runtime import Card, Cards, Device, Runner, cpu_count, find_driver, parse_device
from export.checkpoint import open_checkpoint
from export.errors import UsageError
from export.folder import ModelFolder
from export.pretrained import load_classifier
from export.session import Feed
from training.model.network import Network

log = logging.getLogger(__name__)


class TorchSession:
    def __init__(self, network: Network) -> None:
        self._network, self._turn = network, Lock()  # batches side by side would only multiply the memory

    def run(self, feed: Feed) -> list[np.ndarray]:
        try:
            with self._turn, torch.no_grad():
                return [self._network(feed).cpu().numpy()]
        except RuntimeError as error:  # only CUDA has a class of its own for this
            if not re.search("out of memory|can't allocate memory|not enough memory", str(error)):
                raise
            raise MemoryError("The model ran out of memory. Try a smaller model.") from error


def torch_runner(folder: ModelFolder, device: Device, model: str) -> Runner:
    network = Network(load_classifier(open_checkpoint(model, folder.manifest.revision)), folder.manifest.token_types)
    network.eval().to(torch.float16 if folder.manifest.precision == "fp16" else torch.float32)
    copies = [network, *(deepcopy(network) for _ in range(1, device.cards))]
    sessions = [TorchSession(copy.to(own.name)) for copy, own in zip(copies, device.each(), strict=True)]
    return Runner(folder, device, Cards([*sessions], device.workers))


def half_type(kind: str) -> torch.dtype | None:
    """For mixed precision. Only where the hardware multiplies in it: emulation is slower than fp32."""
    if kind == "cuda":
        return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
    return torch.bfloat16 if kind == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16") else None


def choose_torch_device(name: str, threads: int | None) -> Device:
    """Only `auto` ever falls back to the CPU. torch shares out each operator, so it gets one batch at a time."""
    (kind, index), cards = parse_device(name), torch.cuda.device_count() if torch.cuda.is_available() else 0
    torch.set_num_threads(threads or cpu_count())
    if kind in ("auto", "cuda") and (index or 0) < cards:
        found = map(torch.cuda.get_device_properties, range(cards))
        described = [Card(f"{card.name}, torch {torch.__version__}", card.total_memory) for card in found]
        return Device.of_cards(described, index, threads)
    if kind in ("auto", "mps") and torch.backends.mps.is_available():
        return Device(
            "mps",
            threads,
            0,
            Card(f"Apple GPU, torch {torch.__version__}", torch.mps.recommended_max_memory()),
        )
    fix = f"Install a torch built for this machine's driver (this one is {torch.__version__})"
    if kind == "mps":
        raise UsageError("--device mps: torch finds no Apple GPU. Use --device cpu.")
    if kind == "cuda":
        raise UsageError(f"--device {name}: torch finds {cards} NVIDIA GPUs. {fix}, or use --device cpu.")
    if kind == "auto" and find_driver().cards:
        log.warning("torch cannot use this machine's GPU, so it uses the CPU. %s.", fix)
    return Device(threads=1)
