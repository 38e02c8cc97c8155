"""`engine bench`: what each device, runtime, precision and layout does with the user's own data."""

import json
import logging
import platform
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any, Unpack

import numpy as np
import psutil
from joblib.externals.loky import ProcessPoolExecutor

from engine.analysis.pages import page
from engine.io import check_targets, write_json, write_text
from engine.model import resolve, with_model
from engine.predict import Job
from engine.runtime import Meter, all_runtimes, cpu_count, find_driver, find_runtime, memory_in_use, parse_device
from engine.settings import BenchKeywords, BenchOptions, Settings
from engine.task import GivenTask, Task, required_task, task_path
from engine.text import Premise, Premises, open_corpus
from export.errors import UsageError
from export.folder import Manifest
from export.identity import digest

log = logging.getLogger(__name__)

FORMAT = 1
SAMPLE_ROWS = 20_000
SETTING = ("device", "runtime", "precision", "layout")


def bench(input: Any, task: GivenTask = None, **options: Unpack[BenchKeywords]) -> dict[str, Any]:
    """`input` is a path or a table; `options` are those of `engine bench`."""
    given = BenchOptions.parse(options)
    found = required_task(task, given.settings.model, input)
    chosen = with_model(given.settings, found)
    with open_corpus(input, given.reading, found.premise, chosen.text_column) as corpus:
        check_targets([given.json], [*corpus.source.paths, task_path(task, chosen.model, input)])
        source, sample = corpus.source, corpus.sample(SAMPLE_ROWS, chosen.seed)
    if not sample:
        raise UsageError("There is no text to time. Is it the right column? Name another with --text-column.")
    texts, premises = source.rows * len(sample) / min(source.rows, SAMPLE_ROWS), _evenly(sample)
    manifest, runs = resolve(chosen).manifest, []
    for settings in _settings(chosen, manifest):
        name = " ".join(getattr(settings, key) for key in SETTING)
        log.info("Timing %s.", name)
        try:
            if find_runtime(settings.runtime).runs_graphs and not settings.device.startswith("cuda"):
                resolve(settings)  # here, where a slow conversion can say what it is doing
            with ProcessPoolExecutor(1) as process:  # so that its memory is its own
                runs.append(process.submit(_time, found, settings, premises, given.seconds).result())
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
    if given.json:
        write_json(given.json, result)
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


def _settings(chosen: Settings, manifest: Manifest) -> Iterator[Settings]:
    """Those that this machine and this model may have."""
    gpus = [*["cuda"] * bool(find_driver().cards), *["mps"] * (sys.platform == "darwin")]
    devices = ["cpu", *gpus] if parse_device(chosen.device)[0] == "auto" else [chosen.device]
    layouts = ["pair", "shared"] if manifest.shared_layout and manifest.layout == "pair" else [manifest.layout]
    for device in devices:
        for runtime in all_runtimes().values():
            usable = runtime.precisions.get(parse_device(device)[0], ()) if runtime.is_installed() else ()
            precisions = [manifest.precision] if usable and manifest.precision != "fp32" else usable
            for precision, layout in product(precisions, layouts):
                yield replace(chosen, device=device, runtime=runtime.name, precision=precision, layout=layout)  # type: ignore[arg-type]


def _evenly(premises: list[Premise]) -> list[Premise]:
    """In an order of which every start has the whole sample's spread of lengths: a slow setting reads only a few."""
    ranked = sorted(dict.fromkeys(premises), key=lambda premise: len(premise.string))
    golden = (0.5 + np.arange(len(ranked)) * (5**0.5 - 1) / 2) % 1
    return [ranked[rank] for rank in golden.argsort().argsort()]


def _time(task: Task, settings: Settings, premises: list[Premise], seconds: float) -> dict[str, Any]:
    cards = find_runtime(settings.runtime).choose_device(settings.device, settings.threads)
    taken = memory_in_use(cards) if cards.kind == "cuda" else None  # by other programs
    predictor, process, memory = Job(task, settings).exact, psutil.Process(), list[int]()
    device = predictor.scorer.device
    predictor.predict(Premises(premises[: 256 if device.is_gpu else 1]), Meter())  # warms up
    meter, chosen, done, spent = Meter(lambda _: memory.append(process.memory_info().rss)), [], 0, 0.0
    while spent < 0.8 * seconds and done < len(premises):
        count = max(int(min(8 * done, (seconds - spent) * done / spent)) if done else 0, device.workers)
        started = time.perf_counter()
        chosen.append(predictor.predict(Premises(premises[done : done + count]), meter).chosen)
        done, spent = done + len(chosen[-1]), spent + time.perf_counter() - started
    return {
        **{key: getattr(settings, key) for key in SETTING},
        "texts": done,
        "texts_per_second": done / spent,
        "pairs_per_second": meter.pairs / spent,
        "tokens_per_second": meter.tokens / spent,
        "peak_megabytes": max([*memory, process.memory_info().rss]) / 2**20,
        # Both runtimes keep what they have allocated, so the end shows the peak.
        "card_megabytes": None if taken is None else (memory_in_use(cards) - taken) / 2**20,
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


def _machine(chosen: Settings) -> str:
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
