"""Times us and the peers side by side: in turns, on the same rows and threads."""

import argparse
import json
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from sklearn.metrics import f1_score

from benchmarks.harness import arguments, reference_path, report
from benchmarks.workloads import WORKLOADS, representative
from engine.model.embedder import ENGLISH
from engine.predict.agreement.certifying import FIT_ROWS

OURS = {"fp32": {}, "int8": {"precision": "int8"}, "shared+int8": {"precision": "int8", "layout": "shared"}}
AGREEMENTS = {f"agreement-{level:.2f}": level for level in (0.9, 0.95, 0.99)}  # these need fp32 beside them
DISTILLED = {"distilled": {}, "distilled+int8": {"precision": "int8"}}  # made by benchmarks.distilling
PEERS = ("optimum", "pipeline")  # they give the model's own scores
OTHERS = ("pipeline-bf16", "setfit")  # approximate, as most of our settings are
ON_EVERY_ROW = {*AGREEMENTS, *DISTILLED, "setfit"}


class Contender:
    def __init__(self, python: str, **spec: Any) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen([python, "-m", "benchmarks.contenders"], **pipes)
        print(json.dumps(spec), file=self._process.stdin, flush=True)

    def run(self, texts: list[str], batch_size: int = 0) -> dict[str, Any]:
        print(json.dumps([texts, batch_size]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline() or sys.exit("A contender failed."))

    def close(self) -> None:
        self._process.communicate()


def start(contender: str, name: str, options: argparse.Namespace) -> Contender:
    workload = WORKLOADS[name]
    spec = {"model": workload.model, "hypotheses": workload.task(options.folder).hypotheses, "threads": options.threads}
    if contender == "optimum":
        folder = options.work / f"optimum-{Path(workload.model).name}"
        return Contender(options.peer_python, kind=contender, folder=str(folder), **spec)
    if contender == "setfit":
        return Contender(options.peer_python, kind=contender, **spec | {"model": ENGLISH})
    if contender == "pipeline-bf16":
        return Contender(sys.executable, kind="pipeline", dtype="bfloat16", **spec)
    if contender in DISTILLED:
        spec |= {"model": str(options.work / "distilled"), "hypotheses": None}
        return Contender(sys.executable, kind="ours", **spec, **DISTILLED[contender])
    if contender in AGREEMENTS:
        texts = workload.rows(options.folder)["text"].to_pylist()
        sample = {
            "texts": texts[: workload.held_out.start],
            "corpus_rows": len(texts),
            "reference": str(reference_path(name, options.work)),
        }
        return Contender(sys.executable, kind="certified", agreement=AGREEMENTS[contender], **spec, **sample)
    return Contender(
        sys.executable, **spec, **{"kind": contender} if contender in PEERS else {"kind": "ours", **OURS[contender]}
    )


def best_batch_size(peer: str, name: str, texts: list[str], options: argparse.Namespace) -> int:
    """Found on rows that are not timed, in a process whose memory is not counted, and kept for later runs."""
    workload, path = WORKLOADS[name], options.work / f"batch-{peer}-{name}.json"
    if not path.exists():
        with closing(start(peer, name, options)) as contender:
            contender.run(["Warming up."], workload.batch_sizes[0])
            path.write_text(json.dumps({size: contender.run(texts, size)["seconds"] for size in workload.batch_sizes}))
    seconds = json.loads(path.read_text())
    return int(min(seconds, key=seconds.get))


def measure(name: str, options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    workload = WORKLOADS[name]
    texts, shares = workload.rows(options.folder)["text"].to_pylist(), np.array_split(workload.held_out, options.rounds)
    spare, batched = representative(texts[-100:], workload.texts_a_round), (*PEERS, "pipeline-bf16")
    sizes = {peer: best_batch_size(peer, name, spare, options) for peer in batched if peer in options.contenders}
    runs: dict[str, list[dict[str, Any]]] = {contender: [] for contender in options.contenders}
    with ExitStack() as stack:
        contenders = {}
        for contender in runs:
            contenders[contender] = stack.enter_context(closing(start(contender, name, options)))
            contenders[contender].run(["Warming up."], sizes.get(contender, 0))
        for share in shares:
            pool = [texts[row] for row in share]
            common = representative(pool, workload.texts_a_round)
            for contender in runs:
                # The fastest get more of the pool: a few texts would leave a core idle, and a cascade's cost varies.
                many = representative(pool, min(len(pool), 10 * len(common))) if "shared" in contender else common
                timed = pool if contender in ON_EVERY_ROW else many
                runs[contender].append(contenders[contender].run(timed, sizes.get(contender, 0)))

    rates = {
        contender: np.array([len(run["scores"]) / run["seconds"] for run in rounds])
        for contender, rounds in runs.items()
    }
    scores = {contender: np.vstack([run["scores"] for run in rounds]) for contender, rounds in runs.items()}
    best_peer, results = max(set(sizes) & set(PEERS), key=lambda peer: median(rates[peer])), {}
    for contender, rounds in runs.items():
        results[contender] = {
            "batch_size": sizes.get(contender),
            "texts_per_second": median(rates[contender]),
            **{f"times_{peer}": median(rates[contender] / rates[peer]) for peer in sizes},
            "peak_megabytes": rounds[-1]["megabytes"],
            "rounds": rates[contender].tolist(),
        }
        if contender in ON_EVERY_ROW:
            results[contender] |= held_out_quality(name, scores[contender].argmax(1), options)
        elif scores[contender].shape == scores[best_peer].shape:
            results[contender]["same_label"] = np.mean(scores[contender].argmax(1) == scores[best_peer].argmax(1))
            results[contender]["max_score_difference"] = np.abs(scores[contender] - scores[best_peer]).max()
        if contender in AGREEMENTS and rounds[-1]["certificate"]["certified"]:
            results[contender] |= fixed_cost(rounds[-1], median(rates[contender]), median(rates["fp32"]))
    return results


def held_out_quality(name: str, chosen: np.ndarray, options: argparse.Namespace) -> dict[str, float]:
    workload = WORKLOADS[name]
    exact = np.load(reference_path(name, options.work))["entailment"][workload.held_out].argmax(1)
    truth = workload.rows(options.folder)["label"].take(list(workload.held_out)).to_pylist()
    names = np.array(workload.task(options.folder).names)
    return {"same_label": np.mean(chosen == exact), "macro_f1": f1_score(truth, names[chosen], average="macro")}


def fixed_cost(run: dict[str, Any], rate: float, exact_rate: float) -> dict[str, Any]:
    """A first night: the drafts and the fit as timed, plus the samples' exact scores at this run's fp32 rate."""
    rows = FIT_ROWS + run["certificate"]["sample_rows"]
    return {
        "fixed_seconds": run["drafting_seconds"] + rows / exact_rate,
        "pays_from_rows": rows + run["drafting_seconds"] / (1 / exact_rate - 1 / rate),
        "certificate": run["certificate"],
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--peer-python", help="the interpreter of the environment that has Optimum and SetFit")
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["short-22", "short-77", "long-22"])
    parser.add_argument(
        "--contenders", nargs="+", choices=[*PEERS, *OTHERS, *OURS, *AGREEMENTS, *DISTILLED], default=[*PEERS, *OURS]
    )
    options = parser.parse_args()
    for name in options.workloads:
        report(f"speed-{name}", measure(name, options), options.work)


if __name__ == "__main__":
    main()
