"""What a cheap stage says about a pair's exact logit: a location, and the scale of logistic noise around it."""

from dataclasses import dataclass

import numpy as np
from scipy import optimize, special

RIDGE = 2.0
MAX_PAIRS = 40_000  # that a noise model is fitted to


@dataclass(frozen=True)
class Head:
    """Ridge regression from a text's embedding to each label's exact logit and score."""

    centre: np.ndarray  # [width]
    weights: np.ndarray  # [width, 2 × labels]
    means: np.ndarray  # [2 × labels]
    hypotheses: np.ndarray  # [labels, width]

    @classmethod
    def fit(
        cls, embeddings: np.ndarray, hypotheses: np.ndarray, logits: np.ndarray, scores: np.ndarray
    ) -> tuple["Head", np.ndarray]:
        """The head, and the features that each row would have had if it had been left out of the fit."""
        centre, targets = embeddings.mean(0), np.hstack([logits, np.sqrt(scores)]).astype(np.float64)
        centred, means, rows = (embeddings - centre).astype(np.float64), targets.mean(0), len(embeddings)
        inverse = np.linalg.inv(centred @ centred.T + RIDGE * np.eye(rows))
        dual = inverse @ (targets - means)
        head = cls(centre, centred.T @ dual, means, hypotheses)
        left_out = targets - dual / (np.diag(inverse) - 1 / (RIDGE * rows))[:, None]
        return head, head._features(embeddings, left_out)

    def features(self, embeddings: np.ndarray) -> np.ndarray:
        """[rows, labels, features]"""
        return self._features(embeddings, (embeddings - self.centre) @ self.weights + self.means)

    def _features(self, embeddings: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        logit, score = np.split(predicted, 2, axis=1)
        # The hypothesis's own embedding speaks for labels that the sample hardly shows.
        likeness = (embeddings - self.centre) @ (
            self.hypotheses - self.hypotheses.mean(0) * (len(self.hypotheses) > 1)
        ).T
        usual = np.broadcast_to(self.means[: logit.shape[1]], logit.shape)
        rank = np.log1p(np.argsort(np.argsort(-(score + likeness), 1), 1))
        best = [np.broadcast_to(values.max(1, keepdims=True), logit.shape) for values in (logit, score, likeness)]
        return np.stack([logit, score, likeness, np.maximum(likeness, 0) ** 2, usual, rank, *best], axis=-1)


@dataclass(frozen=True)
class Noise:
    """Location and log scale, each linear in the features, by maximum likelihood."""

    mean: np.ndarray  # [features]
    spread: np.ndarray  # [features]
    weights: np.ndarray  # [1 + features, 2]

    @classmethod
    def fit(cls, features: np.ndarray, exact: np.ndarray, importance: np.ndarray) -> "Noise":
        """`features` is [rows, labels, features]; `exact` and `importance` are [rows, labels]."""
        kept = np.random.default_rng(0).permutation(exact.size)[:MAX_PAIRS]
        x = features.reshape(exact.size, -1)[kept]
        z = exact.ravel()[kept].astype(np.float64)
        weight = importance.ravel()[kept]
        mean, spread, weight = x.mean(0), x.std(0) + 1e-6, weight / weight.sum()
        x = np.column_stack([np.ones(len(x)), (x - mean) / spread])

        def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
            location, log_scale = (x @ flat.reshape(-1, 2)).T
            scale = np.exp(np.clip(log_scale, -12, 12))
            error = (z - location) / scale
            pull = np.tanh(error / 2)
            gradient = x.T @ (weight[:, None] * np.column_stack([-pull / scale, 1 - pull * error]))
            return weight @ (log_scale - special.log_expit(error) - special.log_expit(-error)), gradient.ravel()

        start = np.zeros((x.shape[1], 2))
        start[:, 0] = np.linalg.lstsq(x, z)[0]
        start[0, 1] = np.log((z - x @ start[:, 0]).std() + 1e-4)
        return cls(mean, spread, optimize.minimize(loss, start.ravel(), jac=True, method="L-BFGS-B").x.reshape(-1, 2))

    def predict(self, features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        both = (features - self.mean) / self.spread @ self.weights[1:] + self.weights[0]
        return both[..., 0], np.exp(np.clip(both[..., 1], -12, 12))


def usual_features(usual: np.ndarray, rows: int) -> np.ndarray:
    """Without a head, all that is known of a pair is its label's mean logit."""
    return np.broadcast_to(usual[:, None], (rows, len(usual), 1))


def shared_features(logits: np.ndarray, prior: np.ndarray, bias: np.ndarray) -> np.ndarray:
    return np.stack([logits, np.logaddexp(0, logits + 2), prior, np.broadcast_to(bias, logits.shape)], axis=-1)
