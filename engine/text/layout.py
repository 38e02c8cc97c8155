"""Lays windows and hypotheses out as the model's input.

pair:    [CLS] text [SEP] hypothesis [SEP], once for each hypothesis.
shared:  a trunk, [CLS] text [SEP], that sees only itself; then branches, [CLS] hypothesis [SEP], that see themselves
         and the trunk after its [CLS]. Every token has the position and type that it would have in the pair.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from engine.settings import Layout
from engine.text.tokens import Frame
from engine.text.windows import ranges

MIN_SAVING = 16  # tokens a text. A prefix in the trunk moves the scores, so it has to be worth that.
TRUNK, PADDING = 0, -1


@dataclass(frozen=True)
class Grouping:
    """How many branches follow one trunk. It changes the cost, and no score."""

    parity: int  # a token's attention costs as much as the rest of its layer in a sequence of about this length
    most: int  # branch tokens in one sequence; attention's memory grows with the square of the length


ON_CPU, ON_GPU = Grouping(1200, 384), Grouping(270, 384)
IN_BLOCKS = Grouping(20_000, 768)  # where branches cost each other nothing


@dataclass(frozen=True)
class Batch:
    feed: dict[str, np.ndarray]
    readings: np.ndarray  # [batch × queries]: which reading each row of logits belongs to; -1 for padding


class Hypotheses:
    """Tokenized hypotheses, ready to follow any trunk."""

    def __init__(
        self, tokens: Sequence[np.ndarray], frame: Frame, layout: Layout, trained_prefix: list[int] | None = None
    ) -> None:
        self.frame, self.shared = frame, layout == "shared"
        self.lengths = np.array([len(ids) for ids in tokens])
        # First words that all hypotheses share join the trunk, and are read once.
        self.prefix = _prefix(tokens, trained_prefix) if self.shared else tokens[0][:0]
        self.own_head = frame.head if self.shared else frame.head[:0]
        branches = [np.concatenate([self.own_head, ids[len(self.prefix) :], frame.tail]) for ids in tokens]
        self.ids = np.concatenate(branches)
        self.branch_lengths = np.array([len(branch) for branch in branches])


class Sequences:
    """The sequences for a set of readings, built a batch at a time."""

    def __init__(
        self,
        windows: Sequence[np.ndarray],
        hypotheses: Hypotheses,
        window: np.ndarray,
        hypothesis: np.ndarray,
        grouping: Grouping,
    ) -> None:
        """`window` and `hypothesis` are [readings]."""
        self._hypotheses, frame = hypotheses, hypotheses.frame
        ending = np.concatenate([frame.middle, hypotheses.prefix])
        self._ids = np.concatenate([hypotheses.ids, *(piece for ids in windows for piece in (frame.head, ids, ending))])
        trunk_lengths = np.array([len(ids) for ids in windows]) + len(frame.head) + len(ending)
        # A piece is a branch or a trunk: a range of `_ids`.
        self._piece_lengths = np.concatenate([hypotheses.branch_lengths, trunk_lengths])
        self._piece_starts = np.cumsum(self._piece_lengths) - self._piece_lengths

        self.readings = len(window)
        self.order = np.argsort(window, kind="stable")
        window, self._branch = window[self.order], hypothesis[self.order]
        branch_lengths = hypotheses.branch_lengths[self._branch]
        self._first = (
            _group(window, trunk_lengths, branch_lengths, grouping) if hypotheses.shared else np.arange(len(window))
        )
        self._count = np.diff(self._first, append=len(window))
        self._trunk = window[self._first] + len(hypotheses.branch_lengths)
        self.lengths: np.ndarray = self._piece_lengths[self._trunk] + np.add.reduceat(branch_lengths, self._first)

    def batch(self, chosen: np.ndarray, length: int) -> Batch:
        """The sequences `chosen`, padded to `length`."""
        hypotheses, frame, count = self._hypotheses, self._hypotheses.frame, self._count[chosen]
        # [batch, 1 + queries]: the trunk, then the branches.
        used = np.arange(count.max()) < count[:, None]
        slots = np.where(used, self._first[chosen, None] + np.arange(count.max()), 0)
        pieces = np.column_stack([self._trunk[chosen], self._branch[slots]])
        sizes = self._piece_lengths[pieces]
        sizes[:, 1:] *= used
        real = np.arange(length) < self.lengths[chosen, None]

        def spread(values: np.ndarray, padding: int) -> np.ndarray:
            array = np.full(real.shape, padding, np.int64)
            array[real] = values
            return array

        flat_sizes, trunk_sizes = sizes.ravel(), sizes[:, :1]
        offset = spread(ranges(np.zeros_like(flat_sizes), flat_sizes), 0)
        branch = spread(np.repeat(np.indices(sizes.shape)[1].ravel(), flat_sizes), PADDING)
        continues = (branch > TRUNK) & (offset >= len(hypotheses.own_head))
        positions = offset + continues * (trunk_sizes - len(hypotheses.own_head))
        readout, attends = np.zeros(used.shape, np.int64), np.broadcast_to(real[:, None, :], (*real.shape, length))
        if hypotheses.shared:
            readout = (np.cumsum(sizes, 1) - sizes)[:, 1:] * used
            visible_trunk = (branch == TRUNK) & (offset >= len(frame.head))
            attends = (branch[:, :, None] == branch[:, None, :]) | visible_trunk[:, None, :]
        feed = {
            "input_ids": spread(self._ids[ranges(self._piece_starts[pieces].ravel(), flat_sizes)], frame.pad),
            "position_ids": positions,
            "token_type_ids": (positions >= trunk_sizes - len(hypotheses.prefix)) * frame.hypothesis_type,
            "attention_mask": real,
            "attends": attends,
            "readout": readout,
        }
        return Batch(feed, np.where(used, self.order[slots], -1).ravel())


def _prefix(tokens: Sequence[np.ndarray], trained: list[int] | None) -> np.ndarray:
    """A trained model keeps as much of its own prefix as all these hypotheses have, and takes no other."""
    if trained is not None:
        return _common_start([*tokens, np.array([*trained, -1], tokens[0].dtype)])
    # The last common token stays in the branches. It joins the label to the sentence, and accuracy falls without it.
    prefix = _common_start(tokens)[:-1]
    return prefix if len(prefix) * (len(tokens) - 1) >= MIN_SAVING else prefix[:0]


def _common_start(tokens: Sequence[np.ndarray]) -> np.ndarray:
    """It leaves each at least one token."""
    most = max(min(map(len, tokens)) - 1, 0)
    starts = np.array([ids[:most] for ids in tokens])
    return starts[0][: np.cumprod((starts == starts[0]).all(0)).sum()]


def _group(window: np.ndarray, trunk_lengths: np.ndarray, branch_lengths: np.ndarray, grouping: Grouping) -> np.ndarray:
    """The first reading of each sequence. More groups repeat the trunk more often; fewer make attention dearer."""
    totals = np.bincount(window, branch_lengths, len(trunk_lengths)).astype(np.int64)
    best = np.sqrt(trunk_lengths * (trunk_lengths + grouping.parity))
    groups = np.maximum(np.rint(totals / best), np.ceil(totals / grouping.most)).astype(np.int64)
    before = np.cumsum(branch_lengths) - branch_lengths - (np.cumsum(totals) - totals)[window]
    group = before * groups[window] // totals[window]
    return np.flatnonzero(np.diff(window, prepend=-1) | np.diff(group, prepend=-1))
