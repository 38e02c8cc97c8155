"""Spends work on a row only while some pair could still change its prediction.

Every pair has a belief about its exact logit. Its doubt is the chance that it beats the leading label or,
in a multi-label task, that it lies on the other side of its threshold. A doubtful pair moves up one stage.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import special

from engine.predict.agreement.beliefs import Head, Noise, shared_features, usual_features
from engine.predict.agreement.stages import Stage

Ask = Callable[[Stage, np.ndarray], np.ndarray]
"""(stage, wanted) -> that stage's logits where wanted; both [rows, labels]."""

UNKNOWN = 1e3  # the scale of a belief that says nothing
UNFITTED_SHARED_SCALE = 0.75
MAX_LENGTH_FACTOR = 2.0
RARE_TOLERANCE = 0.005  # agreement cannot show that a rare label was missed, so its pairs get no more than this
EXACT_PATIENCE = 2.0  # exact pairs cost more than int8, and usually come in twos


@dataclass(frozen=True)
class Settled:
    logits: np.ndarray  # [rows, labels], the best estimates
    stages: np.ndarray  # [rows, labels], where each came from
    doubt: np.ndarray  # [rows], the modelled chance of a wrong prediction


@dataclass(frozen=True)
class Cascade:
    usual: np.ndarray  # [labels], the mean exact logit
    head: Head | None
    prior: Noise
    kinship: float  # the correlation between the prior's errors on two labels of one row
    shared: Noise | None
    shared_bias: np.ndarray  # [labels]
    int8_scale: float | None
    thresholds: np.ndarray | None  # [labels], as logits; None for single-label
    rare: np.ndarray  # [labels]: too rare in the sample for anything fitted to rule them out
    care: np.ndarray  # [labels]: how much a doubt about each counts; more for the less frequent
    length: float  # of a typical pair
    shortlist: float = 0.0  # the doubt from which a label joins the shared layout
    tolerance: float = 0.0  # the doubt that a settled pair may keep

    def features(self, embeddings: np.ndarray) -> np.ndarray:
        return self.head.features(embeddings) if self.head else usual_features(self.usual, len(embeddings))

    def settle(self, features: np.ndarray, lengths: np.ndarray, shifts: np.ndarray, ask: Ask) -> Settled:
        """`lengths` is [rows]: a typical pair's tokens. `shifts` is [rows, labels]: what a blend adds to each logit.

        A lower tolerance asks for all that a higher one does, in the same order, and then for more.
        """
        location, scale = self.prior.predict(features)
        expected, expected_scale = location.copy(), scale.copy()
        scale[:, self.rare] = UNKNOWN
        stages, doubt = np.zeros(location.shape, np.int8), np.zeros(len(location))
        # A long text costs more to settle and counts no more towards agreement, so it may keep more doubt.
        tolerance = self.tolerance * np.clip(lengths / self.length, 1 / MAX_LENGTH_FACTOR, MAX_LENGTH_FACTOR)[:, None]
        tolerance = np.minimum(tolerance, np.where(self.rare, RARE_TOLERANCE, np.inf))
        if self.shared:  # only once: a second round would pay for the trunk again
            doubts, next_pairs = self._doubts(location + shifts, scale, stages, tolerance)
            wanted = ((doubts > self.shortlist) | self.rare | self._leaders(location + shifts)) & next_pairs.any(
                1, keepdims=True
            )
            wanted[wanted.sum(1) < 3] = False
            logits = ask(Stage.SHARED, wanted)
            fitted = self.shared.predict(shared_features(np.nan_to_num(logits), expected, self.shared_bias))
            location[wanted] = np.where(self.rare, logits, fitted[0])[wanted]
            scale[wanted] = np.where(self.rare, UNFITTED_SHARED_SCALE, fitted[1])[wanted]
            stages[wanted] = Stage.SHARED
        rows = np.arange(len(location))
        while len(rows):
            doubts, next_pairs = self._doubts(location[rows] + shifts[rows], scale[rows], stages[rows], tolerance[rows])
            doubt[rows] = np.minimum(doubts.sum(1), 1)
            wanted = np.zeros(location.shape, bool)
            wanted[rows], rows = next_pairs, rows[next_pairs.any(1)]
            drafts = wanted & (stages < Stage.INT8) & (self.int8_scale is not None)
            for stage, pairs, noise in ((Stage.INT8, drafts, self.int8_scale), (Stage.PAIRS, wanted & ~drafts, 0)):
                if pairs.any():
                    location[pairs], scale[pairs], stages[pairs] = ask(stage, pairs)[pairs], noise, stage
            # A text that surprises upwards or downwards on some labels tends to do so on all.
            seen = stages[rows] >= Stage.INT8
            surprise = ((location[rows] - expected[rows]) / expected_scale[rows] * seen).sum(1, keepdims=True)
            shift = surprise * self.kinship / (1 + (seen.sum(1, keepdims=True) - 1) * self.kinship)
            location[rows] = np.where(
                stages[rows] == Stage.EMBEDDING, expected[rows] + shift * expected_scale[rows], location[rows]
            )
        return Settled(location, stages, doubt)

    def _leaders(self, location: np.ndarray) -> np.ndarray:
        return (np.arange(location.shape[1]) == location.argmax(1)[:, None]) & (self.thresholds is None)

    def _doubts(
        self, location: np.ndarray, scale: np.ndarray, stages: np.ndarray, tolerance: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each pair's doubt, and the pairs to move up next."""
        allowed = tolerance * np.where(stages == Stage.INT8, EXACT_PATIENCE, 1)
        if self.thresholds is not None:
            doubts = special.expit(-np.abs(location - self.thresholds) / (scale + 1e-9)) * (scale > 0)
            return doubts, doubts * self.care > allowed
        rows, leader = np.arange(len(location)), location.argmax(1)
        spread = np.hypot(scale, scale[rows, leader, None])
        doubts = special.expit((location - location[rows, leader, None]) / (spread + 1e-9)) * (spread > 0)
        doubts[rows, leader] = 0
        # A rare label that is still in doubt goes first, whatever other labels are.
        rival = (doubts * self.care + self.rare * (doubts * self.care > allowed)).argmax(1)
        vaguer = np.where(scale[rows, leader] >= scale[rows, rival], leader, rival)
        next_pairs = np.zeros(location.shape, bool)
        next_pairs[rows, vaguer] = doubts[rows, rival] * self.care[rival] > np.minimum(
            allowed[rows, vaguer], np.where(self.rare[rival], allowed[rows, rival], np.inf)
        )
        return doubts, next_pairs


def stage_name(stage: Stage, cascade: Cascade | None) -> str:
    """For `decided_by`. Without an embedding model, the first stage knows only how likely each label usually is."""
    return "prior" if stage is Stage.EMBEDDING and not (cascade and cascade.head) else stage.name.lower()
