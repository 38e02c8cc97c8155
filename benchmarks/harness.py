"""What the benchmark scripts share: their arguments, and how they save and print results."""

import argparse
import json
import subprocess
import time
from pathlib import Path
from statistics import fmean
from typing import Any

from benchmarks.contenders import peak_megabytes


def arguments(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("folder", type=Path, help="holds data/*.parquet and tasks/*.yaml")
    parser.add_argument("--work", type=_made, required=True, help="a folder for exports, references and results")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=3)
    return parser


def timed(*command: object, **options: Any) -> dict[str, float]:
    """Seconds from start to exit, and the peak memory that Linux recorded."""
    started, peak = time.perf_counter(), 0.0
    process = subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL, **options)
    while process.poll() is None:
        peak = max(peak, peak_megabytes(process.pid))
        time.sleep(0.02)
    if process.returncode:
        raise SystemExit(f"{command} failed")
    return {"seconds": time.perf_counter() - started, "peak_megabytes": peak}


def with_mean(rows: dict[str, dict[str, float]]) -> dict[str, dict[str, float]]:
    return rows | {"mean": {key: fmean(row[key] for row in rows.values()) for key in next(iter(rows.values()))}}


def report(name: str, rows: dict[str, dict[str, Any]], work: Path) -> None:
    (work / f"{name}.json").write_text(json.dumps(rows, indent=2))
    columns = list(
        dict.fromkeys(key for row in rows.values() for key, value in row.items() if isinstance(value, int | float))
    )
    print(f"\n| {name} | {' | '.join(columns)} |\n{'| --- ' * (len(columns) + 1)}|")
    for title, row in rows.items():
        print(
            f"| {title} | {' | '.join('' if row.get(key) is None else f'{row[key]:.4g}' for key in columns)} |",
            flush=True,
        )


def _made(name: str) -> Path:
    Path(name).mkdir(parents=True, exist_ok=True)
    return Path(name).absolute()
