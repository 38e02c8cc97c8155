"""MixText (Chen, Yang and Yang 2020), with the multi-label form and the groups of Bhatia, Lau and Baldwin.

The model guesses labels for unlabelled texts. It is then trained on mixtures of two texts' hidden states,
towards the same mixture of their labels.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from engine.text import Premise, Premises
from export.errors import UsageError
from training.learning.objectives import Examples, cross_entropy
from training.learning.unlabelled import Unlabelled
from training.model import Mix, Student

TEMPERATURE = 0.6
BETA = 0.2
DEPTHS = (7 / 12, 9 / 12, 1.0)  # where states are mixed, as shares of the layers
ENTROPY_WEIGHT = 0.8
GROUP_WEIGHT = 0.8


@dataclass(frozen=True)
class MixText:
    student: Student
    examples: Examples
    corpus: Unlabelled
    groups: list[str | None]  # each label's; empty to do without

    def __post_init__(self) -> None:
        if not self.student.network.architecture:
            raise UsageError("mixtext takes a DeBERTa-v2/v3, BERT, DistilBERT, RoBERTa or XLM-R checkpoint.")

    @cached_property
    def sizes(self) -> np.ndarray:
        lengths = np.minimum(self.student.lengths(self.examples.premises), self.student.manifest.max_tokens)
        return lengths * (2 + max(map(len, self.corpus.paraphrases)))

    def loss(self, rows: np.ndarray, random: np.random.Generator, progress: float) -> Tensor:
        student, multi_label, tensor = self.student, self.examples.multi_label, self.student.network.tensor
        versions = [[self.corpus.premises[row], *self.corpus.paraphrases[row]] for row in self._beside(rows, random)]
        others = [premise for own in versions for premise in own]
        guesses = self._guess(others, [len(own) for own in versions], random)
        targets = torch.cat([tensor(self.examples.targets[rows].astype(float)), guesses])

        weight, partners = float(random.beta(BETA, BETA)), random.permutation(len(targets))
        mix = Mix(max(round(random.choice(DEPTHS) * student.manifest.layers), 1), partners, max(weight, 1 - weight))
        logits = student.network(student.windows([*self.examples.take(rows).items, *others], random), mix)
        logits = logits + tensor(
            (np.arange(len(logits)) < len(rows))[:, None] * np.asarray(self.examples.offsets, float)
        )
        targets = mix.weight * targets + (1 - mix.weight) * targets[tensor(partners)]

        # Cross-entropy has the gradient of the KL divergence from the guesses.
        losses = cross_entropy(logits, targets, multi_label) + GROUP_WEIGHT * self._group_loss(logits, targets)
        entropy = cross_entropy(logits[len(rows) :], self._scores(logits[len(rows) :]), multi_label)
        # Early guesses are noise, so their weight grows from nothing.
        unsupervised = progress * (losses[len(rows) :] + ENTROPY_WEIGHT * entropy).mean()
        return losses[: len(rows)].sum() + len(rows) * unsupervised

    @cached_property
    def _by_length(self) -> tuple[np.ndarray, np.ndarray]:
        """Each labelled row's rank by length, from 0 to 1, and the corpus's rows in that order."""
        ranks = np.argsort(np.argsort(self.sizes, kind="stable")) / len(self.sizes)
        return ranks, np.argsort(self.student.lengths(Premises(self.corpus.premises)), kind="stable")

    def _beside(self, rows: np.ndarray, random: np.random.Generator) -> list[int]:
        """An unlabelled text of about each row's length: mixed texts are padded to one."""
        ranks, order = self._by_length
        return order[((ranks[rows] + random.random(len(rows)) / len(ranks)) * len(order)).astype(int)].tolist()

    def _guess(self, premises: list[Premise], counts: list[int], random: np.random.Generator) -> Tensor:
        """The mean score of a text's versions, sharpened, for each of them."""
        with torch.no_grad():
            scores = self._scores(self.student.network.eval()(self.student.windows(premises, random)))
        self.student.network.train()
        means = torch.cat([own.mean(0).expand_as(own) for own in scores.split(counts)]).clamp(1e-6, 1 - 1e-6)
        return self._scores((means.logit() if self.examples.multi_label else means.log()) / TEMPERATURE)

    def _scores(self, logits: Tensor) -> Tensor:
        return logits.sigmoid() if self.examples.multi_label else logits.softmax(1)

    def _group_loss(self, logits: Tensor, targets: Tensor) -> Tensor | float:
        """A group holds where any of its labels does. A label with no group is one of its own."""
        if not any(self.groups):
            return 0.0
        names = [group or index for index, group in enumerate(self.groups)]
        members = [[index for index, own in enumerate(names) if own == name] for name in dict.fromkeys(names)]
        logits = torch.stack([logits[:, some].logsumexp(1) for some in members], 1)
        targets = torch.stack([targets[:, some].sum(1).clamp(max=1) for some in members], 1)
        return cross_entropy(logits, targets, self.examples.multi_label)
