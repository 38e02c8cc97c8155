"""One contender in a process of its own. It loads once, then answers one JSON request a line.

This file also runs in Optimum's environment, so it imports nothing of ours at the top.
"""

import json
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

Scores = Callable[[list[str], int], list[list[float]]]  # (texts, batch size) -> [texts, labels]


def pipeline(model: str, hypotheses: list[str], threads: int) -> Scores:
    import torch
    import transformers

    torch.set_num_threads(threads)
    pipe = transformers.pipeline("zero-shot-classification", model=model, dtype=torch.float32, device="cpu")

    def score(texts: list[str], batch_size: int) -> list[list[float]]:
        results = pipe(texts, hypotheses, hypothesis_template="{}", batch_size=batch_size)
        return [[result["scores"][result["labels"].index(h)] for h in hypotheses] for result in results]

    return score


def optimum(model: str, hypotheses: list[str], threads: int, folder: str) -> Scores:
    import numpy as np
    import onnxruntime
    from optimum.onnxruntime import ORTModelForSequenceClassification
    from transformers import AutoTokenizer

    if not Path(folder, "model.onnx").exists():
        ORTModelForSequenceClassification.from_pretrained(model, export=True).save_pretrained(folder)
        AutoTokenizer.from_pretrained(model).save_pretrained(folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    network = ORTModelForSequenceClassification.from_pretrained(folder, session_options=options)
    tokenizer = AutoTokenizer.from_pretrained(folder)

    def score(texts: list[str], batch_size: int) -> list[list[float]]:
        premises = [text for text in texts for _ in hypotheses]
        pairs = tokenizer(premises, hypotheses * len(texts), truncation="only_first")
        order = np.argsort([len(ids) for ids in pairs.input_ids])
        logits = np.empty(len(order))
        for start in range(0, len(order), batch_size):
            chosen = order[start : start + batch_size]
            batch = tokenizer.pad({name: [pairs[name][i] for i in chosen] for name in pairs}, return_tensors="np")
            logits[chosen] = network(**batch).logits[:, network.config.label2id["entailment"]]
        weights = np.exp(logits.reshape(len(texts), -1))
        return (weights / weights.sum(1, keepdims=True)).tolist()

    return score


def ours(model: str, hypotheses: list[str], threads: int, **settings: Any) -> Scores:
    from engine import Classifier, Task

    task = Task.from_labels(hypotheses, "{}")
    classifier = Classifier(task, model=model, threads=threads, device="cpu", long_text="truncate", **settings)
    return lambda texts, _: [list(row.values()) for row in classifier.classify(texts)["scores"].to_pylist()]


def peak_megabytes() -> float:
    """From Linux's own record. `ru_maxrss` would count the parent's memory too."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    spec = json.loads(sys.stdin.readline())
    score = globals()[spec.pop("kind")](**spec)
    for line in sys.stdin:
        started = time.perf_counter()
        scores = score(*json.loads(line))
        answer = {"seconds": time.perf_counter() - started, "scores": scores, "megabytes": peak_megabytes()}
        print(json.dumps(answer), file=answers, flush=True)


if __name__ == "__main__":
    main()
