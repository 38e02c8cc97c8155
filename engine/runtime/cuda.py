"""Finds out whether ONNX Runtime can use an NVIDIA GPU, and says why not."""

import ctypes
import io
import logging
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout
from dataclasses import dataclass

import onnxruntime

from engine.runtime.devices import Card, Device, parse_device
from export.errors import UsageError
from export.session import CUDA, providers

log = logging.getLogger(__name__)

INSTALL = 'Install the CUDA libraries with pip install ".[cuda]"'
OTHER_RUNTIME = 'use --runtime torch (pip install ".[train]", with a torch built for your driver)'
DRIVER = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
FOR_CUDA_12 = 'pip install "onnxruntime-gpu[cuda,cudnn]==1.26.0"'  # the last release built for it
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76  # of CUdevice_attribute
NO_DEVICE = 100  # CUDA_ERROR_NO_DEVICE
STUB_LIBRARY = 34  # CUDA_ERROR_STUB_LIBRARY: the toolkit is installed, and no driver is


@dataclass(frozen=True)
class Driver:
    cards: tuple[Card, ...] = ()
    version: int = 0  # the newest CUDA that it supports
    error: int = 0  # of a driver that is installed but does not start


def choose_device(name: str, threads: int | None) -> Device:
    """Only `auto` ever falls back to the CPU."""
    kind, index = parse_device(name)
    if kind == "mps":
        raise UsageError("ONNX Runtime cannot use an Apple GPU. Add --runtime torch.")
    driver = Driver() if kind == "cpu" else find_driver()
    indexes = range(len(driver.cards)) if index is None else [index]
    if (index or 0) >= len(driver.cards) and not driver.error:
        if kind == "cuda":
            raise UsageError(
                f"--device {name}: found {len(driver.cards)} NVIDIA GPUs. "
                "Check nvidia-smi and CUDA_VISIBLE_DEVICES, or use --device cpu."
            )
    elif not (obstacle := _obstacle(driver, indexes)):
        return Device.of_cards(driver.cards, index, threads)
    elif kind == "cuda":
        raise UsageError(f"--device {name}: {obstacle}")
    else:
        log.warning("This machine's GPU cannot be used, so the CPU is. %s", obstacle)
    return Device("cpu", threads)


def find_driver() -> Driver:
    """Asks NVIDIA's library, because ONNX Runtime lists CUDA as available on any machine."""
    try:
        library = ctypes.CDLL(DRIVER)
    except OSError:
        return Driver()
    if status := library.cuInit(0):
        return Driver(error=0 if status in (NO_DEVICE, STUB_LIBRARY) else status)
    count, version, cards = ctypes.c_int(), ctypes.c_int(), []
    library.cuDeviceGetCount(ctypes.byref(count))
    library.cuDriverGetVersion(ctypes.byref(version))
    for index in range(count.value):
        handle, memory, title = ctypes.c_int(), ctypes.c_size_t(), ctypes.create_string_buffer(256)
        library.cuDeviceGet(ctypes.byref(handle), index)
        library.cuDeviceGetName(title, len(title), handle)
        library.cuDeviceTotalMem_v2(ctypes.byref(memory), handle)
        major, minor = ctypes.c_int(), ctypes.c_int()
        library.cuDeviceGetAttribute(ctypes.byref(major), CAPABILITY_MAJOR, handle)
        library.cuDeviceGetAttribute(ctypes.byref(minor), CAPABILITY_MINOR, handle)
        name = f"{title.value.decode()}, CUDA {version.value // 1000}"
        cards.append(Card(name, memory.value, f"{major.value}.{minor.value}"))
    return Driver(tuple(cards), version.value // 1000)


def memory_in_use(device: Device) -> int:
    """Bytes on its NVIDIA cards, whoever holds them."""
    library, used = ctypes.CDLL(DRIVER), 0
    library.cuInit(0)
    for own in device.each():
        handle, context, free, total = ctypes.c_int(), ctypes.c_void_p(), ctypes.c_size_t(), ctypes.c_size_t()
        library.cuDeviceGet(ctypes.byref(handle), own.index)
        library.cuDevicePrimaryCtxRetain(ctypes.byref(context), handle)  # the one that both runtimes use
        library.cuCtxPushCurrent_v2(context)
        library.cuMemGetInfo_v2(ctypes.byref(free), ctypes.byref(total))
        library.cuCtxPopCurrent_v2(ctypes.byref(context))
        used += total.value - free.value
    return used


def _obstacle(driver: Driver, indexes: Sequence[int]) -> str | None:
    """The cause and the fix."""
    if driver.error:
        return f"The NVIDIA driver does not start (CUDA error {driver.error}). Check nvidia-smi."
    if CUDA not in onnxruntime.get_available_providers():
        return (
            "The installed ONNX Runtime has no CUDA provider. Run pip uninstall onnxruntime onnxruntime-gpu, "
            f'then pip install ".[cuda]"; or {OTHER_RUNTIME}.'
        )
    needed = int((getattr(onnxruntime, "cuda_version", "") or "0").partition(".")[0])
    if driver.version < needed:
        fix = f"Run {FOR_CUDA_12}" if driver.version == 12 else f"Update the driver, or {OTHER_RUNTIME}"
        return (
            f"The NVIDIA driver supports CUDA {driver.version}, and ONNX Runtime {onnxruntime.__version__} needs "
            f"CUDA {needed}. {fix}."
        )
    with redirect_stdout(io.StringIO()) as printed:  # standard output may be carrying our results
        onnxruntime.preload_dlls()
        onnxruntime.set_default_logger_severity(3)  # or each session would warn that it finds no plugin for the card
        failures = ((driver.cards[index], failure) for index in indexes if (failure := _probe(index)))
        card, failure = next(failures, (None, ""))
    if card is None:
        return None
    if re.search("no kernel image|ARCH_MISMATCH", failure, re.IGNORECASE):
        return (
            f"ONNX Runtime {onnxruntime.__version__} has no code for this card ({card.title}), whose compute "
            f'capability is {card.capability}. Use --runtime torch (pip install ".[train]", with a torch built for it).'
        )
    cause = next((line for line in printed.getvalue().splitlines() if line.startswith("Failed")), failure)
    return f"ONNX Runtime cannot load CUDA ({cause.strip()[:300]}). {INSTALL}, or {OTHER_RUNTIME}."


def _probe(index: int) -> str | None:
    import numpy as np
    from onnx import parser

    # First a kernel of ONNX Runtime's own, which fails on a card that it was not built for. Then an operator from
    # cuBLAS, and one from cuDNN, which loads only when it is first needed.
    graph = """<ir_version: 9, opset_import: ["": 20]> probe (float[8, 8] x) => (float[1, 1] y) {
        own = Erf(x)
        product = MatMul(own, x)
        y = ReduceMax(product)
    }"""
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1  # left unset, it pins threads to cores that a Slurm job may not have
    try:
        session = onnxruntime.InferenceSession(
            parser.parse_model(graph).SerializeToString(), options, providers(index), enable_fallback=False
        )
        session.run(None, {"x": np.ones((8, 8), np.float32)})
    except Exception as error:  # ONNX Runtime's exceptions share no base class
        return str(error).rpartition("Status Message: ")[2]
    # A provider that fails to load is dropped without an exception.
    return None if CUDA in session.get_providers() else "its CUDA provider did not start"
