"""The scorers of a cascade, from the cheapest to the exact one, and what each costs in tokens."""

import logging
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from engine.model import Embedder, ScoreCache, Scorer, can_use_int8, load_embedder, near_tie_margin, resolve
from engine.predict.exact import ExactPredictor
from engine.runtime import Meter, Runner, multiplies_bytes
from engine.settings import Settings
from engine.text import Premises
from export.errors import UsageError
from export.identity import digest

log = logging.getLogger(__name__)

INT8_COST = {True: 0.38, False: 0.6}  # of a token against fp32, with and without instructions for int8 products


class Stage(IntEnum):
    EMBEDDING = 0
    SHARED = 1
    INT8 = 2
    PAIRS = 3


@dataclass(frozen=True)
class Prices:
    """In tokens of exact scoring."""

    embedding: float  # for each token of the text
    draft: float  # for each token of the shared layout or of int8
    pair_lengths: np.ndarray  # [labels]: what a pair adds to its text
    branch_lengths: np.ndarray  # [labels]
    always_shared: bool = False  # the model was trained in the shared layout, so every stage uses it

    def pairs(self, lengths: np.ndarray) -> np.ndarray:
        """The tokens of a typical pair, for texts of these lengths."""
        return lengths + self.pair_lengths.mean()

    def branch_share(self, lengths: np.ndarray) -> float:
        """What a branch costs, against a pair."""
        return float(self.branch_lengths.mean() / self.pairs(lengths).mean())

    def of(self, stage: Stage, wanted: np.ndarray, lengths: np.ndarray) -> float:
        """`wanted` is [rows, labels], and `lengths` the rows' tokens."""
        if stage is Stage.SHARED or self.always_shared:
            trunk = lengths + self.pair_lengths[0] - self.branch_lengths[0] + 1
            tokens = float(wanted.any(1) @ trunk + wanted.sum(0) @ self.branch_lengths)
        else:
            tokens = float(wanted.sum(1) @ lengths + wanted.sum(0) @ self.pair_lengths)
        return tokens * (1 if stage is Stage.PAIRS else self.draft)


class Stages:
    """Each loads on first use. A stage that this model or machine cannot have is None."""

    def __init__(self, predictor: ExactPredictor, settings: Settings) -> None:
        self.task, self.exact, self.budget = predictor.task, predictor.scorer, predictor.budget
        self._predictor, self._settings = predictor, settings

    @cached_property
    def int8(self) -> Scorer | None:
        if not can_use_int8(self.exact.manifest, self.exact.device, self._settings):
            return None
        try:
            folder = resolve(replace(self._settings, agreement=None, plan=None, precision="int8"))
        except UsageError as error:
            log.warning("The plan does without int8. %s", error)
            return None
        return self.exact.variant(self.exact.layout, Runner(folder, self.exact.device))

    @property
    def near_tie(self) -> float:
        return near_tie_margin(self.int8.manifest) if self.int8 else 0

    @cached_property
    def shared(self) -> Scorer | None:
        is_a_draft = self.exact.manifest.shared_layout and self.exact.layout == "pair"
        return (self.int8 or self.exact).variant("shared") if is_a_draft else None

    @cached_property
    def embedder(self) -> Embedder | None:
        try:
            return self._predictor.embedder or load_embedder(self.exact, self._settings)
        except UsageError as error:
            log.warning("The plan does without an embedding model. %s", error)
            return None

    def identity(self, drafts: bool = True) -> bytes:
        """Without `drafts`, of exact scoring alone."""
        return digest(self._predictor.identity.hex(), drafts and self.models())

    def models(self, *, former: bool = False) -> list[object]:
        scorers = self.exact, self.int8, self.shared
        small = self.embedder and (
            self.embedder.manifest.former_fingerprint if former else self.embedder.manifest.fingerprint
        )
        return [*(scorer and scorer.identity(self.task.hypotheses, former=former) for scorer in scorers), small]

    def prices(self) -> Prices:
        model, hypotheses = self.exact.manifest, self.task.hypotheses
        small = self.embedder.manifest if self.embedder else None
        pairs, branches = (scorer.arranger.prepare(hypotheses) for scorer in (self.exact, self.shared or self.exact))
        return Prices(
            embedding=small.layers * small.width**2 / (model.layers * model.width**2) if small else 0,
            draft=INT8_COST[multiplies_bytes()] if self.int8 else 1,
            pair_lengths=pairs.lengths + pairs.frame.size,
            branch_lengths=branches.branch_lengths,
            always_shared=self.exact.layout == "shared",
        )

    def score(
        self, stage: Stage, premises: Premises, wanted: np.ndarray, meter: Meter, memory: ScoreCache | None = None
    ) -> np.ndarray:
        scorer = self.exact if stage is Stage.PAIRS else self.int8 if stage is Stage.INT8 else self.shared
        assert scorer, "a plan uses only stages that exist"
        return scorer.remembering(memory).score(premises, self.task.hypotheses, wanted, meter)

    def shifts(self, premises: Premises, meter: Meter, memory: ScoreCache | None = None) -> np.ndarray:
        """What the task's blend adds to each logit. It needs no stage, so the cascade knows it exactly."""
        return self._predictor.remembering(memory).shifts(premises, meter)

    def embed(self, premises: Premises, meter: Meter) -> np.ndarray:
        return self.embedder.embed(premises, meter) if self.embedder else np.zeros((len(premises), 0), np.float32)

    def lengths(self, premises: Premises) -> np.ndarray:
        return self.exact.arranger.lengths(premises)
