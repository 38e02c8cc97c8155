"""Every GPU check and timing, offline and within eight minutes: random weights at base size, and made-up texts.

Each step runs in a process of its own under a time limit, and is skipped if what it needs is not installed.
"""

import argparse
import json
import os
import signal
import subprocess
import sys
import time
import tomllib
from configparser import ConfigParser
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import contenders
from benchmarks.harness import report

ROOT = Path(__file__).parents[1]
WORDS = {"short-22": 22, "long-22": 340}
BATCH_SIZES = (22, 88, 352)  # that the peers try
# Each step's limit in seconds, and the package that it needs. The limits sum to 470.
STEPS = {
    "model": (40, "transformers"),
    "tests": (110, "pytest"),
    "pipeline": (55, "transformers"),
    "onnx": (110, "onnxruntime"),
    "torch": (55, "torch"),
    "training": (45, "accelerate"),
    "optimum": (55, "optimum"),
}


def tiny() -> Any:
    sys.path.insert(0, str(ROOT / "tests"))
    import tiny

    return tiny


def make_model(options: argparse.Namespace) -> None:
    """DeBERTa-v3-base, but for the size of its vocabulary, on which no timing depends."""
    import transformers

    made, width = tiny(), 64 if options.rehearse else 768
    tokenizer = made.make_tokenizer("deberta-v2")
    tokenizer.model_max_length = 512
    size = {"hidden_size": width, "pooler_hidden_size": width, "intermediate_size": 4 * width}
    size |= {"num_hidden_layers": width // 64, "num_attention_heads": width // 64, "position_buckets": 256}
    names = {"id2label": dict(enumerate(made.NLI)), "label2id": {name: index for index, name in enumerate(made.NLI)}}
    config = transformers.DebertaV2Config(
        **made.DEBERTA | made.V3 | size | names, vocab_size=len(tokenizer), pad_token_id=1
    )
    for part in (transformers.DebertaV2ForSequenceClassification(config), tokenizer):
        part.save_pretrained(options.work / "model")
    saved = options.work / "model" / "tokenizer_config.json"  # Optimum's transformers 4 knows the class by its old name
    saved.write_text(saved.read_text().replace("TokenizersBackend", "PreTrainedTokenizerFast"))
    texts = {
        name: made.corpus(20_000 * 22 // words, words=(words // 2, words * 3 // 2)) for name, words in WORDS.items()
    }
    hypotheses = [f"This text is about {' '.join(made.WORDS[index : index + 3])}." for index in range(100, 122)]
    (options.work / "texts.json").write_text(json.dumps([texts, hypotheses]))


def rate(score: contenders.Scores, texts: list[str], batch_size: int, seconds: float) -> float:
    """Texts a second in the first call that lasts `seconds`. The shorter calls before it warm up."""
    count = 2
    while True:
        started = time.perf_counter()
        score(texts[:count], batch_size)
        spent = time.perf_counter() - started
        if count > 2 and (spent >= seconds or count >= len(texts)):
            return min(count, len(texts)) / spent
        count = max(int(count * min(8, 1.3 * seconds / spent)), count + 1)


def time_scoring(step: str, options: argparse.Namespace) -> dict[str, dict[str, float]]:
    texts, hypotheses = json.loads((options.work / "texts.json").read_text())
    common = {"model": str(options.work / "model"), "hypotheses": hypotheses, "threads": 4, "device": options.device}
    if step in ("onnx", "torch"):
        makers = {f"{step} {layout}": {"runtime": step, "layout": layout} for layout in ("pair", "shared")}
    else:
        makers = {step: {"folder": str(options.work / "optimum")} if step == "optimum" else {}}
    results, ours = {}, step in ("onnx", "torch")
    for name, settings in makers.items():
        score = (contenders.ours if ours else getattr(contenders, step))(**common, **settings)
        sizes, seconds = [0] if ours else BATCH_SIZES, 0.1 if options.rehearse else 2 if ours else 1
        results[name] = {
            workload: max(rate(score, own, size, seconds) for size in sizes) for workload, own in texts.items()
        }
    return results


def time_training(options: argparse.Namespace) -> dict[str, dict[str, float]]:
    import pyarrow as pa

    from benchmarks.training_speed import measure
    from engine import Task
    from engine.settings import Settings

    task, count = Task.from_labels("zoo,bank,war"), 48 if options.rehearse else 480
    table = pa.table({"text": tiny().corpus(count, words=(40, 110)), "label": task.names * (count // 3)})
    settings = Settings(model=options.work / "model", device=options.device)
    return {f"training, {name}": row for name, row in measure(table, task, settings, count, 2).items()}


def run_step(step: str, options: argparse.Namespace) -> dict[str, dict[str, float]]:
    if step == "model":
        make_model(options)
        return {}
    if step == "tests":
        subprocess.run(
            [sys.executable, "-m", "pytest", "-q", "-rs", "-m", "gpu", "tests/test_gpu.py"], cwd=ROOT, check=True
        )
        return {}
    return time_training(options) if step == "training" else time_scoring(step, options)


def plugins(work: Path) -> Path:
    """A folder that announces the torch runtime, so that the checkout need not be installed."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    (folder := work / "site" / "nli_engine-0.dist-info").mkdir(parents=True, exist_ok=True)
    (folder / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    entries = ConfigParser()
    entries.read_dict(project["entry-points"])
    with (folder / "entry_points.txt").open("w") as file:
        entries.write(file)
    return folder.parent


def has_cuda_provider() -> bool:
    import onnxruntime

    return "CUDAExecutionProvider" in onnxruntime.get_available_providers()


def run_all(options: argparse.Namespace) -> None:
    results, outcomes = {}, {}
    path = os.pathsep.join([str(ROOT), str(plugins(options.work)), *filter(None, [os.environ.get("PYTHONPATH")])])
    environment = os.environ | {
        "HF_HUB_OFFLINE": "1",
        "NLI_ENGINE_CACHE": str(options.work / "cache"),
        "PYTHONPATH": path,
    }
    for step, (seconds, package) in STEPS.items():
        python = options.optimum_python if step == "optimum" else None
        if not (python or find_spec(package)) or (step == "onnx" and not (options.rehearse or has_cuda_provider())):
            outcomes[step] = f"skipped: no {package}" + "-gpu" * (step == "onnx")
            continue
        command = [python or sys.executable, "-m", "benchmarks.gpu", *sys.argv[1:], "--step", step]
        process = subprocess.Popen(command, env=environment, start_new_session=True)
        try:
            outcomes[step] = "failed" if process.wait(seconds) else "done"
        except subprocess.TimeoutExpired:
            os.killpg(process.pid, signal.SIGKILL)
            outcomes[step] = "failed: out of time"
        if outcomes[step] == "done":
            results |= json.loads((options.work / f"step-{step}.json").read_text())
    for row in results.values():
        for workload in set(WORDS) & set(row) & set(results.get("pipeline", ())):
            row[f"{workload}, times the pipeline"] = float(np.divide(row[workload], results["pipeline"][workload]))
    report("gpu", results, options.work)
    print(json.dumps(outcomes, indent=2))
    sys.exit(any(outcome.startswith("failed") for outcome in outcomes.values()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--work", type=Path, required=True, help="a folder for the model and the results")
    parser.add_argument("--optimum-python", help="the interpreter of an environment with Optimum and onnxruntime-gpu")
    parser.add_argument("--rehearse", action="store_true", help="on the CPU with a tiny model, to test this script")
    parser.add_argument("--step", choices=STEPS, help=argparse.SUPPRESS)
    options = parser.parse_args()
    options.device, options.work = "cpu" if options.rehearse else "cuda", options.work.absolute()
    options.work.mkdir(parents=True, exist_ok=True)
    if options.step:
        (options.work / f"step-{options.step}.json").write_text(json.dumps(run_step(options.step, options)))
    else:
        run_all(options)


if __name__ == "__main__":
    main()
