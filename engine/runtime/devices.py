"""The CPU or a GPU, and the workers that run batches on it."""

import os
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache, cached_property

from export.errors import UsageError


@dataclass(frozen=True)
class Card:
    title: str  # its model and driver
    memory: int  # bytes
    capability: str = ""  # NVIDIA's compute capability, such as 8.0


@dataclass(frozen=True)
class Device:
    """On a CPU each core runs whole batches of its own, which beats sharing out every operator between cores."""

    kind: str = "cpu"  # or cuda, or mps
    threads: int | None = None
    index: int = 0
    card: Card | None = None
    cards: int = 1  # from `index` on. `card` is then the one with the least memory.

    @classmethod
    def of_cards(cls, cards: Sequence[Card], index: int | None, threads: int | None) -> "Device":
        """One of a machine's NVIDIA cards, or without an `index` all of them."""
        if index is not None:
            return cls("cuda", threads, index, cards[index])
        return cls("cuda", threads, 0, min(cards, key=lambda card: card.memory), len(cards))

    def each(self) -> list["Device"]:
        return [replace(self, index=self.index + offset, cards=1) for offset in range(self.cards)]

    @property
    def is_gpu(self) -> bool:
        return self.card is not None

    @property
    def name(self) -> str:
        return f"cuda:{'all' if self.cards > 1 else self.index}" if self.kind == "cuda" else self.kind

    @cached_property
    def workers(self) -> int:
        """On a GPU, one runs a batch while the others lay out theirs."""
        return 3 * self.cards if self.is_gpu else self.threads or cpu_count()

    @property
    def pool(self) -> ThreadPoolExecutor:
        return _pool(self, os.getpid())

    @property
    def nominal_speed(self) -> float:
        """A cautious guess at operations a second. It sizes chunks, so that their edges never depend on the clock."""
        return {"cuda": 1e13 * self.cards, "mps": 1e12}.get(self.kind) or 6e10 * min(self.workers, cpu_count())


@cache
def _pool(device: Device, process: int) -> ThreadPoolExecutor:
    """A forked process inherits none of its parent's threads, so it gets a pool of its own."""
    return ThreadPoolExecutor(device.workers, "engine-batch")


@cache
def cpu_count() -> int:
    import joblib  # it honours container limits as well as affinity

    return joblib.cpu_count()


def multiplies_bytes() -> bool:
    """Whether this processor has x86's VNNI or ARM's dot product, which nearly double int8's speed."""
    from numpy._core._multiarray_umath import __cpu_features__ as has

    return bool(has.get("AVX512VNNI") or has.get("ASIMDDP"))


def parse_device(name: str) -> tuple[str, int | None]:
    """The kind that --device asks for, and the card's index: None for all of them."""
    match = re.fullmatch(r"auto|cpu|mps|cuda(?::(\d+|all))?", name)
    if not match:
        raise UsageError(
            f"--device is {name!r}; it must be auto, cpu, cuda, one card such as cuda:1, cuda:all, or mps."
        )
    return name.partition(":")[0], None if match[1] == "all" else int(match[1] or 0)
