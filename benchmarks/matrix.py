"""Times every command and Python entry point, on a small and a large input of each kind.

Each time runs from start to exit, with the models already converted.
"""

import argparse
import re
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
CLASSIFIED = f"classify IN {HEAD} {OUT}"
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
    suffix: str = ".parquet"  # of the file that IN stands for
    before: str = ""  # arguments of `engine`, for an untimed run that makes the call's input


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
    "classify, fixed head": Case(CLASSIFIED, (2, 5000)),
    "classify, 1,000 columns": Case(CLASSIFIED, (2, 5000), "wide"),
    "classify, 1,000 columns, CSV": Case(f"classify IN {HEAD} --overwrite -o WORK/out.csv", (2, 5000), "wide", ".csv"),
    "classify, Excel to Excel": Case(f"classify IN {HEAD} --overwrite -o WORK/out.xlsx", (2, 5000), suffix=".xlsx"),
    "classify, two tasks": Case(f"classify IN {TOPICS} --task TASKS/snippets.yaml {OUT}", (2, 50)),
    "classify --explain": Case(f"classify IN {TOPICS} --explain {OUT}", (2, 50)),
    "classify --agreement": Case(f"classify IN {TOPICS} --agreement 0.95 --plan WORK/fresh {OUT}", (150, 1000)),
    "tune --unlabelled": Case(f"tune --unlabelled IN {SMALL} {TWO} --overwrite -o WORK/blend.yaml", (30, 200_000)),
    "classify, blend": Case(f"classify IN --task WORK/blend.yaml {OUT}", (2, 300)),
    "sample": Case("sample WORK/out.parquet -n 20 --overwrite -o WORK/sheet.xlsx", (40, 5000), before=CLASSIFIED),
    "estimate --report": Case("estimate WORK/out.parquet --report WORK/out.html", (40, 5000), before=CLASSIFIED),
    "evaluate --report": Case(f"evaluate IN {HEAD} --include-seen --report WORK/out.html", (20, 2000)),
    "evaluate a column": Case("evaluate IN --prediction-column second --report WORK/out.html", (20, 200_000)),
    "tune": Case(f"tune IN {SMALL} --labels negative,positive --overwrite -o WORK/out.yaml", (12, 100), "stances"),
    "train": Case(f"train IN {TOPICS} --epochs 2 --overwrite -o WORK/trained", (8, 100)),
    "distill": Case(f"distill IN {SMALL} {TWO} --epochs 2 --overwrite -o WORK/distilled", (60, 300)),
    "study, baselines": Case(f"study IN {TOPICS} --methods svm,logistic --sizes all -o WORK/fresh", (100, 3000)),
    "bench": Case(f"bench IN {SMALL} {TWO} --seconds 0.5", (20, 200_000)),
    "Python, a list": Case("load().classify(texts)", (2, 300)),
    "Python, one text a call": Case("list(map(load().classify, texts))", (2, 300)),
    "Python, pandas": Case("load().classify(table.to_pandas())", (2, 300)),
    "Python, stream": Case("load().stream(table.to_reader(7)).read_all()", (2, 300)),
    "Python, datasets": Case("__import__('datasets').Dataset(table).map(load(), batched=True)", (2, 300)),
    "Python, Estimator": Case("engine.Estimator(labels, model=model).fit(texts).predict(texts)", (30, 300)),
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


WRITERS: dict[str, Callable[[pa.Table, Path], object]] = {
    ".csv": pyarrow.csv.write_csv,
    ".xlsx": lambda table, path: table.to_pandas().to_excel(path, index=False),
    ".parquet": pq.write_table,
}


def run(case: Case, rows: int, options: argparse.Namespace, work: Path) -> dict[str, float]:
    corpus = work / f"in{case.suffix}"
    WRITERS[case.suffix](make_table(case.table, rows, options.folder), corpus)
    shutil.rmtree(work / "fresh", ignore_errors=True)  # or a study would resume, and a plan be reused
    if case.call.endswith(")"):
        return timed(sys.executable, "-c", PYTHON + case.call, corpus)
    places = {"IN": corpus, "WORK": work, "TASKS": options.folder / "tasks"}
    for call in filter(None, (case.before, case.call)):
        words = (re.sub("|".join(places), lambda name: str(places[name[0]]), word) for word in call.split())
        result = timed(sys.executable, "-m", "engine", *words)
    return result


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
            if name.startswith(("classify", "tune")):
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
