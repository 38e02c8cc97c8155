"""Times us and the peers side by side: in turns, on the same rows and threads."""

import argparse
import json
import os
import subprocess
import sys
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.harness import arguments, report
from benchmarks.quality import reference
from benchmarks.workloads import WORKLOADS, representative
from engine.model.embedder import ENGLISH
from engine.settings import DEFAULT_MODEL

OURS = {"fp32": {}, "int8": {"precision": "int8"}, "shared+int8": {"precision": "int8", "layout": "shared"}}
LEVELS = {"agreement-0.95": 0.95, "agreement-0.99": 0.99, "blend-0.90": 0.9}
CERTIFIED = {name + size: level for name, level in LEVELS.items() for size in ("", "-large")}
LARGE_ROWS = 25_000  # a larger corpus repays larger samples, which certify a cheaper cascade
BATCHED = ("optimum", "pipeline", "pipeline-bf16", "one-sequence")
ON_EVERY_ROW = (*CERTIFIED, "distilled", "setfit")
MORE_TEXTS = {"int8": 4, "shared+int8": 8, "one-sequence": 8}  # so that every contender runs for some seconds
EARLIER = "earlier-"  # before one of our settings: the same, in the checkout that --earlier names


class Contender:
    def __init__(self, python: str = sys.executable, checkout: Path | None = None, **spec: Any) -> None:
        place = {"cwd": checkout, "env": os.environ | {"NLI_ENGINE_CACHE": f"{checkout}/.cache"}} if checkout else {}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen([python, "-m", "benchmarks.contenders"], **pipes, **place)
        print(json.dumps(spec, default=str), file=self._process.stdin, flush=True)

    def run(self, texts: list[str], batch_size: int = 0) -> dict[str, Any]:
        print(json.dumps([texts, batch_size]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline() or sys.exit("A contender failed."))

    def close(self) -> None:
        self._process.communicate()


def start(contender: str, name: str, options: argparse.Namespace) -> Contender:
    task, setting = WORKLOADS[name].task(options.folder), contender.removeprefix(EARLIER)
    spec = {"model": DEFAULT_MODEL, "hypotheses": task.hypotheses, "threads": options.threads}
    spec |= {"checkout": options.earlier} if setting != contender else {}
    if setting in CERTIFIED:
        return Contender(kind="certified", **certifying(setting, name, spec, options))
    specs = {
        "optimum": {"python": options.peer_python, "kind": "optimum", "folder": options.work / "optimum"},
        "setfit": {"python": options.peer_python, "kind": "setfit", "model": ENGLISH},
        "pipeline": {"kind": "pipeline"},
        "pipeline-bf16": {"kind": "pipeline", "dtype": "bfloat16"},
        "one-sequence": {"kind": "one_sequence", "names": task.names},
        "distilled": {"kind": "ours", "model": options.work / name, "hypotheses": None},
    } | {key: {"kind": "ours", **settings} for key, settings in OURS.items()}
    return Contender(**spec | specs[setting])


def certifying(setting: str, name: str, spec: dict[str, Any], options: argparse.Namespace) -> dict[str, Any]:
    workload, path = WORKLOADS[name], None
    texts, early = workload.rows(options.folder)["text"].to_pylist(), range(workload.held_out.start)
    if name == "short-22":  # it is certified so often that its logits are worth keeping
        np.save(path := options.work / f"reference-{name}.npy", reference(name, early, options)[1])
    rows = LARGE_ROWS if "large" in setting else len(texts)
    spec = spec | {
        "agreement": CERTIFIED[setting],
        "texts": texts[: len(early)],
        "corpus_rows": rows,
        "reference": path,
    }
    if "checkout" in spec:
        return spec
    del spec["hypotheses"]
    plain = options.folder / "tasks" / f"{workload.task_name}.yaml"
    return spec | {
        "task": options.work / f"blend-{name}.yaml" if "blend" in setting else plain,
        "cache": options.work / "scores",
    }


def best_batch_size(peer: str, name: str, options: argparse.Namespace) -> int:
    """Found on rows that are not timed, in a process whose memory is not counted, and kept for later runs."""
    workload, path = WORKLOADS[name], options.work / f"batch-{peer}-{name}.json"
    if not path.exists():
        sizes, count = workload.batch_sizes, max(workload.texts_a_round // 3, 1)
        sizes, count = ((4, 8, 16), 32) if peer == "one-sequence" else (sizes, count)
        texts = representative(workload.others(options.folder)["text"].to_pylist()[-100:], count)
        with closing(start(peer, name, options)) as contender:
            contender.run(["Warming up."], sizes[0])
            path.write_text(json.dumps({size: contender.run(texts, size)["seconds"] for size in sizes}))
    seconds = json.loads(path.read_text())
    return int(min(seconds, key=seconds.get))


def measure(name: str, options: argparse.Namespace) -> dict[str, dict[str, Any]]:
    workload = WORKLOADS[name]
    texts, shares = workload.rows(options.folder)["text"].to_pylist(), np.array_split(workload.held_out, options.rounds)
    sizes = {peer: best_batch_size(peer, name, options) for peer in BATCHED if peer in options.contenders}
    runs: dict[str, list[dict[str, Any]]] = {contender: [] for contender in options.contenders}
    with ExitStack() as stack:
        contenders = {}
        for contender in runs:
            contenders[contender] = stack.enter_context(closing(start(contender, name, options)))
            warming = 1 if contender in sizes or name.startswith("long") else 12
            contenders[contender].run(texts[-warming:], sizes.get(contender, 0))
        for share in shares:
            pool = [texts[row] for row in share]
            for contender in runs:
                setting = contender.removeprefix(EARLIER)
                more = 1 if setting == "int8" and name.startswith("long") else MORE_TEXTS.get(setting, 1)
                timed = pool if setting in ON_EVERY_ROW else representative(pool, more * workload.texts_a_round)
                runs[contender].append(contenders[contender].run(timed, sizes.get(contender, 0)))
    scores = {contender: np.vstack([run["scores"] for run in rounds]) for contender, rounds in runs.items()}
    rates = {contender: len(scores[contender]) / sum(run["seconds"] for run in runs[contender]) for contender in runs}
    results = {}
    for contender, rounds in runs.items():
        baselines = {"optimum": rates.get("optimum"), "earlier": rates.get(EARLIER + contender.removesuffix("-large"))}
        results[contender] = row = {
            "texts": len(scores[contender]),
            "texts_per_second": rates[contender],
            **{f"times_{other}": rates[contender] / rate for other, rate in baselines.items() if rate},
            "peak_megabytes": rounds[-1]["megabytes"],
            "batch_size": sizes.get(contender),
            "certificate": rounds[-1].get("certificate"),
        }
        if contender.removeprefix(EARLIER) in ON_EVERY_ROW:
            chosen, exact = scores[contender].argmax(1), reference(name, workload.held_out, options)[1]["entailment"]
            row |= {"same_label_as_untuned": np.mean(chosen == exact.argmax(1))}
            row |= {"macro_f1": workload.macro_f1(options.folder, chosen)}
        elif "optimum" in scores and scores[contender].shape == scores["optimum"].shape:
            row["max_score_difference"] = np.abs(scores[contender] - scores["optimum"]).max()
    return results


def add_peers(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--peer-python", help="the interpreter of the environment that has Optimum and SetFit")
    parser.add_argument("--earlier", type=Path, help="a checkout of an earlier release, to time beside this one")


def main() -> None:
    parser = arguments(__doc__)
    add_peers(parser)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["short-22", "short-77", "long-22"])
    earlier = [EARLIER + name for name in (*OURS, "agreement-0.95")]
    choices = [*BATCHED, *OURS, *ON_EVERY_ROW, *earlier]
    parser.add_argument("--contenders", nargs="+", choices=choices, default=["optimum", "pipeline", *OURS])
    options = parser.parse_args()
    for name in options.workloads:
        report(f"speed-{name}", measure(name, options), options.work)


if __name__ == "__main__":
    main()
