"""Everything around the model, with a tiny one: memory and time at scale, throughput, saved progress and the cache."""

import argparse
import shutil
import sys
import time
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyarrow import csv

from benchmarks.harness import arguments, report, timed
from benchmarks.workloads import SMALL_MODEL, WORKLOADS
from engine import Classifier
from engine.io.database import Database
from engine.text.corpus import Texts


def tiny_model(folder: Path) -> Path:
    """Random weights behind DeBERTa's real tokenizer."""
    if not folder.exists():
        import transformers

        size = {
            "hidden_size": 32,
            "pooler_hidden_size": 32,
            "intermediate_size": 64,
            "num_attention_heads": 1,
            "num_hidden_layers": 1,
        }
        config = transformers.AutoConfig.from_pretrained(SMALL_MODEL, **size, dtype="float32")
        transformers.AutoModelForSequenceClassification.from_config(config).save_pretrained(folder)
        transformers.AutoTokenizer.from_pretrained(SMALL_MODEL).save_pretrained(folder)
    return folder


def corpus(workload: str, rows: int, suffix: str, options: argparse.Namespace) -> Path:
    """Distinct texts, so that none is skipped as a repeat."""
    path = options.work / f"{workload}-{rows}{suffix}"
    texts = WORKLOADS[workload].rows(options.folder)["text"].to_pylist()
    table = pa.table({"id": range(rows), "text": [f"{texts[row % len(texts)]} {row}" for row in range(rows)]})
    (pq.write_table if suffix == ".parquet" else csv.write_csv)(table, path)
    return path


def growth(model: Path, options: argparse.Namespace) -> dict[str, dict[str, float]]:
    call = (sys.executable, "-m", "engine", "classify", "--labels", "cards,transfers", "--model", model, "--overwrite")
    return {
        f"{suffix} {rows:,}": timed(
            *call, corpus("short-77", rows, suffix, options), "-o", options.work / f"out{suffix}"
        )
        for suffix in (".parquet", ".csv")
        for rows in (options.rows // 10, options.rows)
    }


def throughput(model: Path, options: argparse.Namespace) -> dict[str, dict[str, float]]:
    rows, task, cache = 20_000, WORKLOADS["short-22"].task(options.folder), options.work / "cache"
    path, saving = corpus("short-22", rows, ".parquet", options), []
    shutil.rmtree(cache, ignore_errors=True)

    def seconds(classifier: Classifier) -> float:
        return classifier.classify_file(path, overwrite=True)["seconds"]

    def clocked(owner: type, name: str) -> Any:
        original = getattr(owner, name)

        def wrapper(*arguments: Any) -> Any:
            started = time.thread_time()
            result = original(*arguments)
            saving.append(time.thread_time() - started)
            return result

        return patch.object(owner, name, wrapper)

    plain, caching = (Classifier(task, model=model, threads=options.threads, cache=folder) for folder in (None, cache))
    with clocked(Database, "read"), clocked(Database, "write"), clocked(Texts, "digest"):
        whole = seconds(plain)
    seconds(caching)
    cached = median(seconds(caching) for _ in range(options.rounds))
    with patch("export.session.Session.run", lambda _, feed: [np.zeros((feed["readout"].size, 2), np.float32)]):
        without_model = median(seconds(plain) for _ in range(options.rounds))
    return {
        "with the tiny model": {"pairs_per_second": 22 * rows / whole, "share_saving_work": sum(saving) / whole},
        "all but the model": {"pairs_per_second": 22 * rows / without_model},
        "fully cached": {"rows_per_second": rows / cached},
    }


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--rows", type=int, default=2_000_000, help="of the larger input; 0 leaves that part out")
    options = parser.parse_args()
    model = tiny_model(options.work / "tiny")
    report("throughput", throughput(model, options), options.work)
    if options.rows:
        report("growth", growth(model, options), options.work)


if __name__ == "__main__":
    main()
