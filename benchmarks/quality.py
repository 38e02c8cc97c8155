"""How far int8 and the shared layout stray from exact scoring.

With an empty --variants it makes the whole exact reference, which the agreement timings need.
"""

import argparse
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow.parquet as pq
from sklearn.metrics import f1_score

from benchmarks.harness import arguments, reference_path, report
from benchmarks.workloads import WORKLOADS, Workload
from engine import export_model
from engine.model.loading import load_scorer
from engine.model.logits import unscored
from engine.runtime.runner import Meter
from engine.settings.groups import Settings
from engine.text.arranger import Premises
from engine.text.premises import Premise

VARIANTS = {
    "int8": {"precision": "int8"},
    "calibrated": {"precision": "int8"},
    "shared+int8": {"precision": "int8", "layout": "shared"},
}


def logits(workload: Workload, rows: Sequence[int], options: argparse.Namespace, **settings: Any) -> np.ndarray:
    texts, task = workload.rows(options.folder)["text"].take(list(rows)).to_pylist(), workload.task(options.folder)
    settings = {
        "model": workload.model,
        "long_text": "truncate",
        "device": "cpu",
        "threads": options.threads,
    } | settings
    scorer = load_scorer(Settings(**settings))
    wanted = np.ones((len(texts), len(task.labels)), bool)
    return scorer.score(Premises([Premise(text) for text in texts]), task.hypotheses, wanted, Meter())


def reference(name: str, rows: range, options: argparse.Namespace) -> np.ndarray:
    """Exact logits for `rows`. They are slow to make, so each is kept."""
    workload, path = WORKLOADS[name], reference_path(name, options.work)
    labels = len(workload.task(options.folder).labels)
    kept = np.load(path) if path.exists() else unscored(workload.held_out.stop, labels)
    if missing := [row for row in rows if np.isnan(kept["entailment"][row, 0])]:
        kept[missing] = logits(workload, missing, options)
        np.save(path, kept)
    return kept["entailment"][rows]


def calibrated(workload: Workload, options: argparse.Namespace) -> dict[str, Any]:
    """Fitted to the rows after the held-out ones."""
    corpus, task = options.work / "calibration.parquet", workload.task(options.folder)
    pq.write_table(workload.rows(options.folder)[workload.held_out.stop :], corpus)
    folder = export_model(
        workload.model, options.work / "calibrated", task, precision="int8", calibrate=corpus, overwrite=True
    )
    return {"model": folder.path}


def measure(name: str, variant: str, options: argparse.Namespace) -> dict[str, float]:
    workload = WORKLOADS[name]
    rows, settings = workload.held_out[-options.rows :], VARIANTS[variant]
    ours = logits(
        workload, rows, options, **settings, **calibrated(workload, options) if variant == "calibrated" else {}
    )["entailment"]
    exact = reference(name, rows, options)
    result = {
        "rows": len(rows),
        "same_label": np.mean(ours.argmax(1) == exact.argmax(1)),
        "mean_logit_error": float(np.abs(ours - exact).mean()),
    }
    truth = workload.rows(options.folder)["label"].take(list(rows)).to_pylist()
    names = np.array(workload.task(options.folder).names)
    if set(truth) <= set(names):
        for key, given in (("macro_f1", ours), ("exact_macro_f1", exact)):
            result[key] = f1_score(truth, names[given.argmax(1)], average="macro")
    return result


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, required=True)
    parser.add_argument("--variants", nargs="*", choices=VARIANTS, default=list(VARIANTS))
    parser.add_argument("--rows", type=int, default=0, help="only the last of the held-out rows")
    options = parser.parse_args()
    for name in options.workloads:
        if not options.variants:
            reference(name, range(WORKLOADS[name].held_out.stop), options)
        for variant in options.variants:
            report(f"quality-{name}-{variant}", {variant: measure(name, variant, options)}, options.work)


if __name__ == "__main__":
    main()
