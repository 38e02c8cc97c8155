"""The labels that a fixed head guesses for unlabelled texts.

Sharpened as they stand, guesses feed on themselves: frequent labels grow, and rare ones die out. So they are first
moved to the labels' known shares, and compared with their neighbours' guesses.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special
from sklearn.neighbors import kneighbors_graph

from engine.text import Premise, Premises
from training.learning.objectives import Examples
from training.learning.unlabelled import GUESSED_TEXTS, Unlabelled
from training.model import Student, last_layer

TEMPERATURE = 0.6
NEIGHBOURS = 10
SURE_SHARE = 0.7  # of the texts guessed to have a label, those that are trained on
ALIGNING_STEPS = 50


@dataclass(frozen=True)
class Guesses:
    versions: list[list[Premise]]  # each text with its paraphrases, the shortest text first
    targets: np.ndarray  # [texts, labels]


def guess(student: Student, corpus: Unlabelled, examples: Examples) -> Guesses:
    pairs = zip(corpus.premises[:GUESSED_TEXTS], corpus.paraphrases, strict=False)
    versions = [[premise, *others] for premise, others in pairs]
    counts = np.array(list(map(len, versions)))
    features = student.features([premise for own in versions for premise in own])
    features = np.add.reduceat(features, np.cumsum(counts) - counts) / counts[:, None]
    weight, bias = (part.detach().float().cpu().numpy() for part in last_layer(student.network).parameters())
    logits = features @ weight.T + bias
    if len(features) > NEIGHBOURS:
        logits = (
            logits + kneighbors_graph(features - features.mean(0), NEIGHBOURS, metric="cosine") @ logits / NEIGHBOURS
        ) / 2
    shares = (examples.targets.sum(0) + 0.5) / (len(examples.targets) + 1) / np.exp(examples.offsets)
    targets = sharpened(logits, shares, examples.multi_label)
    kept = np.arange(len(targets)) if examples.multi_label else surest(targets)
    kept = kept[np.argsort(student.lengths(Premises([versions[row][0] for row in kept])), kind="stable")]
    return Guesses([versions[row] for row in kept], targets[kept])


def sharpened(logits: np.ndarray, shares: np.ndarray, multi_label: bool) -> np.ndarray:
    """Scores at a lower temperature, shifted so that each label's mean is its share."""
    logits = logits.astype(float) / TEMPERATURE
    shares = shares if multi_label else shares / shares.sum()
    for _ in range(ALIGNING_STEPS):
        scores = special.expit(logits) if multi_label else special.softmax(logits, 1)
        logits += np.log(shares / (scores.mean(0) + 1e-12))
    return scores


def surest(scores: np.ndarray) -> np.ndarray:
    """Some rows of each label, so that an easy label does not crowd out a hard one."""
    order = np.argsort(-scores.max(1), kind="stable")
    own = (order[scores.argmax(1)[order] == label] for label in range(scores.shape[1]))
    return np.concatenate([rows[: int(np.ceil(SURE_SHARE * len(rows)))] for rows in own])
