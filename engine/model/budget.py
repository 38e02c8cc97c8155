"""How much work is done between two saves. It rests on token counts, never on the clock."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from engine.model.scorer import Scorer
from engine.text import ON_CPU, Premise

CHUNK_SECONDS = 25  # at the device's nominal speed
BYTES_A_TOKEN = 4.5


@dataclass(frozen=True)
class ChunkBudget:
    tokens: float
    labels: int
    readings: float  # how many times a premise is read
    overhead: float  # the hypotheses' tokens for each premise

    @classmethod
    def of(cls, scorer: Scorer, hypotheses: tuple[str, ...]) -> "ChunkBudget":
        operations = 24 * scorer.manifest.layers * scorer.manifest.width**2  # for one token
        branches = scorer.arranger.prepare(hypotheses).branch_lengths
        overhead = float(branches.sum())
        readings = len(branches) if scorer.layout == "pair" else 1 + overhead / ON_CPU.most
        return cls(CHUNK_SECONDS * scorer.device.nominal_speed / operations, len(hypotheses), readings, overhead)

    def scaled(self, share: float) -> "ChunkBudget":
        """For a run that does this share of the work."""
        return replace(self, readings=self.readings * share, overhead=self.overhead * share)

    def cost(self, premise: Premise) -> float:
        return len(premise.string.encode()) / BYTES_A_TOKEN * self.readings + self.overhead

    def pieces(self, premises: Sequence[Premise], shares: np.ndarray | float = 1) -> list[np.ndarray]:
        """The premises' numbers, in runs of about one budget. `shares` is how many of the labels each is scored for."""
        spent = np.cumsum(np.array([self.cost(premise) for premise in premises]) * shares) // self.tokens
        return np.split(np.arange(len(premises)), np.flatnonzero(np.diff(spent)) + 1) if premises else []
