"""The scorers of a cascade, from the cheapest to the exact one, and what each costs in tokens."""

import logging
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property

import numpy as np

from engine.embedding import Embedder, embedder_for
from engine.models import resolve
from engine.runner import Meter, Runner
from engine.scoring import Arranger, Premises, Scorer
from engine.settings import Layout, Settings
from engine.task import Task
from export.errors import UsageError

log = logging.getLogger(__name__)

INT8_COST = 0.62  # of a token, against fp32
SHARED_COST = 1.05  # its sequences are longer


class Stage(IntEnum):
    """`decided_by` holds these names in lower case, or `exact` for a row of which every pair was scored exactly."""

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

    def pairs(self, lengths: np.ndarray) -> np.ndarray:
        """The tokens of a typical pair, for texts of these lengths."""
        return lengths + self.pair_lengths.mean()

    def of(self, stage: Stage, wanted: np.ndarray, lengths: np.ndarray) -> float:
        """`wanted` is [rows, labels], and `lengths` the rows' tokens."""
        if stage is Stage.SHARED:
            trunk = lengths + self.pair_lengths[0] - self.branch_lengths[0] + 1
            return SHARED_COST * self.draft * float(wanted.any(1) @ trunk + wanted.sum(0) @ self.branch_lengths)
        tokens = float(wanted.sum(1) @ lengths + wanted.sum(0) @ self.pair_lengths)
        return tokens * (self.draft if stage is Stage.INT8 else 1)


class Stages:
    """Each loads on first use. A stage that this model or machine cannot have is None."""

    def __init__(self, task: Task, settings: Settings, exact: Scorer) -> None:
        self.task, self._settings, self.exact = task, settings, exact

    @cached_property
    def int8(self) -> Scorer | None:
        manifest, device = self.exact.arranger.manifest, self.exact.runner.device
        if device.is_gpu or not manifest.own_graph or manifest.precision != "fp32":
            return None
        try:
            folder = resolve(replace(self._settings, agreement=None, plan=None, precision="int8"))
        except UsageError as error:
            log.warning("The plan does without int8. %s", error)
            return None
        return self._variant(replace(self.exact, runner=Runner(folder, device)), "pair")

    @cached_property
    def shared(self) -> Scorer | None:
        return self._variant(self.int8 or self.exact, "shared") if self.exact.arranger.manifest.shared_layout else None

    @cached_property
    def embedder(self) -> Embedder | None:
        try:
            return Embedder(embedder_for(self.exact.runner.folder), self.exact.runner.device)
        except UsageError as error:
            log.warning("The plan does without an embedding model. %s", error)
            return None

    def identity(self) -> list[object]:
        drafts = [scorer and scorer.identity(self.task.hypotheses) for scorer in (self.exact, self.int8, self.shared)]
        return [*drafts, self.embedder and self.embedder.manifest.fingerprint]

    def prices(self) -> Prices:
        model, hypotheses = self.exact.arranger.manifest, self.task.hypotheses
        small = self.embedder.manifest if self.embedder else None
        pairs, branches = (scorer.arranger.prepare(hypotheses) for scorer in (self.exact, self.shared or self.exact))
        return Prices(
            embedding=small.layers * small.width**2 / (model.layers * model.width**2) if small else 0,
            draft=INT8_COST if self.int8 else 1,
            pair_lengths=pairs.lengths + pairs.frame.size,
            branch_lengths=branches.branch_lengths,
        )

    def score(self, stage: Stage, premises: Premises, wanted: np.ndarray, meter: Meter) -> np.ndarray:
        scorer = self.exact if stage is Stage.PAIRS else self.int8 if stage is Stage.INT8 else self.shared
        assert scorer, "a plan uses only stages that exist"
        return scorer.score(premises, self.task.hypotheses, wanted, meter)

    def embed(self, premises: Premises, meter: Meter) -> np.ndarray:
        return self.embedder.embed(premises.items, meter) if self.embedder else np.zeros((len(premises), 0), np.float32)

    def lengths(self, premises: Premises) -> np.ndarray:
        """How many tokens of each premise the model reads."""
        arranger = self.exact.arranger
        lengths = np.array([len(item.ids) for item in premises.tokens(list(range(len(premises))), arranger.tokenizer)])
        return np.minimum(lengths, arranger.manifest.max_tokens) if arranger.truncate else lengths

    def _variant(self, scorer: Scorer, layout: Layout) -> Scorer:
        arranger = self.exact.arranger
        return replace(
            scorer, arranger=Arranger(scorer.runner.folder.manifest, arranger.tokenizer, layout, arranger.truncate)
        )
