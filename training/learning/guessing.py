"""The labels that a fixed head guesses for unlabelled texts.

A head that has seen few rows gives every label nearly the same score, and learns nothing from such guesses. So its
logits are spread among similar texts, and then sharpened relative to their own deviation.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse, special
from sklearn.neighbors import kneighbors_graph

from engine.model import Embedder
from engine.runtime import Meter
from engine.task import unit
from engine.text import Premise, Premises
from training.learning.objectives import Examples
from training.learning.unlabelled import GUESSED_TEXTS, Unlabelled
from training.model import Student, last_layer

TEMPERATURE = 0.3  # in deviations of the logits
NEIGHBOURS, NEIGHBOURS_SHARE, SPREADING_STEPS = 10, 0.8, 10
SURE_SHARE = 0.8  # of the texts guessed to have a label, those that are trained on
ALIGNING_STEPS = 50


@dataclass(frozen=True)
class Guesses:
    versions: list[list[Premise]]  # each text with its paraphrases, the shortest text first
    targets: np.ndarray  # [texts, labels]


def guess(student: Student, embedder: Embedder, corpus: Unlabelled, examples: Examples) -> Guesses:
    premises = corpus.premises[:GUESSED_TEXTS]
    versions = [[premise, *others] for premise, others in zip(premises, corpus.paraphrases, strict=False)]
    counts = np.array(list(map(len, versions)))
    features = student.features([premise for own in versions for premise in own])
    features = np.add.reduceat(features, np.cumsum(counts) - counts) / counts[:, None]
    weight, bias = (part.detach().float().cpu().numpy() for part in last_layer(student.network).parameters())
    views = features, embedder.embed(Premises(premises).texts(), Meter())
    logits = spread(features @ weight.T + bias, np.hstack([unit(view - view.mean(0)) for view in views]))
    if examples.multi_label:
        targets, kept = at_shares(logits, examples.targets.mean(0)), np.arange(len(logits))
    else:  # the labelled rows' shares are often level on purpose, so they are no guide
        kept = surest(targets := special.softmax(logits / (logits.std(1).mean() * TEMPERATURE + 1e-9), 1))
    kept = kept[np.argsort(student.lengths(Premises([premises[row] for row in kept])), kind="stable")]
    return Guesses([versions[row] for row in kept], targets[kept])


def spread(logits: np.ndarray, vectors: np.ndarray) -> np.ndarray:
    """Each text's logits move towards those of the texts with the most similar `vectors`."""
    if len(logits) <= NEIGHBOURS:
        return logits
    graph, found = sparse.csr_array(kneighbors_graph(vectors, NEIGHBOURS, metric="cosine")), logits
    graph = graph + graph.T
    for _ in range(SPREADING_STEPS):
        found = (1 - NEIGHBOURS_SHARE) * logits + NEIGHBOURS_SHARE * (graph @ found) / graph.sum(1)[:, None]
    return found


def at_shares(logits: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Sharp multi-label scores whose means are `shares`. Sharpened around 0.5, every rare label would die out."""
    logits = (logits - logits.mean(0)) / (logits.std(0) * TEMPERATURE + 1e-9)
    for _ in range(ALIGNING_STEPS):
        logits = logits + special.logit(shares.clip(1e-4, 1 - 1e-4)) - special.logit(special.expit(logits).mean(0))
    return special.expit(logits)


def surest(scores: np.ndarray, share: float = SURE_SHARE) -> np.ndarray:
    """Some rows of each label, so that an easy label does not crowd out a hard one."""
    order = np.argsort(-scores.max(1), kind="stable")
    own = (order[scores.argmax(1)[order] == label] for label in range(scores.shape[1]))
    return np.concatenate([rows[: int(np.ceil(share * len(rows)))] for rows in own])
