"""Draws speed against agreement from the results of `benchmarks.speed` and `benchmarks.quality` on short-22."""

import json
import sys
from pathlib import Path

from matplotlib import pyplot, ticker

NAMES = {
    "optimum": "Optimum",
    "pipeline": "pipeline",
    "fp32": "exact",
    "shared+int8": "shared layout + int8",
}


def main(work: Path, target: Path) -> None:
    pyplot.rcParams |= {
        "svg.fonttype": "none",
        "svg.hashsalt": "",
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    figure, axes = pyplot.subplots(figsize=(8, 4), layout="constrained")
    for name, result in json.loads((work / "speed-short-22.json").read_text()).items():
        quality = work / f"quality-short-22-{name}.json"  # measured on far more rows
        same = (json.loads(quality.read_text())[name] if quality.exists() else result)["same_label"]
        point, peer = (result["times_optimum"], 100 * same), name in ("optimum", "pipeline")
        axes.scatter(*point, color="grey" if peer else "tab:blue", zorder=2)
        title = NAMES.get(name, name.replace("-", " "))
        rise = 8 if name in ("optimum", "agreement-0.95", "agreement-0.99") else -26  # keeps neighbours apart
        text = f"{title}\n{point[0]:.1f}×"
        axes.annotate(text, point, (0, rise), textcoords="offset points", ha="center", fontsize=9)
    axes.set(
        xscale="log",
        xlim=(0.4, 32),
        ylim=(78, 104),
        xticks=[0.5, 1, 2, 5, 10, 20],
        title="Short texts, 22 labels, 2 CPU cores",
    )
    axes.set(xlabel="texts a second, against the best peer", ylabel="same label as exact scoring (%)")
    axes.xaxis.set(major_formatter=ticker.FormatStrFormatter("%g×"), minor_formatter=ticker.NullFormatter())
    axes.grid(alpha=0.2)
    figure.savefig(target, metadata={"Date": None})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
