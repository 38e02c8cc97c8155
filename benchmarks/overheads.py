"""What a run costs beyond the arithmetic: start-up, conversion, and the distance to the machine's limit."""

import argparse
import os
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

import numpy as np
import pyarrow.parquet as pq

from benchmarks.harness import arguments, report, timed
from benchmarks.workloads import WORKLOADS, representative
from engine import Classifier
from engine.settings.groups import DEFAULT_MODEL
from export.graph.builder import Builder
from export.session import Feed, Session, onnxruntime  # keep

PIPELINE_SCRIPT = """
import sys, pyarrow.parquet as pq, torch, transformers, yaml
model, corpus, task = sys.argv[1:]
pipe = transformers.pipeline("zero-shot-classification", model=model, dtype=torch.float32)
hypotheses = list(yaml.safe_load(open(task))["labels"].values())
print(pipe(pq.read_table(corpus)["text"].to_pylist(), hypotheses, hypothesis_template="{}", batch_size=22))
"""
ENGINE = (sys.executable, "-m", "engine")


def three_texts(options: argparse.Namespace) -> dict[str, dict[str, float]]:
    corpus = options.work / "three.parquet"
    task = options.folder / "tasks" / "speeches.yaml"
    table = WORKLOADS["short-22"].rows(options.folder)
    pq.write_table(table.from_pydict({"text": representative(table["text"].to_pylist(), 3)}), corpus)
    commands = {
        "engine classify": (*ENGINE, "classify", corpus, "--task", task, "--overwrite"),
        "pipeline script": (sys.executable, "-c", PIPELINE_SCRIPT, DEFAULT_MODEL, corpus, task),
        "engine --help": (*ENGINE, "--help"),
    }
    timed(*commands["engine classify"])  # converts
    rounds = [{name: timed(*command) for name, command in commands.items()} for _ in range(options.rounds)]
    return {name: {key: median(run[name][key] for run in rounds) for key in rounds[0][name]} for name in commands}


def conversion(precision: str) -> dict[str, float]:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"NLI_ENGINE_CACHE": cache}
        return timed(
            *ENGINE, "export", DEFAULT_MODEL, "-o", Path(cache, "out"), "--precision", precision, env=environment
        )


def operations(feed: Feed, width: int = 768, layers: int = 12) -> int:
    """In the matrix products that the default model's graph executes for a batch of short pairs."""
    ids = feed["input_ids"]
    (pairs, length), tokens = ids.shape, ids.size
    dense = 24 * tokens * (layers - 1) - 6 * (tokens - len(np.unique(ids))) + 4 * tokens + 20 * pairs
    return dense * width**2 + 4 * width * tokens * (layers - 1) * (length + 2 * length - 1)


def efficiency(options: argparse.Namespace) -> dict[str, float]:
    size, random, path = 3072, np.random.default_rng(0), options.work / "product.onnx"
    with path.with_suffix(".data").open("wb") as file:
        graph = Builder(file, np.float32)
        graph.output(
            "y",
            graph.op("MatMul", graph.input("x", np.float32, "rows", "width"), random.random((size, size), np.float32)),
        )
        graph.save(path)
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = options.threads
    product = onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
    x = {"x": random.random((size, size), np.float32)}

    workload, counted, run = WORKLOADS["short-22"], [], Session.run
    Session.run = lambda session, feed: (counted.append(operations(feed)), run(session, feed))[1]
    classifier = Classifier(workload.task(options.folder), threads=options.threads, device="cpu")
    texts, limits, ours = representative(workload.rows(options.folder)["text"].to_pylist(), 8), [], []
    product.run(None, x)
    for _ in range(options.rounds):
        started = time.perf_counter()
        for _ in range(8):
            product.run(None, x)
        limits.append(8 * 2 * size**3 / (time.perf_counter() - started) / 1e9)
        counted.clear()
        started = time.perf_counter()
        classifier.classify(texts)
        ours.append(sum(counted) / (time.perf_counter() - started) / 1e9)
    return {"gflops": median(ours), "one_product_gflops": median(limits), "share": median(np.divide(ours, limits))}


def main() -> None:
    options = arguments(__doc__).parse_args()
    report("start-up", three_texts(options), options.work)
    report("efficiency", {"short-22": efficiency(options)}, options.work)
    report("conversion", {precision: conversion(precision) for precision in ("fp32", "int8")}, options.work)


if __name__ == "__main__":
    main()
