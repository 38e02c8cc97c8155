"""The fp32 model behind an int8 one, which settles what int8 is too coarse to decide."""

from threading import Lock

import numpy as np

from engine.runtime import Device, Runner
from export.folder import Manifest, ModelFolder

MEAN_ERRORS = 6  # contenders err more than the average pair, and this covers nearly all of them


def near_tie_margin(int8: Manifest) -> float:
    """Two logits that are nearer than this may be in the wrong order."""
    layouts = [errors for name, errors in (int8.check or {}).items() if name != "text"]
    return MEAN_ERRORS * float(np.mean([errors["mean_logit_error"] for errors in layouts]))


class Arbiter:
    def __init__(self, exact: ModelFolder, int8: Manifest, device: Device) -> None:
        self.margin, self.folder, self._device, self._turn = near_tie_margin(int8), exact, device, Lock()
        self._runner: Runner | None = None

    @property
    def runner(self) -> Runner:
        """It loads at the first near-tie, which a small input may not have."""
        with self._turn:
            self._runner = self._runner or Runner(self.folder, self._device)
            return self._runner
