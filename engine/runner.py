"""Runs laid-out sequences through a model on a device."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from engine.batching import batches
from engine.devices import CUDA, CUDA_FIX, Device
from engine.layout import Sequences
from export.errors import UsageError
from export.folder import ModelFolder
from export.session import Session

# Tokens a batch, times the model's width. On a CPU the activations then stay in cache.
CPU_BUDGET = 384 * 768
GPU_BUDGET = 16_384 * 768
MAX_CPU_TOKENS = 4096


@dataclass
class Meter:
    """Counts the work that one caller asked for. `on_batch` may raise to abandon the rest."""

    on_batch: Callable[["Meter"], None] = lambda meter: None
    pairs: int = 0
    cached: int = 0  # pairs found in the cache
    tokens: int = 0


class Runner:
    def __init__(self, folder: ModelFolder, device: Device) -> None:
        self.device, self.folder, self._manifest = device, folder, folder.manifest
        self._session = Session(folder, 1, device.providers)
        if device.is_gpu and CUDA not in self._session.providers:
            raise UsageError(f"ONNX Runtime could not put the model on {device.name}. {CUDA_FIX}")
        own, width = folder.manifest.own_graph, folder.manifest.width
        # A traced graph repeats some work for every batch, so it gets fewer and larger ones.
        self._budget = (
            GPU_BUDGET // width if device.is_gpu else min(CPU_BUDGET * (1 if own else 3) // width, MAX_CPU_TOKENS)
        )
        self._step = 1 if own and not device.is_gpu else 8

    def run(self, sequences: Sequences, meter: Meter) -> np.ndarray:
        """The model's output for each reading: [readings, outputs]."""
        budget = min(self._budget, math.ceil(sequences.lengths.sum() / self.device.workers))
        plan = batches(sequences.lengths, budget, self._step, self._manifest.max_tokens)
        outputs = np.empty((sequences.readings, len(self._manifest.outputs) or self._manifest.width), np.float32)
        futures = [self.device.pool.submit(self._run, sequences, chosen, length, outputs) for chosen, length in plan]
        try:
            for future in futures:
                meter.tokens += future.result()
                meter.on_batch(meter)
        finally:
            for future in futures:
                future.cancel()
        return outputs

    def _run(self, sequences: Sequences, chosen: np.ndarray, length: int, outputs: np.ndarray) -> int:
        try:
            batch = sequences.batch(chosen, length)
            wanted = batch.readings >= 0
            logits = self._session.run(batch.feed)[0][wanted]
        except MemoryError:
            if len(chosen) == 1:
                raise
            self._budget = min(self._budget, len(chosen) * length // 2)
            return sum(self._run(sequences, half, length, outputs) for half in np.array_split(chosen, 2))
        if not np.isfinite(logits).all():
            advice = "Its weights are damaged." if self._manifest.precision == "fp32" else "Use --precision fp32."
            raise FloatingPointError(f"{self._manifest.source} gave NaN or infinite scores. {advice}")
        outputs[batch.readings[wanted]] = logits
        return len(chosen) * length
