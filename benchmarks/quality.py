"""How far int8 and the shared layout stray from exact scoring. Every logit is kept in the work folder."""

import argparse

import numpy as np

from benchmarks.harness import arguments, report
from benchmarks.workloads import WORKLOADS
from engine.model import load_scorer
from engine.predict import ExactPredictor
from engine.runtime import Meter
from engine.settings import Settings
from engine.text import Premise, Premises

REACH = 1.0  # the reference has fp32 logits for the labels this near to int8's best, which exceeds any error seen


def predictor(name: str, options: argparse.Namespace, **settings: str) -> ExactPredictor:
    chosen = Settings(precision="int8", threads=options.threads, cache=options.work / "scores", **settings)
    return ExactPredictor(WORKLOADS[name].task(options.folder), load_scorer(chosen))


def premises(name: str, rows: range, options: argparse.Namespace) -> Premises:
    return Premises(list(map(Premise, WORKLOADS[name].rows(options.folder)["text"].take(list(rows)).to_pylist())))


def reference(name: str, rows: range, options: argparse.Namespace) -> tuple[np.ndarray, np.ndarray]:
    """The rows' logits in int8, and with every contender in fp32."""
    found, texts = predictor(name, options), premises(name, rows, options)
    hypotheses = found.task.hypotheses
    rough = found.scorer.score(texts, hypotheses, np.ones((len(texts), len(hypotheses)), bool), Meter())
    near = rough["entailment"] > rough["entailment"].max(1, keepdims=True) - REACH
    found.scorer.rescore(exact := rough.copy(), texts, hypotheses, near & (near.sum(1, keepdims=True) > 1), Meter())
    return rough, exact


def measure(name: str, options: argparse.Namespace) -> dict[str, dict[str, float]]:
    workload = WORKLOADS[name]
    rough, exact = (logits["entailment"] for logits in reference(name, workload.held_out, options))
    chosen = {"fp32": exact.argmax(1), "int8 folder alone": rough.argmax(1)}
    for variant in options.variants:
        found = predictor(name, options, layout="shared" if "shared" in variant else "pair")
        chosen[variant] = found.predict(premises(name, workload.held_out, options), Meter()).chosen.argmax(1)
    results = {
        variant: {"same_label": np.mean(own == chosen["fp32"]), "macro_f1": workload.macro_f1(options.folder, own)}
        for variant, own in chosen.items()
    }
    results["int8 folder alone"]["largest_error"] = float(np.abs(rough - exact).max())
    return results


def main() -> None:
    parser, variants = arguments(__doc__), ["int8", "shared+int8"]
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, required=True)
    parser.add_argument("--variants", nargs="*", choices=variants, default=variants)
    options = parser.parse_args()
    for name in options.workloads:
        report(f"quality-{name}", measure(name, options), options.work)


if __name__ == "__main__":
    main()
