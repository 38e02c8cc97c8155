"""MixText (Chen, Yang and Yang 2020), with the multi-label form and the groups of Bhatia, Lau and Baldwin.

A supervised model guesses labels for unlabelled texts. It is then trained on mixtures of two texts' hidden states,
towards the same mixture of their labels, and guesses again.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from export.errors import UsageError
from training.learning.guessing import Guesses
from training.learning.objectives import Examples, cross_entropy
from training.model import Mix, Student

ROUNDS = 2
UNLABELLED_A_ROW = 3
BETA = 0.2
DEPTHS = (7 / 12, 9 / 12, 1.0)  # where states are mixed, as shares of the layers
GROUP_WEIGHT = 0.8


def require_mixable(student: Student) -> None:
    if not student.network.architecture:
        raise UsageError("mixtext takes a DeBERTa-v2/v3, BERT, DistilBERT, RoBERTa or XLM-R checkpoint.")


@dataclass(frozen=True)
class MixText:
    student: Student
    examples: Examples
    guesses: Guesses
    groups: list[str | None]  # each label's; empty to do without

    @cached_property
    def sizes(self) -> np.ndarray:
        lengths = np.minimum(self.student.lengths(self.examples.premises), self.student.manifest.max_tokens)
        return lengths * (1 + UNLABELLED_A_ROW)

    def loss(self, rows: np.ndarray, random: np.random.Generator, progress: float) -> Tensor:
        student, guesses, tensor = self.student, self.guesses, self.student.network.tensor
        others = self._beside(np.tile(rows, UNLABELLED_A_ROW), random)
        texts = [own[random.integers(len(own))] for own in (guesses.versions[row] for row in others)]
        targets = tensor(np.vstack([self.examples.targets[rows], guesses.targets[others]]).astype(float))

        weight, partners = float(random.beta(BETA, BETA)), random.permutation(len(targets))
        mix = Mix(max(round(random.choice(DEPTHS) * student.manifest.layers), 1), partners, max(weight, 1 - weight))
        logits = student.network(student.windows([*self.examples.take(rows).items, *texts], random), mix)
        is_labelled = np.arange(len(logits)) < len(rows)
        logits = logits + tensor(is_labelled[:, None] * np.asarray(self.examples.offsets, float))
        targets = mix.weight * targets + (1 - mix.weight) * targets[tensor(partners)]
        # Cross-entropy has the gradient of the KL divergence from the guesses.
        losses = cross_entropy(logits, targets, self.examples.multi_label)
        losses = losses + GROUP_WEIGHT * self._group_loss(logits, targets)
        return (losses * tensor(np.where(is_labelled, 1, 1 / UNLABELLED_A_ROW))).sum()

    @cached_property
    def _ranks(self) -> np.ndarray:
        """Each labelled row's rank by length, from 0 to 1."""
        return np.argsort(np.argsort(self.sizes, kind="stable")) / len(self.sizes)

    def _beside(self, rows: np.ndarray, random: np.random.Generator) -> list[int]:
        """An unlabelled text of about each row's length: mixed texts are padded to one."""
        ranks = self._ranks[rows] + random.random(len(rows)) / len(self._ranks)
        return (ranks * len(self.guesses.targets)).astype(int).tolist()

    def _group_loss(self, logits: Tensor, targets: Tensor) -> Tensor | float:
        """A group holds where any of its labels does. A label with no group is one of its own."""
        if not any(self.groups):
            return 0.0
        names = [group or index for index, group in enumerate(self.groups)]
        members = [[index for index, own in enumerate(names) if own == name] for name in dict.fromkeys(names)]
        logits = torch.stack([logits[:, some].logsumexp(1) for some in members], 1)
        targets = torch.stack([targets[:, some].sum(1).clamp(max=1) for some in members], 1)
        return cross_entropy(logits, targets, self.examples.multi_label)
