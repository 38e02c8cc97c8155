"""Runs laid-out sequences through a model on a device."""

import math
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from dataclasses import dataclass
from itertools import cycle, islice
from queue import SimpleQueue
from threading import Semaphore
from typing import Protocol

import numpy as np

from engine.runtime.batching import ALIGNMENT, batches, bucketed, packed_batches
from engine.runtime.devices import Device
from engine.runtime.team import Team
from engine.text import IN_BLOCKS, ON_CPU, ON_GPU, Sequences
from export.folder import ModelFolder
from export.session import Feed, Session

# Tokens a batch, times the model's width. On a CPU the activations then stay in cache.
CPU_BUDGET = 384 * 768
GPU_BUDGET = 32_768 * 768
MAX_CPU_TOKENS = 4096
# A card's bytes for each unit of budget. DeBERTa's position terms take about 350 in fp16 at 900 tokens, the longest
# shared sequence; the rest is for the weights and the allocator's slack.
CARD_BYTES = 1000
# Attention over 8,192 tokens takes most of a gigabyte, so only a few such sequences run at once, whatever the cores.
VERY_LONG, VERY_LONG_TURNS = 2048, Semaphore(4)


class Forward(Protocol):
    """A model in ONNX Runtime or in torch."""

    def run(self, feed: Feed) -> list[np.ndarray]: ...


class Cards:
    """One copy of a model on each card. A batch goes to whichever has room first."""

    def __init__(self, copies: list[Forward], workers: int) -> None:
        self._free = SimpleQueue[Forward]()
        for copy in islice(cycle(copies), workers):
            self._free.put(copy)

    def run(self, feed: Feed) -> list[np.ndarray]:
        copy = self._free.get()
        try:
            return copy.run(feed)
        finally:
            self._free.put(copy)


@dataclass
class Meter:
    """Counts the work that one caller asked for. `on_batch` may raise to abandon the rest."""

    on_batch: Callable[["Meter"], None] = lambda meter: None
    pairs: int = 0
    cached: int = 0  # pairs found in the cache
    tokens: int = 0

    def add(self, other: "Meter") -> None:
        self.pairs += other.pairs
        self.cached += other.cached
        self.tokens += other.tokens


class Runner:
    def __init__(self, folder: ModelFolder, device: Device, session: Forward | None = None) -> None:
        """`session` stands in for the folder's graph."""
        self.device, self.folder, self._manifest = device, folder, folder.manifest
        self._session = session or (
            Cards([Session(folder, 1, own.index) for own in device.each()], device.workers)
            if device.is_gpu
            else Session(folder, 1)
        )
        self._team = None if session or device.is_gpu else Team(folder, device.workers)
        self._packs = isinstance(self._session, Session) and self._session.takes_blocks
        self.grouping = ON_GPU if device.is_gpu else IN_BLOCKS if self._packs else ON_CPU
        # Other graphs and torch repeat some work for every batch, so they get fewer and larger ones.
        lean, width = folder.manifest.own_graph and not session, folder.manifest.width
        if device.card:
            size = 1 if folder.manifest.precision == "fp16" else 2
            self._budget = min(GPU_BUDGET, device.card.memory // (CARD_BYTES * size)) // width
        else:
            self._budget = min(CPU_BUDGET * (1 if lean else 3) // width, MAX_CPU_TOKENS)
        self._step = 1 if lean and not device.is_gpu else ALIGNMENT
        # Given positions, a model takes padding past its window.
        self._limit = sys.maxsize if folder.manifest.shared_layout else folder.manifest.max_tokens

    def run(self, sequences: Sequences, meter: Meter) -> np.ndarray:
        """The model's output for each reading: [readings, outputs]."""
        outputs = np.empty((sequences.readings, len(self._manifest.outputs) or self._manifest.width), np.float32)
        with self._team.offer(sequences.lengths) if self._team else nullcontext() as together:
            plan = self._plan(sequences.lengths, 1 if together else self.device.workers)
            if together:
                meter.tokens += sum(self._run(together, sequences, *batch, outputs) for batch in plan)
                return outputs
            futures = [self.device.pool.submit(self._run, self._session, sequences, *batch, outputs) for batch in plan]
            try:
                for future in futures:
                    meter.tokens += future.result()
                    meter.on_batch(meter)
            finally:
                for future in futures:
                    future.cancel()
        return outputs

    def _plan(self, lengths: np.ndarray, workers: int) -> Iterator[tuple[np.ndarray, int]]:
        if self._packs:
            return packed_batches(lengths, self._budget, workers)
        gpu = self.device.is_gpu
        budget = self._budget if gpu else min(self._budget, math.ceil(lengths.sum() / workers))
        return batches(lengths, budget, self._step, self._limit, coarse=gpu)

    def _run(self, session: Forward, sequences: Sequences, chosen: np.ndarray, length: int, outputs: np.ndarray) -> int:
        logits = None
        try:
            with VERY_LONG_TURNS if length > VERY_LONG and not self.device.is_gpu else nullcontext():
                batch = sequences.batch(chosen, length)
                batch = bucketed(batch) if self.device.is_gpu else batch
                logits = session.run(batch.feed)[0][wanted := batch.readings >= 0]
        except MemoryError:
            if len(chosen) == 1:
                raise
        if logits is None:  # only here has the exception let go of the failed pass's tensors
            self._budget = min(self._budget, len(chosen) * length // 2)
            return sum(self._run(session, sequences, half, length, outputs) for half in np.array_split(chosen, 2))
        if not np.isfinite(logits).all():
            advice = "Its weights are damaged." if self._manifest.precision == "fp32" else "Use --precision fp32."
            raise FloatingPointError(f"{self._manifest.source} gave NaN or infinite scores. {advice}")
        outputs[batch.readings[wanted]] = logits
        return int(sequences.lengths[chosen].sum())
