"""What a model is trained to do. The loop asks an objective for the loss of a few rows at a time."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from engine.model import find_outputs
from engine.settings import Settings
from engine.text import Premises
from training.model import Student


class Objective(Protocol):
    @property
    def sizes(self) -> np.ndarray:
        """[rows]: about how many tokens each takes."""

    def loss(self, rows: np.ndarray, random: np.random.Generator, progress: float) -> Tensor:
        """Summed over `rows`. `progress` runs from 0 to 1."""


@dataclass(frozen=True)
class Examples:
    premises: Premises
    targets: np.ndarray  # [rows, labels], from 0 to 1
    multi_label: bool
    offsets: np.ndarray | float = 0.0  # [labels]: the part of a logit that is due to how the rows were sampled

    def take(self, rows: np.ndarray) -> Premises:
        return Premises([self.premises.items[row] for row in rows.tolist()])


def cross_entropy(logits: Tensor, targets: Tensor, multi_label: bool) -> Tensor:
    """[rows, labels] -> [rows]"""
    if multi_label:
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none").mean(1)
    return -(targets * logits.log_softmax(1)).sum(1)


@dataclass(frozen=True)
class Entailing:
    """Each row's own hypotheses against a sample of the others, by the very scores that classifying uses."""

    student: Student
    examples: Examples
    hypotheses: tuple[str, ...]
    wrong_labels: int
    none_logit: float | None = None  # of the last label, if that is a single-label task's none label

    @cached_property
    def sizes(self) -> np.ndarray:
        lengths, branch = self.student.lengths(self.examples.premises), self.student.arranger.prepare(self.hypotheses)
        count = np.minimum(self.examples.targets.sum(1) + self.wrong_labels, len(self.hypotheses))
        return (lengths * (1 if branch.shared else count) + count * branch.branch_lengths.mean()).astype(int)

    @cached_property
    def _has_examples(self) -> np.ndarray:
        """A label with none would be taught never to occur. Left out, it stays as good as zero-shot made it."""
        found = self.examples.targets.sum(0) > 0
        return found if found.sum() >= (1 if self.examples.multi_label else 2) else np.ones_like(found)

    def loss(self, rows: np.ndarray, random: np.random.Generator, progress: float) -> Tensor:
        student, examples, tensor = self.student, self.examples, self.student.network.tensor
        right = examples.targets[rows] > 0
        is_none = np.array([not hypothesis for hypothesis in self.hypotheses])
        wrong = ~right & self._has_examples & ~is_none
        drawn = wrong & (np.where(wrong, random.random(wrong.shape), 2).argsort(1).argsort(1) < self.wrong_labels)
        outputs, fitted = student.read(examples.take(rows), self.hypotheses, pairs := (right | drawn) & ~is_none)
        entailment, contradiction = find_outputs(student.manifest, Settings())
        alone = examples.multi_label or self.none_logit is not None
        values = outputs[:, [entailment]] - (outputs[:, [contradiction]] if alone else 0)
        values, wanted = student.pooled(values, fitted, alone)[:, 0], tensor(pairs)
        # A drawn label stands for those that were not, so that the scores keep their scale.
        stands_for = np.maximum(wrong.sum(1, keepdims=True) / self.wrong_labels, 1)
        if examples.multi_label:
            losses = functional.binary_cross_entropy_with_logits(
                values, tensor(right)[wanted].float(), reduction="none"
            )
            return (losses * tensor(right + drawn * stands_for)[wanted]).sum() / self._has_examples.sum()
        logits = values.new_full(right.shape, -torch.inf).masked_scatter(wanted, values)
        logits = logits.masked_fill(tensor(is_none), self.none_logit or 0)
        logits = logits + tensor(drawn * np.log(stands_for) + examples.offsets)
        return -logits.log_softmax(1)[tensor(right)].sum()


@dataclass(frozen=True)
class Classifying:
    """A fixed head on the premise alone; or, given a hypothesis for each row, an NLI model's classes on pairs."""

    student: Student
    examples: Examples
    hypotheses: list[str] | None = None

    @cached_property
    def sizes(self) -> np.ndarray:
        words = np.array([len(hypothesis.split()) for hypothesis in self.hypotheses or [""]])
        return self.student.lengths(self.examples.premises) + 2 * words

    def logits(self, rows: np.ndarray) -> Tensor:
        hypotheses = tuple(self.hypotheses[row] if self.hypotheses else "" for row in rows.tolist())
        outputs, fitted = self.student.read(self.examples.take(rows), hypotheses, np.eye(len(rows), dtype=bool))
        return self.student.pooled(outputs, fitted, self.examples.multi_label)

    def loss(self, rows: np.ndarray, random: np.random.Generator, progress: float) -> Tensor:
        examples, tensor = self.examples, self.student.network.tensor
        logits = self.logits(rows) + tensor(np.asarray(examples.offsets, float))
        return cross_entropy(logits, tensor(examples.targets[rows].astype(float)), examples.multi_label).sum()
