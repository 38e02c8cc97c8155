"""One run: a method is fitted to some rows, and then predicts others."""

import io
import json
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from engine.analysis import Labelled, wordings_of
from engine.model import Embedder, embedder_beside, load_scorer
from engine.predict import ExactPredictor, choose
from engine.runtime import Meter
from engine.settings import Settings
from engine.task import Task
from engine.text import Premise, Premises
from training.learning import learn, read_unlabelled, sampling_ratios
from training.model import save_student
from training.settings import StudyOptions, TrainOptions
from training.studies.baselines import Baseline
from training.studies.grid import TRAINED, ZERO_SHOT, Cell, learns_from_a_corpus

ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Result:
    scores: np.ndarray  # [rows, labels]; 0 or 1 where a rule decided
    chosen: np.ndarray
    thresholds: np.ndarray  # [labels]
    training_seconds: float
    texts_per_second: float
    choices: dict[str, Any] = field(default_factory=dict)  # what a search picked

    def to_bytes(self) -> bytes:
        file, rest = io.BytesIO(), json.dumps([self.training_seconds, self.texts_per_second, self.choices])
        np.savez(
            file, allow_pickle=False, scores=self.scores, chosen=self.chosen, thresholds=self.thresholds, rest=rest
        )
        return file.getvalue()

    @classmethod
    def from_bytes(cls, stored: bytes) -> "Result":
        with np.load(io.BytesIO(stored), allow_pickle=False) as file:
            return cls(file["scores"], file["chosen"], file["thresholds"], *json.loads(str(file["rest"])))


@dataclass(frozen=True)
class Setup:
    """What every run of a study has in common."""

    task: Task
    options: StudyOptions
    folder: Path

    @property
    def settings(self) -> Settings:
        return self.options.learning.settings

    @property
    def progress(self) -> Path:
        """Of the run that is under way."""
        return self.folder / "training"

    def start(self, cell: Cell) -> Settings:
        """The study's --revision goes only with its --model."""
        is_own = cell.model == self.settings.model
        return replace(self.settings, model=cell.model, revision=self.settings.revision if is_own else None)

    def run(self, cell: Cell, rows: Labelled, others: Labelled, choices: dict[str, Any]) -> Result:
        """Only the premises of `others` are read."""
        task = self.varied(choices)
        rows, others = (part.rendered(task, self.settings.text_column) for part in (rows, others))
        started = time.monotonic()
        with tempfile.TemporaryDirectory() as folder:
            fit = self._baseline if cell.model is None else self._neural
            task, score = fit(cell, task, rows, choices, Path(folder))
            fitted = time.monotonic()
            texts = others.premises
            scores = np.vstack([score(texts[at : at + ROWS_AT_ONCE]) for at in range(0, len(texts), ROWS_AT_ONCE)])
        rate = len(texts) / max(time.monotonic() - fitted, 1e-9)
        chosen = choose(task, scores)
        return Result(scores.clip(0, 1), chosen, np.array(task.thresholds), fitted - started, rate, choices)

    def varied(self, choices: dict[str, Any]) -> Task:
        """`wording` picks the same alternative of every label, and `context` may drop the premise's other columns."""
        task, pick = self.task, choices.get("wording", 0)
        labels = (
            replace(label, hypothesis=own[pick] if pick < len(own) else own[0])
            for label, own in zip(task.labels, wordings_of(task), strict=True)
        )
        return replace(task, labels=tuple(labels), premise=task.premise if choices.get("context", True) else None)

    def _baseline(
        self, cell: Cell, task: Task, rows: Labelled, choices: dict[str, Any], _: Path
    ) -> tuple[Task, Callable[[list[Premise]], np.ndarray]]:
        baseline = Baseline(cell.method, self._embed, cell.seed, choices.get("knob"))
        ratios = sampling_ratios(task, rows, self.options.learning.shares) if self.options.learning.shares else None
        baseline.fit(rows.premises, rows.truth, task.multi_label, ratios)
        return Task.from_labels(task.names, multi_label=task.multi_label), baseline.scores

    def _neural(
        self, cell: Cell, task: Task, rows: Labelled, choices: dict[str, Any], folder: Path
    ) -> tuple[Task, Callable[[list[Premise]], np.ndarray]]:
        start = self.start(cell)
        if cell.method == ZERO_SHOT:
            is_its_model = task.model in (None, cell.model)  # a blend serves only the model that it was fitted to
            task, scorer = task if is_its_model else task.unblended(), load_scorer(start)
        else:
            schedule = {key: choices[key] for key in ("learning_rate", "epochs", "batch_size") if key in choices}
            options = TrainOptions.parse(
                self.options.learning.keywords()
                | {"model": start.model, "revision": start.revision}
                | self._method(cell)
                | schedule
                | {"seed": cell.seed}
            )
            trained = learn(rows, task, options, read_unlabelled(task, options.learning, self.progress), self.progress)
            student, task = trained.student, trained.task or task
            scorer = student.scorer(None if student.device.is_gpu else save_student(student, folder, "student"))
            for finished in self.progress.glob("*.safetensors"):
                finished.unlink()
        predictor = ExactPredictor(task, scorer, start)
        return task, lambda premises: predictor.predict(Premises(premises), Meter()).ruled_scores

    def _method(self, cell: Cell) -> dict[str, Any]:
        """With the study's options that do not apply to this method switched off."""
        method = TRAINED[cell.method]
        unused = ["layout"] * (method["method"] != "nli") + ["unlabelled"] * (not learns_from_a_corpus(cell.method))
        unused += ["paraphrase_column", "back_translate"] * (method["method"] != "mixtext")
        return dict.fromkeys(unused) | method

    def _embed(self, premises: Sequence[Premise]) -> np.ndarray:
        return self._embedder.embed(Premises(premises), Meter())

    @cached_property
    def _embedder(self) -> Embedder:
        return embedder_beside(self.settings)
