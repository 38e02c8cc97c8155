"""`engine bench`: what each device, runtime, precision and layout does with the user's own data."""

import json
import logging
import platform
import sys
import time
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import psutil
from joblib.externals.loky import ProcessPoolExecutor

from engine.classifier import opened
from engine.cuda import find_driver
from engine.devices import cpu_count, parse_device
from engine.journal import digest
from engine.judging import judge
from engine.labeller import Labeller
from engine.models import resolve, with_model
from engine.outputs import check_targets, write_json, write_text
from engine.pages import page
from engine.premises import Premise, Renderer
from engine.runner import Meter
from engine.sampling import sample_premises
from engine.scoring import Premises
from engine.settings import BenchOptions, ModelSettings, Settings
from engine.task import Task
from engine.task_file import GivenTask, required_task, task_path
from export.errors import UsageError
from export.folder import Manifest

log = logging.getLogger(__name__)

FORMAT = 1
SAMPLE_ROWS = 20_000
# By runtime, and by whether the device is a GPU.
PRECISIONS = {
    ("onnx", False): ["fp32", "int8"],
    ("onnx", True): ["fp32", "fp16"],
    ("torch", False): ["fp32"],
    ("torch", True): ["fp16"],
}
SETTING = ("device", "runtime", "precision", "layout")


def bench(input: Any, task: GivenTask = None, **options: Any) -> dict[str, Any]:
    """`input` is a path or a table; `options` are those of `engine bench`."""
    chosen = BenchOptions(**options)
    found = required_task(task, chosen.model, input)
    chosen = with_model(chosen, found)
    with opened(input, found, chosen, chosen.text_column) as source:
        check_targets([chosen.json], [*source.paths, task_path(task, chosen.model, input)])
        renderer = Renderer(source.schema, found.premise, chosen.text_column)
        sample = sample_premises(source, renderer, SAMPLE_ROWS, chosen.seed)
    if not sample:
        raise UsageError("There is no text to time. Is it the right column? Name another with --text-column.")
    texts, premises = source.rows * len(sample) / min(source.rows, SAMPLE_ROWS), _evenly(sample)
    manifest, runs = resolve(ModelSettings.of(chosen)).manifest, []
    for settings in _settings(chosen, manifest):
        name = " ".join(getattr(settings, key) for key in SETTING)
        log.info("Timing %s.", name)
        try:
            if settings.runtime == "onnx" and not settings.device.startswith("cuda"):
                resolve(settings)  # here, where a slow conversion can say what it is doing
            with ProcessPoolExecutor(1) as process:  # so that its memory is its own
                runs.append(process.submit(_time, found, settings, premises, chosen.seconds).result())
        except UsageError as error:
            log.warning("Skipped %s: %s", name, error)
    if not runs:
        raise UsageError("No setting could run. The messages above give the causes.")
    result = {
        "format": FORMAT,
        "machine": _machine(chosen),
        "model": manifest.source,
        "job": digest(manifest.source, found.to_dict(), chosen.long_text, sorted(sample)).hex()[:16],
        "rows": source.rows,
        "labels": len(found.labels),
        "runs": _compared(runs, manifest, texts),
    }
    if chosen.json:
        write_json(chosen.json, result)
    return result


def compare(a: str | Path, b: str | Path, report: str | Path | None = None) -> dict[str, Any]:
    """Two saved measurements side by side. `report` gets them as an HTML page."""
    check_targets([Path(report) if report else None], [Path(a), Path(b)])
    sides = {"A": _read(Path(a)), "B": _read(Path(b))}
    runs = [{"side": side, **run} for side, saved in sides.items() for run in saved["runs"]]
    ratios = []
    for layout in dict.fromkeys(run["layout"] for run in runs):
        best = [
            max((r["texts_per_second"] for r in s["runs"] if r["layout"] == layout), default=0) for s in sides.values()
        ]
        ratios += (
            [{"layout": layout, "fastest A": best[0], "fastest B": best[1], "A ÷ B": best[0] / best[1]}]
            if all(best)
            else []
        )
    same_job = sides["A"]["job"] == sides["B"]["job"]
    if not same_job:
        log.warning("The two differ in model, task, input or seed, so the machines are not all that is compared.")
    result = {"sides": sides, "runs": runs, "ratios": ratios, "same_job": same_job}
    if report:
        write_text(Path(report), page("comparison.html", **result))
    return result


def _settings(chosen: BenchOptions, manifest: Manifest) -> Iterator[Settings]:
    """Those that this machine and this model may have."""
    gpus = [*["cuda"] * bool(find_driver().cards), *["mps"] * (sys.platform == "darwin")]
    devices = ["cpu", *gpus] if parse_device(chosen.device)[0] == "auto" else [chosen.device]
    layouts = ["pair", "shared"] if manifest.shared_layout and manifest.layout == "pair" else [manifest.layout]
    for device in devices:
        for runtime in ["onnx"] * (device != "mps") + ["torch"] * bool(find_spec("torch")):
            precisions = PRECISIONS[runtime, device != "cpu"] if manifest.precision == "fp32" else [manifest.precision]
            for precision in precisions:
                for layout in layouts:
                    yield Settings.of(chosen, device=device, runtime=runtime, precision=precision, layout=layout)


def _evenly(premises: list[Premise]) -> list[Premise]:
    """In an order of which every start has the whole sample's spread of lengths: a slow setting reads only a few."""
    ranked = sorted(dict.fromkeys(premises), key=lambda premise: len(premise.string))
    golden = (0.5 + np.arange(len(ranked)) * (5**0.5 - 1) / 2) % 1
    return [ranked[rank] for rank in golden.argsort().argsort()]


def _time(task: Task, settings: Settings, premises: list[Premise], seconds: float) -> dict[str, Any]:
    stages, process, memory = Labeller(task, settings).stages, psutil.Process(), list[int]()
    workers = stages.exact.runner.device.workers
    judge(stages, Premises(premises[: 256 if stages.exact.runner.device.is_gpu else 1]), None, Meter())  # warms up
    meter, chosen, done, spent = Meter(lambda _: memory.append(process.memory_info().rss)), [], 0, 0.0
    while spent < 0.8 * seconds and done < len(premises):
        count = max(int(min(8 * done, (seconds - spent) * done / spent)) if done else 0, workers)
        started = time.perf_counter()
        chosen.append(judge(stages, Premises(premises[done : done + count]), None, meter).chosen)
        done, spent = done + len(chosen[-1]), spent + time.perf_counter() - started
    return {
        **{key: getattr(settings, key) for key in SETTING},
        "texts": done,
        "texts_per_second": done / spent,
        "pairs_per_second": meter.pairs / spent,
        "tokens_per_second": meter.tokens / spent,
        "peak_megabytes": max([*memory, process.memory_info().rss]) / 2**20,
        "chosen": np.vstack(chosen),
    }


def _compared(runs: list[dict[str, Any]], manifest: Manifest, texts: float) -> list[dict[str, Any]]:
    """Agreement is with the exact run that got furthest, on the texts that both read."""
    exact = [
        run["chosen"] for run in runs if (run["precision"], run["layout"]) == (manifest.precision, manifest.layout)
    ]
    reference = max(exact, key=len, default=runs[0]["chosen"][:0])
    for run in runs:
        chosen = run.pop("chosen")[: len(reference)]
        run["agreement"] = float((chosen == reference[: len(chosen)]).all(1).mean()) if len(chosen) else None
        run |= {"compared_texts": len(chosen), "projected_seconds": texts / run["texts_per_second"]}
    return runs


def _machine(chosen: BenchOptions) -> str:
    cores = f"{chosen.threads or cpu_count()} {platform.machine()} cores"
    return " + ".join([cores, *dict.fromkeys(card.title for card in find_driver().cards)])


def _read(path: Path) -> dict[str, Any]:
    try:
        saved = json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise UsageError(f"Cannot read {path} ({error}). Make it with engine bench INPUT --json {path}.") from error
    if not isinstance(saved, dict) or saved.get("format") != FORMAT or "runs" not in saved:
        raise UsageError(f"{path} is not what this version's engine bench --json writes. Measure again.")
    return saved
