"""What the blend gains over the task as written, with and without known labels, and beside SetFit.

Every pair is scored once, in int8, into a cache in the work folder. The first run takes hours, and later ones minutes.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from itertools import product
from pathlib import Path

import numpy as np
import pyarrow as pa

from benchmarks.accuracy_sets import EARLY_ROWS, LAST_ROWS, Split, labelled, read_set, read_task, split, split_set
from benchmarks.harness import arguments, report, with_mean
from engine import Label, Task
from engine.analysis.known.labelled import Labelled
from engine.analysis.metrics import Counts, aim, overall
from engine.analysis.tuning.blend_fitter import BlendFitter, Scored, blended_logits
from engine.analysis.tuning.corpus_sample import sample_sizes
from engine.analysis.tuning.cross_validation import Tuner, cross_validate
from engine.analysis.tuning.evidence import score_all
from engine.analysis.tuning.likeness import Recipe
from engine.model.embedder import ENGLISH
from engine.model.loading import load_embedder, load_scorer
from engine.predict.blending import embed_texts
from engine.predict.predictions import choose, scores_of
from engine.runtime.runner import Meter
from engine.settings.groups import Settings
from engine.text.premises import Premise
from export.identity import digest

SIZES = (32, 100, 300)
RECIPES = [Recipe(*values) for values in product((2.0, 3.0, 4.0), (0.0, 0.3, 1.0))]
MANY_LABELS = ("banking", "intents")
BINS = 10
STOCK_NONE = "This text is about something else."


class Models:
    def __init__(self, options: argparse.Namespace) -> None:
        settings = Settings(precision="int8", device="cpu", threads=options.threads, cache=options.work / "scores")
        self.scorer, self._kept = load_scorer(settings), options.work / "embeddings"
        self.embedder = load_embedder(self.scorer, settings)

    def embed(self, premises: list[Premise]) -> np.ndarray:
        path = self._kept / f"{digest(premises).hex()[:16]}.npy"
        if not path.exists():
            self._kept.mkdir(exist_ok=True)
            np.save(path, embed_texts(self.embedder, premises, Meter()))
        return np.load(path)

    def scored(self, task: Task, premises: list[Premise]) -> Scored:
        return Scored(score_all(task, premises, self.scorer, Meter()), self.embed(premises))


class Trial:
    """One set, with `tune`'s own code. The corpus is already shuffled, so its first rows are the sample."""

    def __init__(self, data: Split, models: Models) -> None:
        self.data, self.task, self._models = data, data.task, models
        scored, embedded = sample_sizes(data.task, data.corpus)
        self._corpus, self._sample = (
            models.embed(data.corpus[:embedded]),
            models.scored(data.task, data.corpus[:scored]),
        )
        self.early = models.scored(data.task, data.early.premises)

    @cached_property
    def _last(self) -> Scored:
        return self._models.scored(self.task, self.data.last.premises)

    def fitter(self, recipe: Recipe, sample: Scored | None = None) -> BlendFitter:
        return BlendFitter(self.task, self._models.embedder, self._corpus, sample or self._sample, {}, recipe)

    def tuned(self, rows: int, seed: int, blend: bool = True) -> Task:
        return self.tuned_on(self.data.labelled(rows, seed), seed, blend)

    def tuned_on(self, known: Labelled, seed: int, blend: bool = True) -> Task:
        """The wordings stay as written, since trying others would need more pairs."""
        tuner = Tuner(self.task, known, self._models.scorer, aim(self.task, None), Meter(), reword=False)
        if blend:
            tuner.add_blend(
                self.fitter(Recipe()), self.early.embeddings[np.searchsorted(self.data.early.places, known.places)]
            )
        return cross_validate(tuner, seed)[0]

    def scores(self, task: Task, rows: Scored | None = None) -> np.ndarray:
        rows = rows or self._last
        logits = rows.logits + (task.none_logit - self.task.none_logit) * (np.array(task.hypotheses) == "")
        return scores_of(task, blended_logits(task, replace(rows, logits=logits)))

    def points(self, task: Task) -> float:
        return points(task, self.data.last.truth, choose(task, self.scores(task)))

    def calibration_error(self, task: Task) -> float:
        scores = self.scores(task)
        return calibration_error(scores.max(1), self.data.last.truth[np.arange(len(scores)), scores.argmax(1)])

    def early_points(self, recipe: Recipe) -> float:
        """Each early row is predicted by a blend whose sample lacks it."""
        fold, chosen = np.arange(len(self.data.early)) % 4, np.zeros_like(self.data.early.truth)
        for held in (fold == index for index in range(4)):
            task = self.fitter(recipe, self.early.take(~held)).without_labels(self.task)
            chosen[held] = choose(task, scores_of(task, blended_logits(task, self.early.take(held))))
        return points(self.task, self.data.early.truth, chosen)


def calibration_error(confidence: np.ndarray, right: np.ndarray) -> float:
    bins = np.minimum(confidence * BINS, BINS - 1).astype(int)
    return float(np.abs(np.bincount(bins, right - confidence)).sum() / len(right))


def points(task: Task, truth: np.ndarray, chosen: np.ndarray) -> float:
    return 100 * float(overall(Counts.of(truth, chosen), task.multi_label)[aim(task, None)])


def reported(name: str, options: argparse.Namespace) -> int:
    return options.many_label_rows if name in MANY_LABELS else LAST_ROWS


def the_ten(options: argparse.Namespace) -> dict[str, dict[str, float]]:
    models, rows = Models(options), {}
    trials = {name: Trial(split_set(options.folder, name, reported(name, options)), models) for name in options.sets}
    early = {name: np.array([trial.early_points(recipe) for recipe in RECIPES]) for name, trial in trials.items()}
    for name, trial in trials.items():
        by_the_others = RECIPES[int(np.argmax(sum(early.values()) - early[name]))]
        tuned = {size: [trial.tuned(size, seed) for seed in range(options.rounds)] for size in SIZES}
        rows[name] = {
            "as written": trial.points(trial.task),
            "0": trial.points(trial.fitter(Recipe()).without_labels(trial.task)),
            "0, left out": trial.points(trial.fitter(by_the_others).without_labels(trial.task)),
            **{str(size): float(np.mean(list(map(trial.points, tasks)))) for size, tasks in tuned.items()},
            "calibration as written": trial.calibration_error(trial.task),
            "calibration, 100": float(np.mean(list(map(trial.calibration_error, tuned[100])))),
            **{f"{size}, first draw": trial.points(tuned[size][0]) for size in (32, 100)},
        }
    return with_mean(rows)


def feelings(options: argparse.Namespace) -> dict[str, dict[str, float]]:
    task, last = read_task(options.folder, "feelings"), read_set(options.folder, "feelings_test")[-500:]
    trial = Trial(split(task, read_set(options.folder, "feelings_train"), 400, last), Models(options))
    row = {"as written": trial.points(task), "0": trial.points(trial.fitter(Recipe()).without_labels(task))}
    for name, blend in (("300, thresholds alone", False), ("300", True)):
        row[name] = float(np.mean([trial.points(trial.tuned(300, seed, blend)) for seed in range(options.rounds)]))
    return {"feelings": row}


def none_label(options: argparse.Namespace) -> dict[str, dict[str, float]]:
    """Each task's catch-all label becomes its `none_label`."""
    models, rows = Models(options), {}
    for name, none in (
        ("speeches", "Other"),
        ("protectionism_test", "Other"),
        ("reddit", "neutral"),
        ("intents", "none"),
    ):
        table, whole = read_set(options.folder, name), read_task(options.folder, name)
        task = replace(whole, labels=tuple(label for label in whole.labels if label.name != none), none_label=none)
        corpus, early, last = table[:-LAST_ROWS], EARLY_ROWS[name], table[-reported(name, options) :]
        if name == "intents":  # with requests that fit no intent: one in seven of the early rows
            others = read_set(options.folder, "intents_none").select(["text"])
            others = others.append_column("label", pa.array([none] * len(others))).cast(table.schema)
            first = pa.concat_tables([corpus[:early], others[:50]]).take(
                np.random.default_rng(0).permutation(early + 50)
            )
            corpus, early, last = (
                pa.concat_tables([first, corpus[early:]]),
                early + 50,
                pa.concat_tables([last, others[-80:]]),
            )
        trial = Trial(split(task, corpus, early, last), models)
        stock = replace(task, labels=(*task.own_labels, Label(none, STOCK_NONE)), none_label=None)
        known = labelled(last, stock)
        chosen = choose(stock, scores_of(stock, score_all(stock, known.premises, models.scorer, Meter())))
        rows[name] = {
            "stock hypothesis": points(stock, known.truth, chosen),
            "threshold": trial.points(task),
            "blend, 0": trial.points(trial.fitter(Recipe()).without_labels(task)),
            "blend, 100": float(np.mean([trial.points(trial.tuned(100, seed)) for seed in range(options.rounds)])),
        }
    return with_mean(rows)


def setfit(options: argparse.Namespace) -> dict[str, dict[str, float]]:
    """On the first draw of labelled rows. It also gets each hypothesis as an example: eight times without rows."""
    rows: dict[str, dict[str, float]] = {name: {} for name in options.sets}
    command = [options.peer_python, str(Path(__file__).with_name("setfit_peer.py"))]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        for name, size in product(options.sets, (0, 32, 100)):
            data, copies = split_set(options.folder, name, LAST_ROWS), 1 if size else 8
            known = data.labelled(size, 0) if size else data.early.take(np.arange(0))
            request = {
                "model": ENGLISH,
                "texts": [*(premise.text for premise in known.premises), *data.task.hypotheses * copies],
                "labels": [*known.truth.argmax(1).tolist(), *list(range(len(data.task.labels))) * copies],
                "asked": [premise.text for premise in data.last.premises],
                "steps": options.setfit_steps,
            }
            if not (path := options.work / f"setfit-{digest(request).hex()[:16]}.json").exists():
                print(json.dumps(request), file=peer.stdin, flush=True)
                path.write_text(peer.stdout.readline() or sys.exit("SetFit failed."))
            chosen, last = (
                np.eye(len(data.task.labels), dtype=bool)[json.loads(path.read_text())],
                reported(name, options),
            )
            rows[name][str(size)] = points(data.task, data.last.truth[-last:], chosen[-last:])
    return with_mean(rows)


def layouts(options: argparse.Namespace) -> dict[str, dict[str, float]]:
    """The task as written, as pairs and in the shared layout."""
    scorer, rows = Models(options).scorer, {}
    for name in options.sets:
        data = split_set(options.folder, name, options.many_label_rows // (2 if name in MANY_LABELS else 1))
        chosen = {
            layout: choose(
                data.task,
                scores_of(data.task, score_all(data.task, data.last.premises, scorer.variant(layout), Meter())),
            )
            for layout in ("pair", "shared")
        }
        rows[name] = {layout: points(data.task, data.last.truth, own) for layout, own in chosen.items()}
        rows[name]["same label"] = float((chosen["pair"] == chosen["shared"]).all(1).mean())
    return with_mean(rows)


PARTS = {"ten": the_ten, "layouts": layouts, "feelings": feelings, "none": none_label, "setfit": setfit}


def set_arguments(description: str, parts: Mapping[str, object]) -> argparse.ArgumentParser:
    parser = arguments(description)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--sets", nargs="+", choices=EARLY_ROWS, default=list(EARLY_ROWS))
    parser.add_argument("--many-label-rows", type=int, default=LAST_ROWS, help="report banking and intents on fewer")
    parser.add_argument("--peer-python", help="the interpreter of the peers' environment")
    return parser


def main() -> None:
    parser = set_arguments(__doc__, PARTS)
    parser.add_argument("--setfit-steps", type=int, default=10_000, help="stop its training early")
    options = parser.parse_args()
    for part in options.parts:
        report(f"blend-{part}", PARTS[part](options), options.work)


if __name__ == "__main__":
    main()
