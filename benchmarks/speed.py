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

from benchmarks.workloads import WORKLOADS, Workload, representative

OURS = {"fp32": {}, "int8": {"precision": "int8"}, "shared+int8": {"precision": "int8", "layout": "shared"}}
PEERS = ("optimum", "pipeline")


class Contender:
    def __init__(self, python: str, **spec: Any) -> None:
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        self._process = subprocess.Popen([python, "-m", "benchmarks.contenders"], **pipes)
        print(json.dumps(spec), file=self._process.stdin, flush=True)

    def run(self, texts: list[str], batch_size: int = 0) -> dict[str, Any]:
        print(json.dumps([texts, batch_size]), file=self._process.stdin, flush=True)
        return json.loads(self._process.stdout.readline())

    def close(self) -> None:
        self._process.communicate()


def start(name: str, workload: Workload, options: argparse.Namespace) -> Contender:
    spec = {"model": workload.model, "hypotheses": workload.task(options.folder).hypotheses, "threads": options.threads}
    if name == "optimum":
        folder = options.work / f"optimum-{Path(workload.model).name}"
        return Contender(options.optimum_python, kind=name, folder=str(folder), **spec)
    return Contender(sys.executable, **spec, **{"kind": name} if name in PEERS else {"kind": "ours", **OURS[name]})


def best_batch_size(peer: str, name: str, texts: list[str], options: argparse.Namespace) -> int:
    """Found on rows that are not timed, in a process whose memory is not counted, and kept for later runs."""
    workload, path = WORKLOADS[name], options.work / f"batch-{peer}-{name}.json"
    if not path.exists():
        with closing(start(peer, workload, options)) as contender:
            contender.run(["Warming up."], workload.batch_sizes[0])
            path.write_text(json.dumps({size: contender.run(texts, size)["seconds"] for size in workload.batch_sizes}))
    seconds = json.loads(path.read_text())
    return int(min(seconds, key=seconds.get))


def measure(name: str, options: argparse.Namespace) -> dict[str, dict[str, float]]:
    workload = WORKLOADS[name]
    texts = workload.rows(options.folder)["text"].to_pylist()
    spare = representative(texts[:100], max(workload.texts_a_round // 2, 1))
    sizes = {peer: best_batch_size(peer, name, spare, options) for peer in PEERS if peer in options.contenders}
    runs: dict[str, list[dict[str, Any]]] = {contender: [] for contender in options.contenders}
    with ExitStack() as stack:
        contenders = {}
        for contender in runs:
            contenders[contender] = stack.enter_context(closing(start(contender, workload, options)))
            contenders[contender].run(["Warming up."], sizes.get(contender, 0))
        for share in np.array_split(np.arange(100, len(texts)), options.rounds):
            timed = representative([texts[row] for row in share], workload.texts_a_round)
            for contender in runs:
                runs[contender].append(contenders[contender].run(timed, sizes.get(contender, 0)))

    seconds = {contender: np.array([run["seconds"] for run in rounds]) for contender, rounds in runs.items()}
    scores = {contender: np.vstack([run["scores"] for run in rounds]) for contender, rounds in runs.items()}
    best_peer = min(sizes, key=lambda peer: median(seconds[peer]))
    return {
        contender: {
            "batch_size": sizes.get(contender),
            "texts_per_second": median(workload.texts_a_round / seconds[contender]),
            **{f"times_{peer}": median(seconds[peer] / seconds[contender]) for peer in sizes},
            "peak_megabytes": runs[contender][-1]["megabytes"],
            "same_label": np.mean(scores[contender].argmax(1) == scores[best_peer].argmax(1)),
            "max_score_difference": np.abs(scores[contender] - scores[best_peer]).max(),
        }
        for contender in runs
    }


def arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="holds data/*.parquet and tasks/*.yaml")
    parser.add_argument("--work", type=Path, required=True, help="a folder for exports, references and results")
    parser.add_argument("--optimum-python", help="the interpreter of Optimum's environment")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    return parser


def report(name: str, rows: dict[str, dict[str, Any]], work: Path) -> None:
    (work / f"{name}.json").write_text(json.dumps(rows, indent=2))
    columns = list(next(iter(rows.values())))
    print(f"\n| {name} | {' | '.join(columns)} |\n{'| --- ' * (len(columns) + 1)}|")
    for row, values in rows.items():
        print(
            f"| {row} | {' | '.join('' if value is None else f'{value:.4g}' for value in values.values())} |",
            flush=True,
        )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=["short-22", "short-77", "long-22"])
    parser.add_argument("--contenders", nargs="+", choices=[*PEERS, *OURS], default=[*PEERS, *OURS])
    options = parser.parse_args()
    options.work.mkdir(parents=True, exist_ok=True)
    for name in options.workloads:
        report(f"speed-{name}", measure(name, options), options.work)


if __name__ == "__main__":
    main()
