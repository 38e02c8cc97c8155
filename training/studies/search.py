"""An Optuna search for one run's settings, on two 60/40 splits of its own labelled rows."""

from collections.abc import Callable
from typing import Any

import numpy as np
import optuna

from engine.analysis import Counts, Labelled, aim, overall, wordings_of
from engine.text import has_context
from training.learning import sampling_ratios
from training.studies.baselines import ESTIMATORS
from training.studies.grid import Cell
from training.studies.setup import Result, Setup

SPLITS = 2
HELD_SHARE = 0.4

Run = Callable[[Cell, Labelled, Labelled, dict[str, Any]], Result]


def search(setup: Setup, cell: Cell, rows: Labelled, run: Run) -> dict[str, Any]:
    """The best choices; none if no trial beats the defaults. Seeded, so a resumed study asks for the same trials."""
    task, options = setup.task, setup.options
    splits = [parts for index in range(SPLITS) if all(parts := rows.split(HELD_SHARE, SPLITS * cell.seed + index))]
    if not (splits and options.trials):
        return {}
    ratios = sampling_ratios(task, rows, options.learning.shares)

    def value(choices: dict[str, Any]) -> float:
        counts = (
            Counts.of(
                held.truth,
                run(cell, fitted, held, choices).chosen,
                None if task.multi_label else 1 / (held.truth @ ratios),
            )
            for fitted, held in splits
        )
        return float(
            np.mean(
                [
                    np.nan_to_num(overall(one, task.multi_label)[aim(task, options.learning.known.metric)])
                    for one in counts
                ]
            )
        )

    optuna.logging.set_verbosity(optuna.logging.WARNING)
    sampler = optuna.samplers.TPESampler(seed=cell.seed, n_startup_trials=max(options.trials // 2, 1))
    study, usual = optuna.create_study(direction="maximize", sampler=sampler), value({})
    for _ in range(options.trials):
        trial = study.ask()
        study.tell(trial, value(_suggest(trial, setup, cell)))
    return study.best_params if study.best_value > usual else {}


def _suggest(trial: optuna.Trial, setup: Setup, cell: Cell) -> dict[str, Any]:
    """What the user set stays as it is."""
    if has_context(setup.task.premise):
        trial.suggest_categorical("context", [True, False])
    if cell.model is None:
        kind = ESTIMATORS[cell.method.partition(":")[0]]
        if isinstance(kind.default, int):
            trial.suggest_int("knob", int(kind.low), int(kind.high), log=True)
        else:
            trial.suggest_float("knob", kind.low, kind.high, log=True)
        return trial.params
    if cell.method == "nli":
        trial.suggest_categorical("wording", list(range(max(map(len, wordings_of(setup.task))))))
    if not setup.options.learning.schedule.learning_rate:
        trial.suggest_float("learning_rate", 9e-6, 1.5e-4, log=True)
    if not setup.options.learning.schedule.epochs:
        trial.suggest_int("epochs", *(2, 8) if cell.method == "nli" else (4, 20), log=True)
    if not setup.options.learning.schedule.batch_size:
        trial.suggest_categorical("batch_size", [8, 16, 32])
    return trial.params
