"""Runs laid-out sequences on a CPU or a GPU. Uses `text`."""

from engine.runtime.batching import ALIGNMENT, batches
from engine.runtime.cuda import find_driver, memory_in_use
from engine.runtime.devices import Card, Device, cpu_count, multiplies_bytes, parse_device
from engine.runtime.runner import Cards, Meter, Runner
from engine.runtime.runtimes import Runtime, all_runtimes, find_runtime
