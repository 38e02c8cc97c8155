"""A scikit-learn classifier."""

import tempfile
from pathlib import Path
from typing import Any, Self, Unpack

import numpy as np
import pyarrow as pa
from sklearn.base import BaseEstimator, ClassifierMixin

from engine.analysis import inferred_task, label_key, tune
from engine.classifier import Classifier
from engine.io import as_table
from engine.settings import PREDICTING, EstimatorKeywords, Settings, TaskOptions, TuneOptions
from engine.task import GivenTask, Task, find_task
from export.errors import UsageError

PREFIX, TARGET = "estimator_", "estimator_target"  # unlike the columns of X


class Estimator(ClassifierMixin, BaseEstimator):
    """`fit` is `tune`. Without it, the task is used as written.

    `task` and `settings` are those of Classifier, with the options of `tune`. X holds texts, or is a table.
    y holds label names, or for a multi-label task a 0/1 column for each label, in the task's order.
    """

    def __init__(self, task: GivenTask = None, **settings: Unpack[EstimatorKeywords]) -> None:
        self.task, self._settings = task, dict[str, Any](settings)
        self._classifier: Classifier | None = None
        self._split_settings()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {"task": self.task, **self._settings}

    def set_params(self, **params: Any) -> Self:
        self.__dict__ = type(self)(**self.get_params() | params).__dict__  # what was fitted no longer holds
        return self

    def fit(self, X: Any, y: Any = None) -> Self:
        """Without `y`, the blend is fitted to the texts alone."""
        (predicting, tuning), rows = self._split_settings(), self._table(X)
        labelled = None
        if y is None:
            tuning.setdefault("unlabelled", rows)
        else:
            y = y.toarray() if hasattr(y, "toarray") else y
            y = y.to_numpy() if hasattr(y, "to_numpy") else y
            y = y.ravel() if getattr(y, "shape", ())[1:] == (1,) else y
            values = y.tolist() if hasattr(y, "tolist") else list(y)
            labelled, tuning["label_column"] = rows.append_column(TARGET, pa.array(values, from_pandas=True)), TARGET
        given = self.task
        if labelled is not None and not find_task(given, predicting.get("model"), None):
            given = inferred_task(labelled, [TARGET], TaskOptions())
        with tempfile.TemporaryDirectory() as folder:
            self.report_ = tune(labelled, Path(folder, "task.yaml"), given, **tuning)
            self.task_ = Task.load(Path(folder, "task.yaml"))
        self._load(self.task_, [] if y is None or self.task_.multi_label else values)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Names, or for a multi-label task 0/1 columns."""
        task, results = self._results(X)
        if task.multi_label:
            return np.array([[name in row for name in task.names] for row in results["prediction"].to_pylist()], int)
        return self.classes_[[self._names.index(name) for name in results["prediction"].to_pylist()]]

    def predict_proba(self, X: Any) -> np.ndarray:
        """One column for each of `classes_`. A label that a rule kept from the model has 1 if it is predicted, or 0."""
        _, results = self._results(X)
        chosen = [row if isinstance(row, list) else [row] for row in results["prediction"].to_pylist()]
        scores = np.array([[row[name] for name in self._names] for row in results["scores"].to_pylist()], float)
        ruled = [[name in row for name in self._names] for row in chosen]
        return np.where(np.isnan(scores), ruled, scores).astype(np.float32)

    def __sklearn_is_fitted__(self) -> bool:
        return self._classifier is not None or self.task is not None

    def _split_settings(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """For the Classifier, and for `tune`."""
        predicting = {name: value for name, value in self._settings.items() if name in Settings.flags()}
        tuning = {name: value for name, value in self._settings.items() if name not in PREDICTING}
        TuneOptions.parse({name: value for name, value in tuning.items() if name != "unlabelled"})
        return predicting | {"prefix": PREFIX}, tuning

    def _load(self, task: GivenTask, values: list[Any]) -> None:
        """scikit-learn expects the classes sorted, and spelled as in y."""
        self._classifier = Classifier(task, **self._split_settings()[0])
        task = self._classifier.task
        distinct = [value for value in dict.fromkeys(values) if value is not None and value == value]
        spelled = {label_key(str(value)): value for value in distinct}
        as_number = type(distinct[0]) if distinct and not isinstance(distinct[0], str) else str
        classes = {name: name if name in distinct else spelled.get(label_key(name), name) for name in task.names}
        if as_number in (int, float):
            classes = {name: as_number(value) for name, value in classes.items()}
        self._names = list(task.names) if task.multi_label else sorted(classes, key=classes.__getitem__)
        self.classes_ = np.array([classes[name] for name in self._names])

    def _table(self, X: Any) -> pa.Table:
        X = X[:, 0] if isinstance(X, np.ndarray) and X.shape[1:] == (1,) else X
        return as_table(X, self._settings.get("text_column") or "text")

    def _results(self, X: Any) -> tuple[Task, pa.Table]:
        if self._classifier is None:
            self._load(self.task, [])
        assert self._classifier
        table = self._classifier.classify(self._table(X))
        results = pa.table({name: table[PREFIX + name] for name in ("prediction", "scores")})
        if results["prediction"].null_count:
            row = results["prediction"].to_pylist().index(None)
            raise UsageError(
                f"Row {row} is empty, too long or ruled out, and scikit-learn needs a label for each. Drop it."
            )
        return self._classifier.task, results
