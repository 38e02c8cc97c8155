"""Chooses the CPU or a GPU, and holds the workers that run batches on it."""

import ctypes
import logging
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache, cached_property
from typing import Any

from export.errors import UsageError
from export.session import CPU

log = logging.getLogger(__name__)

CUDA = "CUDAExecutionProvider"
CUDA_FIX = (
    'Install the CUDA libraries with pip install ".[cuda]" (they need NVIDIA driver 580 or later), or use --device cpu.'
)


class Device:
    """On a CPU each core runs whole batches of its own, which beats sharing out every operator between cores."""

    def __init__(self, name: str, threads: int | None) -> None:
        self.card = _choose_card(name)
        self.is_gpu = self.card is not None
        self.name = f"cuda:{self.card}" if self.is_gpu else "cpu"
        self.providers: tuple[Any, ...] = CPU if self.card is None else _cuda_providers(self.card)
        self._threads = threads

    @cached_property
    def workers(self) -> int:
        """On a GPU, one lays out a batch while the other waits for its own."""
        return 2 if self.is_gpu else self._threads or cpu_count()

    @cached_property
    def pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.workers, "engine-batch")

    @property
    def nominal_speed(self) -> float:
        """A cautious guess at operations a second. It sizes chunks, so that their edges never depend on the clock."""
        return 1e13 if self.is_gpu else 6e10 * min(self.workers, cpu_count())


@cache
def cpu_count() -> int:
    import joblib  # it honours container limits as well as affinity

    return joblib.cpu_count()


def gpu_count() -> int:
    """Asks the driver, because ONNX Runtime lists CUDA as available on any machine."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return 0
    count = ctypes.c_int()
    return count.value if driver.cuInit(0) == 0 and driver.cuDeviceGetCount(ctypes.byref(count)) == 0 else 0


def _choose_card(name: str) -> int | None:
    match = re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", name)
    if not match:
        raise UsageError(f"--device is {name!r}; it must be auto, cpu, cuda, or one card such as cuda:1.")
    if name == "cpu":
        return None
    card, count = int(match[1] or 0), gpu_count()
    if card < count and _cuda_loads(card):
        return card
    if name != "auto" and card >= count:
        raise UsageError(
            f"--device {name}: found {count} NVIDIA GPUs. "
            "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu."
        )
    if name != "auto":
        raise UsageError(f"--device {name}: ONNX Runtime cannot load CUDA. {CUDA_FIX}")
    if count:
        log.warning("This machine has a GPU, but ONNX Runtime cannot load CUDA, so the CPU is used. %s", CUDA_FIX)
    return None


def _cuda_providers(card: int) -> tuple[Any, ...]:
    # TF32 would round an fp32 model's products to 10 bits.
    return ((CUDA, {"device_id": card, "use_tf32": 0}), *CPU)


def _cuda_loads(card: int) -> bool:
    import onnxruntime
    from onnx import parser

    if CUDA not in onnxruntime.get_available_providers():
        return False
    onnxruntime.preload_dlls()
    probe = parser.parse_model(
        '<ir_version: 9, opset_import: ["": 20]> probe (float[1] x) => (float[1] y) { y = Relu(x) }'
    )
    # A provider that fails to load is dropped without an exception.
    return (
        CUDA in onnxruntime.InferenceSession(probe.SerializeToString(), providers=_cuda_providers(card)).get_providers()
    )
