"""The whole command under --agreement 0.95 on speeches, with no stored plan, between two turns of Optimum."""

import os
import sys
import tempfile
from contextlib import closing

import numpy as np
import pyarrow.parquet as pq

from benchmarks.harness import arguments, report, timed
from benchmarks.quality import reference
from benchmarks.speed import add_peers, best_batch_size, start
from benchmarks.workloads import WORKLOADS, representative

NAME = "short-22"


def main() -> None:
    parser = arguments(__doc__)
    add_peers(parser)
    parser.add_argument("--rows", type=int, nargs="+", default=[500, 5044])
    options, workload, results = parser.parse_args(), WORKLOADS[NAME], {}
    table, held, size = workload.rows(options.folder), workload.held_out, best_batch_size("optimum", NAME, options)
    table = table.take(np.roll(np.arange(len(table)), -held.start))  # the held-out rows come first
    exact = np.array(workload.task(options.folder).names)[reference(NAME, held, options)[1]["entailment"].argmax(1)]
    corpus, output = options.work / "night.parquet", options.work / "night-out.parquet"
    command = [sys.executable, "-m", "engine", "classify", corpus, "-o", output, "--overwrite", "--agreement", 0.95]
    command += ["--task", options.folder.absolute() / "tasks" / "speeches.yaml", "--threads", options.threads]
    versions = {"now": {}}
    if options.earlier:
        versions["earlier"] = {
            "cwd": options.earlier,
            "env": os.environ | {"NLI_ENGINE_CACHE": f"{options.earlier}/.cache"},
        }
    with closing(start("optimum", NAME, options)) as optimum:
        optimum.run(["Warming up."], size)
        for rows in options.rows:
            pq.write_table(table[:rows].select(["text"]), corpus)
            texts = representative(table["text"][:rows].to_pylist(), workload.texts_a_round)
            for version, place in versions.items():
                before = optimum.run(texts, size)["seconds"]
                with tempfile.TemporaryDirectory() as plans:
                    row = timed(*command, "--plan", plans, **place)
                rate, ours = 2 * len(texts) / (before + optimum.run(texts, size)["seconds"]), rows / row["seconds"]
                same = np.mean(pq.read_table(output)["prediction"].to_numpy()[: len(exact)] == exact[:rows])
                row |= {"texts_per_second": ours, "optimum": rate, "times_optimum": ours / rate, "same_label": same}
                results[f"{rows:,} rows, {version}"] = row
    report(f"first-night-{options.rows[0]}", results, options.work)


if __name__ == "__main__":
    main()
