"""What unlabelled text adds to training: MixText over a plain head, and the corpus over NLI training alone."""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.accuracy_sets import EARLY_ROWS, LAST_ROWS, read_set, read_task
from benchmarks.blend import calibration_error
from benchmarks.harness import arguments, report, with_mean
from engine import Classifier, evaluate, tune
from engine.model.embedder import ENGLISH
from engine.settings import DEFAULT_MODEL
from training import train

MIXTEXT_SETS = ["programming", "snippets", "questions", "feelings"]


def rows_of(name: str, options: argparse.Namespace) -> tuple[pa.Table, pa.Table]:
    """Those to learn from, and those to measure on. With --early, the last of the former stand in for the latter."""
    table = read_set(options.folder, "feelings_train" if name == "feelings" else name)
    rest, last = table[:-LAST_ROWS], read_set(options.folder, "feelings_test") if name == "feelings" else table
    return (rest[:-LAST_ROWS], rest[-LAST_ROWS:]) if options.early else (rest, last[-options.rows :])


def drawn(table: pa.Table, seed: int, rows: int, by_label: bool = False) -> pa.Table:
    table = table.take(np.random.default_rng(seed).permutation(len(table)))
    if not by_label:
        return table[:rows]
    labels = table["label"].to_numpy()
    return table.take(np.concatenate([np.flatnonzero(labels == label)[:rows] for label in np.unique(labels)]))


def mixtext(options: argparse.Namespace) -> dict[str, dict[str, float]]:
    """Macro-F1 with 10 rows a label, or for feelings micro-F1 with 450 rows."""
    results = {}
    for name in options.sets or MIXTEXT_SETS:
        (rest, last), task, multi_label = rows_of(name, options), read_task(options.folder, name), name == "feelings"
        pq.write_table(rest.select(["text"]), corpus := options.work / "corpus.parquet")

        def points(seed: int, **settings: object) -> float:
            known = drawn(rest, seed, 450 if multi_label else 10, not multi_label)  # noqa: B023
            settings |= {} if multi_label else {"validation": 0}  # noqa: B023
            with tempfile.TemporaryDirectory() as folder:
                train(known, model := Path(folder, "model"), task, model=ENGLISH, seed=seed, **settings)  # noqa: B023
                return 100 * evaluate(last, model=model)["micro_f1" if multi_label else "macro_f1"]  # noqa: B023

        methods = {"head": {"method": "head"}, "mixtext": {"method": "mixtext", "unlabelled": corpus}}
        methods |= {"head, 20 epochs": {"method": "head", "epochs": 20}}
        results[name] = {
            method: fmean(points(seed, **methods[method]) for seed in range(options.rounds))
            for method in options.methods or methods
        }
        print(name, results[name], flush=True)
    return results


def from_100_rows(name: str, seed: int, options: argparse.Namespace) -> dict[str, float]:
    (rest, last), task, cache = rows_of(name, options), read_task(options.folder, name), options.work / "scores"
    pq.write_table(rest, corpus := options.work / f"corpus-{name}.parquet")
    known, made, run = drawn(rest, seed, 100), options.work / f"trained-{name}", {}
    common = {"model": options.model, "seed": seed, "overwrite": True}
    methods = options.methods or ["tune", "train", "train with the corpus"]
    if "tune" in methods:
        tuned = made.with_suffix(".yaml")
        tune(known, tuned, task, precision="int8", cache=cache, unlabelled=corpus, **common)
        run["tune"] = 100 * evaluate(last, tuned, precision="int8", cache=cache)["macro_f1"]
    if "train" in methods:
        train(known, made, task, validation=0, **common)  # calibrating would change no prediction
        run["train"] = 100 * evaluate(last, model=made)["macro_f1"]
    if "train with the corpus" in methods:
        record = train(known, made, task, unlabelled=corpus, **common)
        run["train with the corpus"] = 100 * evaluate(last, model=made, cache=cache)["macro_f1"]
        given = Classifier(model=made, cache=cache).classify(last)
        right = given["prediction"].to_numpy() == last["label"].to_numpy()
        run["calibration error"] = calibration_error(given["confidence"].to_numpy(), right)
        run |= {"its own estimate": 100 * record["quality"]["trained"], "seconds": record["seconds"]}
    return run


def blended(options: argparse.Namespace) -> dict[str, dict[str, float]]:
    results = {}
    for name in options.sets or EARLY_ROWS:
        runs = [from_100_rows(name, seed, options) for seed in range(options.rounds)]
        results[name] = {key: fmean(run[key] for run in runs) for key in runs[0]}
        print(name, results[name], flush=True)
    return with_mean(results)


def main() -> None:
    parser, parts = arguments(__doc__), {"mixtext": mixtext, "blend": blended}
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--sets", nargs="+", choices=[*EARLY_ROWS, "feelings"])
    parser.add_argument("--methods", nargs="+", help="only these columns")
    parser.add_argument("--model", default=DEFAULT_MODEL, help="the NLI model to start from")
    parser.add_argument("--rows", type=int, default=LAST_ROWS, help="measure on fewer")
    parser.add_argument("--early", action="store_true", help="measure on other rows, to choose settings")
    options = parser.parse_args()
    for part in options.parts:
        report(f"unlabelled-{part}", parts[part](options), options.work)


if __name__ == "__main__":
    main()
