"""Distills short-22 from the rows that no figure reports, and sets the student beside its teacher on those that do.

`benchmarks.speed --contenders optimum distilled` then times it.
"""

import json
import logging

import pyarrow as pa

from benchmarks import quality
from benchmarks.harness import arguments, report
from benchmarks.workloads import WORKLOADS
from engine import evaluate
from training import distill

TEACHER = "shared+int8"


def main() -> None:
    options, workload = arguments(__doc__).parse_args(), WORKLOADS["short-22"]
    logging.basicConfig(format="%(message)s")
    logging.getLogger("training").setLevel(logging.INFO)
    rows, held, folder = workload.rows(options.folder), workload.held_out, options.work / "distilled"
    corpus = pa.concat_tables([rows[: held.start], rows[held.stop :]]).select(["text"])
    settings = quality.VARIANTS[TEACHER] | {"threads": options.threads, "cache": options.work / "teacher"}
    record = distill(corpus, folder, workload.task(options.folder), samples=len(corpus), overwrite=True, **settings)
    if not (path := options.work / f"quality-short-22-{TEACHER}.json").exists():
        options.rows = 0
        report(path.stem, {TEACHER: quality.measure("short-22", TEACHER, options)}, options.work)
    results = {"teacher": json.loads(path.read_text())[TEACHER]}
    for precision in ("fp32", "int8"):
        result = evaluate(rows[held.start : held.stop], model=folder, precision=precision, threads=options.threads)
        results[precision] = {"rows": result["rows"], "macro_f1": result["macro_f1"]}
    results["fp32"] |= {"agreement": record["agreement"], "seconds": record["seconds"]}
    report("distilling", results, options.work)


if __name__ == "__main__":
    main()
