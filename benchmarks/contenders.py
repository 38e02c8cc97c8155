"""One contender in a process of its own. It loads once, then answers one JSON request a line.

This file also runs in the peers' environment, so it imports nothing of ours at the top.
"""

import gc
import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

Scores = Callable[[list[str], int], list[list[float]]]  # (texts, batch size) -> [texts, labels]
NOTES: dict[str, Any] = {}  # what a contender adds to its answers


def pipeline(model: str, hypotheses: list[str], threads: int, device: str = "cpu", dtype: str = "") -> Scores:
    import torch
    import transformers

    torch.set_num_threads(threads)
    dtype = dtype or ("float32" if device == "cpu" else "float16")
    pipe = transformers.pipeline("zero-shot-classification", model=model, dtype=dtype, device=device)

    def score(texts: list[str], batch_size: int) -> list[list[float]]:
        results = pipe(texts, hypotheses, hypothesis_template="{}", batch_size=batch_size)
        return [[result["scores"][result["labels"].index(h)] for h in hypotheses] for result in results]

    return score


def optimum(model: str, hypotheses: list[str], threads: int, folder: str, device: str = "cpu") -> Scores:
    import numpy as np
    import onnxruntime
    from optimum.onnxruntime import ORTModelForSequenceClassification
    from transformers import AutoTokenizer

    if not Path(folder, "model.onnx").exists():
        ORTModelForSequenceClassification.from_pretrained(model, export=True).save_pretrained(folder)
        AutoTokenizer.from_pretrained(model).save_pretrained(folder)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    provider = "CPUExecutionProvider" if device == "cpu" else "CUDAExecutionProvider"
    network = ORTModelForSequenceClassification.from_pretrained(
        folder, session_options=options, provider=provider, use_io_binding=False
    )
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


def setfit(model: str, hypotheses: list[str], threads: int) -> Scores:
    """SetFit's own zero-shot recipe: it is trained on eight copies of each hypothesis."""
    import torch
    from setfit import SetFitModel, Trainer, TrainingArguments, get_templated_dataset

    torch.set_num_threads(threads)
    network = SetFitModel.from_pretrained(model, device="cpu")
    examples = get_templated_dataset(candidate_labels=hypotheses, template="{}", sample_size=8)
    with tempfile.TemporaryDirectory() as folder:
        settings = TrainingArguments(folder, num_iterations=20, report_to="none", save_strategy="no")
        Trainer(network, settings, examples).train()
    return lambda texts, batch_size: network.predict_proba(texts, batch_size or 32).tolist()


def ours(model: str, hypotheses: list[str] | None, threads: int, device: str = "cpu", **settings: Any) -> Scores:
    """Without hypotheses, the task is the model folder's."""
    import numpy as np

    from engine import Classifier, Task

    task = Task.from_labels(hypotheses, "{}") if hypotheses else None
    classifier = Classifier(task, model=model, threads=threads, device=device, long_text="truncate", **settings)
    return lambda texts, _: np.column_stack(classifier.classify(texts)["scores"].flatten()).tolist()


def one_sequence(model: str, hypotheses: list[str], threads: int, names: list[str]) -> Scores:
    """A stand-in of GLiClass's shape: the same backbone reads the labels and the text at once. It has no scores."""
    import torch
    import transformers

    torch.set_num_threads(threads)
    dtype = torch.bfloat16 if torch.cpu.get_capabilities().get("avx512_bf16") else torch.float32
    network = transformers.AutoModel.from_pretrained(model, dtype=dtype)
    tokenizer = transformers.AutoTokenizer.from_pretrained(model)
    labels = "".join(tokenizer.sep_token + name.replace("_", " ") for name in names) + tokenizer.sep_token

    @torch.inference_mode()
    def score(texts: list[str], batch_size: int) -> list[list[float]]:
        texts = sorted(texts, key=len)
        for start in range(0, len(texts), batch_size):
            some = [labels + text for text in texts[start : start + batch_size]]
            network(**tokenizer(some, padding=True, truncation=True, return_tensors="pt"))
        return [[0.0]] * len(texts)

    return score


def certified(model: str, task: str, threads: int, agreement: float, texts: list[str], **corpus: Any) -> Scores:
    """Our rate once a plan is certified, with the sample sizes of a corpus of `corpus_rows`.

    The plan is fitted on the first of `texts` and certified on the next. Their exact logits are the `reference`.
    """
    from types import SimpleNamespace

    import numpy as np
    import pyarrow as pa

    from engine import Task
    from engine.io import Journal, Source
    from engine.predict import Job
    from engine.predict.agreement import SampleScorer, certify
    from engine.run import Run
    from engine.runtime import Meter
    from engine.settings import Settings
    from engine.text import Premise

    premises, common = list(map(Premise, texts)), {"model": model, "threads": threads, "agreement": agreement}
    with tempfile.TemporaryDirectory() as plans:
        settings = Settings(**common, plan=plans, cache=corpus["cache"])
        sampler = SampleScorer(Job(Task.load(task), settings).stages, Journal(), Meter())
        if corpus["reference"]:
            sampler.known = dict(zip(map(Premise.key, premises), np.load(corpus["reference"]), strict=True))
        drawn = SimpleNamespace(survey=(corpus["corpus_rows"], "0"), draws=lambda count, _: premises[:count])
        certificate = certify(sampler, drawn, settings)
    NOTES.update(certificate=certificate.summary)
    del sampler
    gc.collect()
    Path("/proc/self/clear_refs").write_text("5")  # the peak memory starts anew, without the models that certified
    job = Job(Task.load(task), Settings(**common))
    job.certify = lambda *_: certificate

    def score(texts: list[str], _: int) -> list[list[float]]:
        results = Run([job], Source.of(pa.table({"text": texts})), Journal()).table()
        return [[value or 0 for value in row.values()] for row in results["scores"].to_pylist()]

    return score


def peak_megabytes(process: int) -> float:
    """From Linux's record, which is gone once the process exits. `ru_maxrss` would count the parent's memory."""
    return sum(map(int, re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text()))) / 1024


def main() -> None:
    answers, sys.stdout = sys.stdout, sys.stderr
    spec = json.loads(sys.stdin.readline())
    score = globals()[spec.pop("kind")](**spec)
    for line in sys.stdin:
        started = time.perf_counter()
        scores = score(*json.loads(line))
        answer = {"seconds": time.perf_counter() - started, "scores": scores, "megabytes": peak_megabytes(os.getpid())}
        print(json.dumps(answer | NOTES), file=answers, flush=True)


if __name__ == "__main__":
    main()
