"""scikit-learn's classifiers on words, or on embeddings from our own engine."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy import sparse, special
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.feature_extraction.text import CountVectorizer, TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import GaussianNB, MultinomialNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import has_fit_parameter

from engine.text import Premise

Embed = Callable[[Sequence[Premise]], np.ndarray]
WORDS = {"token_pattern": r"(?u)\w+|[^\w\s]"}  # punctuation too, and so no text is without a word


@dataclass(frozen=True)
class Estimator:
    make: Callable[..., Any]
    knob: str  # the one parameter that a search varies, on a logarithmic scale
    default: float
    low: float
    high: float


ESTIMATORS = {
    "svm": Estimator(LinearSVC, "C", 1.0, 0.01, 100.0),
    "logistic": Estimator(partial(LogisticRegression, max_iter=1000), "C", 10.0, 0.1, 1000.0),
    "bayes": Estimator(MultinomialNB, "alpha", 1.0, 0.01, 10.0),
    "tree": Estimator(DecisionTreeClassifier, "min_samples_leaf", 2, 1, 20),
    "forest": Estimator(RandomForestClassifier, "min_samples_leaf", 1, 1, 10),
    "neighbours": Estimator(
        partial(KNeighborsClassifier, metric="cosine", weights="distance"), "n_neighbors", 10, 1, 50
    ),
    "boosting": Estimator(GradientBoostingClassifier, "learning_rate", 0.1, 0.02, 0.5),
}
FEATURES: dict[str, Callable[[], Any] | None] = {
    "counts": lambda: CountVectorizer(**WORDS),
    "bigrams": lambda: TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, **WORDS),
    "tfidf": lambda: TfidfVectorizer(sublinear_tf=True, **WORDS),
    "embeddings": None,
}


class Baseline:
    def __init__(self, method: str, embed: Embed, seed: int, knob: float | None = None) -> None:
        self._name, _, features = method.partition(":")
        make = FEATURES[features or ("counts" if self._name == "bayes" else "tfidf")]
        self._vectorizer, self._embed, self._seed = make and make(), embed, seed
        self._knob = ESTIMATORS[self._name].default if knob is None else knob

    def fit(self, premises: list[Premise], truth: np.ndarray, multi_label: bool, ratios: np.ndarray | None) -> None:
        """Classes weigh the same, unless `ratios`, [labels], says how much each is oversampled."""
        if self._vectorizer:
            self._vectorizer.fit([premise.string for premise in premises])
        features, self._shape = self._features(premises), (truth.shape[1], multi_label)
        columns = list(truth.T.astype(int)) if multi_label else [truth.argmax(1)]
        self._models = [self._fit(features, classes, ratios) for classes in columns]

    def scores(self, premises: list[Premise]) -> np.ndarray:
        features, (labels, multi_label) = self._features(premises), self._shape
        if multi_label:
            return np.column_stack([_scores(model, features, 2)[:, 1] for model in self._models])
        return _scores(self._models[0], features, labels)

    def _features(self, premises: list[Premise]) -> Any:
        if self._vectorizer:
            return self._vectorizer.transform([premise.string for premise in premises])
        return self._embed(premises)

    def _fit(self, features: Any, classes: np.ndarray, ratios: np.ndarray | None) -> Any:
        if len(set(classes)) == 1:
            return int(classes[0])
        kind = ESTIMATORS[self._name]
        model = kind.make(**{kind.knob: min(self._knob, len(classes)) if kind.knob == "n_neighbors" else self._knob})
        if self._name == "bayes" and not sparse.issparse(features):
            model = GaussianNB()  # embeddings are not counts
        if "random_state" in model.get_params():
            model.set_params(random_state=self._seed)
        weights = compute_sample_weight("balanced", classes) if ratios is None else 1 / ratios[classes]
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.fit(
                features, classes, **{"sample_weight": weights} if has_fit_parameter(model, "sample_weight") else {}
            )


def _scores(model: Any, features: Any, classes: int) -> np.ndarray:
    """[rows, classes], with 0 for a class that training never saw."""
    scores = np.zeros((features.shape[0], classes))
    if isinstance(model, int):
        scores[:, model] = 1
    elif hasattr(model, "predict_proba"):
        scores[:, model.classes_] = model.predict_proba(features)
    else:  # an SVM's margins, squashed so that they can be averaged with others' scores
        margins = model.decision_function(features)
        scores[:, model.classes_] = special.softmax(
            np.column_stack([-margins, margins]) if margins.ndim == 1 else 2 * margins, 1
        )
    return scores
