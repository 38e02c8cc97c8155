"""On a model's first use on a GPU, compares a few pairs with the CPU's fp32."""

import logging
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import onnxruntime

from engine.model.calibration import shipped_sample
from engine.runtime import Device, Meter, Runner
from engine.settings import Layout
from engine.text import Arranger, Premises, Tokenizer
from export.check import MAX_MEAN_ERROR
from export.errors import UsageError
from export.folder import ModelFolder
from export.identity import digest
from export.store import cache_root

log = logging.getLogger(__name__)

TEXTS = [0, 2, 3, 4, 5]  # of the shipped sample: one that fills the window, one of middling length, three short
HYPOTHESES = 3
# For the mean over each text's pairs, so that short texts cannot hide a fault in long ones.
MAX_ERROR = 3 * MAX_MEAN_ERROR["fp16"]


def check_gpu(runner: Runner, tokenizer: Tokenizer, reference: Callable[[], ModelFolder]) -> None:
    manifest, device = runner.folder.manifest, runner.device
    key = digest(manifest.fingerprint, device.card and device.card.title, onnxruntime.__version__)
    passed = cache_root() / "gpu-checks" / key.hex()[:32]
    if passed.exists():
        return
    log.info("Checking %s on %s against the CPU. This happens once.", manifest.source, device.name)
    cpu = Runner(reference(), Device(threads=device.threads))
    layouts: list[Layout] = ["pair", "shared"] if manifest.shared_layout else ["pair"]
    for layout in layouts:
        error = _worst_error(runner, cpu, Arranger(manifest, tokenizer, layout, truncate=True))
        if error > MAX_ERROR:
            advice = "--precision fp32, or " if manifest.precision == "fp16" else ""
            raise UsageError(
                f"{manifest.source} gives wrong numbers on {device.name}: in the {layout} layout its logits are off "
                f"by {error:.2f}, and the limit is {MAX_ERROR:.2f}. Use {advice}the other --runtime, or --device cpu."
            )
    with suppress(OSError):  # with a read-only cache, every run checks
        passed.parent.mkdir(parents=True, exist_ok=True)
        passed.touch()


def _worst_error(gpu: Runner, cpu: Runner, arranger: Arranger) -> float:
    sample = shipped_sample()
    premises, wanted = Premises([sample.premises[row] for row in TEXTS]), np.ones((len(TEXTS), HYPOTHESES), bool)
    sequences, _ = arranger.arrange(premises, sample.hypotheses[:HYPOTHESES], wanted)
    errors = np.abs(gpu.run(sequences, Meter()) - cpu.run(sequences, Meter()))
    return float(errors.reshape(len(TEXTS), -1).mean(1).max())
