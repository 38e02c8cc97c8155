"""Draws speed against agreement from the results of `benchmarks.speed` and `benchmarks.quality` on short-22."""

import json
import sys
from pathlib import Path

from matplotlib import pyplot, ticker

from benchmarks.speed import OTHERS, PEERS

# Each point's title, and where that stands, in points from it.
POINTS = {
    "pipeline": ("pipeline", (-4, -26)),
    "optimum": ("Optimum", (-10, 7)),
    "pipeline-bf16": ("pipeline, bf16", (4, -26)),
    "setfit": ("SetFit", (0, 7)),
    "fp32": ("exact", (4, 7)),
    "int8": ("int8", (-4, -26)),
    "shared+int8": ("shared layout + int8", (0, -26)),
    "agreement-0.99": ("agreement 0.99", (0, 7)),
    "agreement-0.95": ("agreement 0.95", (26, 7)),
    "agreement-0.90": ("agreement 0.90", (22, -26)),
    "distilled": ("distilled", (0, 7)),
}


def main(work: Path, target: Path) -> None:
    pyplot.rcParams |= {
        "svg.fonttype": "none",
        "svg.hashsalt": "",
        "axes.spines.top": False,
        "axes.spines.right": False,
    }
    figure, axes = pyplot.subplots(figsize=(8, 4), layout="constrained")
    results = json.loads((work / "speed-short-22.json").read_text())
    for name in filter(results.get, POINTS):
        quality, (title, offset) = work / f"quality-short-22-{name}.json", POINTS[name]  # measured on far more rows
        same = (json.loads(quality.read_text()) if quality.exists() else results)[name]["same_label"]
        point = results[name]["times_optimum"], 100 * same
        axes.scatter(*point, color="grey" if name in PEERS + OTHERS else "tab:blue", zorder=2)
        axes.annotate(f"{title}\n{point[0]:.1f}×", point, offset, textcoords="offset points", ha="center", fontsize=9)
    axes.set(xscale="log", xlim=(0.45, 500), ylim=(48, 109), xticks=[0.5, 1, 2, 5, 10, 20, 50, 100, 200])
    axes.set(yticks=range(50, 101, 10), title="Short texts, 22 labels, 2 CPU cores; peers in grey")
    axes.set(xlabel="texts a second, against Optimum", ylabel="same label as exact scoring (%)")
    axes.xaxis.set(major_formatter=ticker.FormatStrFormatter("%g×"), minor_formatter=ticker.NullFormatter())
    axes.grid(alpha=0.2)
    figure.savefig(target, metadata={"Date": None})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
