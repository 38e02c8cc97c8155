"""The CPU or a GPU, and the workers that run batches on it."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cache, cached_property

from export.errors import UsageError


@dataclass(frozen=True)
class Card:
    title: str  # its model and driver
    memory: int  # bytes


@dataclass(frozen=True)
class Device:
    """On a CPU each core runs whole batches of its own, which beats sharing out every operator between cores."""

    kind: str = "cpu"  # or cuda, or mps
    threads: int | None = None
    index: int = 0
    card: Card | None = None

    @property
    def is_gpu(self) -> bool:
        return self.card is not None

    @property
    def name(self) -> str:
        return f"cuda:{self.index}" if self.kind == "cuda" else self.kind

    @cached_property
    def workers(self) -> int:
        """On a GPU, one runs a batch while the others lay out theirs."""
        return 3 if self.is_gpu else self.threads or cpu_count()

    @property
    def pool(self) -> ThreadPoolExecutor:
        return _pool(self, os.getpid())

    @property
    def nominal_speed(self) -> float:
        """A cautious guess at operations a second. It sizes chunks, so that their edges never depend on the clock."""
        return {"cuda": 1e13, "mps": 1e12}.get(self.kind) or 6e10 * min(self.workers, cpu_count())


@cache
def _pool(device: Device, process: int) -> ThreadPoolExecutor:
    """A forked process inherits none of its parent's threads, so it gets a pool of its own."""
    return ThreadPoolExecutor(device.workers, "engine-batch")


@cache
def cpu_count() -> int:
    import joblib  # it honours container limits as well as affinity

    return joblib.cpu_count()


def parse_device(name: str) -> tuple[str, int]:
    """The kind that --device asks for, and the card's index."""
    match = re.fullmatch(r"auto|cpu|mps|cuda(?::(\d+))?", name)
    if not match:
        raise UsageError(f"--device is {name!r}; it must be auto, cpu, cuda, one card such as cuda:1, or mps.")
    return name.partition(":")[0], int(match[1] or 0)
