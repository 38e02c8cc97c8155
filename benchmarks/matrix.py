"""Times every command and Python entry point, on a small and a large input of each kind.

Each time runs from start to exit, with the models already converted.
"""

import argparse
import shlex
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq

from benchmarks.harness import arguments, report, timed
from benchmarks.workloads import SMALL_MODEL
from engine.model.embedder import ENGLISH

SMALL, TWO = f"--model {SMALL_MODEL}", "--labels economy,health"
TOPICS = f"{SMALL} --task TASKS/speeches.yaml"
OUT = "--overwrite -o WORK/out.parquet"
HEAD = "--model WORK/head"  # the first case trains it: so cheap a model lets all else show
PYTHON = f"""
import sys, pyarrow.parquet as pq, engine
table, model, labels = pq.read_table(sys.argv[1]), {SMALL_MODEL!r}, ["economy", "health"]
texts, load = table["text"].to_pylist(), lambda: engine.Classifier(engine.Task.from_labels(labels), model=model)
"""


@dataclass(frozen=True)
class Case:
    call: str  # the arguments of `engine`, or else a line of Python
    rows: tuple[int, int]
    table: str = "speeches"


CASES = {
    "train, fixed head": Case(
        f"train IN --method head --model {ENGLISH} --epochs 2 --overwrite -o WORK/head", (32, 400)
    ),
    "classify, 2 labels": Case(f"classify IN {TWO} {OUT}", (2, 100)),
    "classify, xsmall, 22 labels": Case(f"classify IN {TOPICS} {OUT}", (2, 50)),
    "classify, mDeBERTa, German": Case(f"classify IN --task TASKS/germeval.yaml {OUT}", (2, 40), "germeval_test"),
    "classify, BART, 2 labels": Case(f"classify IN --model facebook/bart-large-mnli {TWO} {OUT}", (2, 24)),
    "classify, 500 labels, shared": Case(f"classify IN {SMALL} --task WORK/500.csv --layout shared {OUT}", (2, 12)),
    "classify, very uneven lengths": Case(f"classify IN {SMALL} {TWO} {OUT}", (2, 100), "uneven"),
    "classify, fixed head": Case(f"classify IN {HEAD} {OUT}", (2, 5000)),
    "classify, 1,000 columns": Case(f"classify IN {HEAD} {OUT}", (2, 5000), "wide"),
    "classify, 1,000 columns, CSV": Case(f"classify IN.csv {HEAD} --overwrite -o WORK/out.csv", (2, 5000), "wide"),
    "evaluate --report": Case(f"evaluate IN {HEAD} --include-seen --report WORK/out.html", (20, 2000)),
    "evaluate a column": Case("evaluate IN --prediction-column second --report WORK/out.html", (20, 200_000)),
    "tune": Case(f"tune IN {SMALL} --labels negative,positive --overwrite -o WORK/out.yaml", (12, 100), "stances"),
    "train": Case(f"train IN {TOPICS} --epochs 2 --overwrite -o WORK/trained", (8, 100)),
    "distill": Case(f"distill IN {SMALL} {TWO} --epochs 2 --overwrite -o WORK/distilled", (60, 300)),
    "study, baselines": Case(f"study IN {TOPICS} --methods svm,logistic --sizes all -o WORK/study", (100, 3000)),
    "bench": Case(f"bench IN {SMALL} {TWO} --seconds 0.5", (20, 200_000)),
    "Python, a list": Case("load().classify(texts)", (2, 300)),
    "Python, one text a call": Case("list(map(load().classify, texts))", (2, 300)),
    "Python, pandas": Case("load().classify(table.to_pandas())", (2, 300)),
    "Python, stream": Case("load().stream(table.to_reader(7)).read_all()", (2, 300)),
    "Python, pipeline": Case("engine.pipeline(model=model)(texts, labels)", (2, 300)),
}


def make_table(name: str, rows: int, folder: Path) -> pa.Table:
    random = np.random.default_rng(8)
    table = pq.read_table(folder / "data" / f"{'speeches' if name in CHANGES else name}.parquet")
    table = table.take(np.resize(random.permutation(len(table)), rows))
    return CHANGES[name](table, random) if name in CHANGES else table


def uneven(table: pa.Table, _: np.random.Generator) -> pa.Table:
    """One text in fifty is a hundred times the usual length."""
    texts = table["text"].to_pylist()
    return pa.table(
        {"text": [" ".join(texts[row:] + texts[:row]) if row % 50 == 9 else texts[row] for row in range(len(texts))]}
    )


CHANGES: dict[str, Callable[[pa.Table, np.random.Generator], pa.Table]] = {
    "speeches": lambda table, random: table.append_column(
        "second", table["label"].take(random.permutation(len(table)))
    ),
    "stances": lambda table, random: pa.table(
        {"text": table["text"], "label": np.resize(["negative", "positive"], len(table))}
    ),
    "wide": lambda table, random: pa.table(
        {"text": table["text"]} | {f"c{i}": random.random(len(table)) for i in range(1000)}
    ),
    "uneven": uneven,
}


def run(case: Case, rows: int, options: argparse.Namespace, work: Path) -> dict[str, float]:
    table = make_table(case.table, rows, options.folder)
    corpus = work / ("in.csv" if "IN.csv" in case.call else "in.parquet")
    (pyarrow.csv.write_csv if corpus.suffix == ".csv" else pq.write_table)(table, corpus)
    shutil.rmtree(work / "study", ignore_errors=True)  # or it would resume
    if case.call.endswith(")"):
        return timed(sys.executable, "-c", PYTHON + case.call, corpus)
    call = case.call.replace("IN.csv", "IN").replace(" IN ", f" {shlex.quote(str(corpus))} ")
    call = call.replace("WORK", shlex.quote(str(work))).replace("TASKS", shlex.quote(str(options.folder / "tasks")))
    return timed(sys.executable, "-m", "engine", *shlex.split(call))


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--only", default="", help="the cases whose name holds this")
    options, results = parser.parse_args(), {}
    work = options.work / "matrix"
    work.mkdir(exist_ok=True)
    hypotheses = [f"This text is about topic number {index}." for index in range(500)]
    pyarrow.csv.write_csv(pa.table({"label": range(500), "hypothesis": hypotheses}), work / "500.csv")
    for name, case in CASES.items():
        if options.only in name:
            if name.startswith("classify"):
                run(case, case.rows[0], options, work)  # converts
            small, large = (run(case, rows, options, work) for rows in case.rows)
            results[name] = {
                "small_rows": case.rows[0],
                "small_seconds": small["seconds"],
                "large_rows": case.rows[1],
                "large_seconds": large["seconds"],
                "peak_megabytes": large["peak_megabytes"],
            }
    report("matrix", results, options.work)


if __name__ == "__main__":
    main()
