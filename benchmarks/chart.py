"""Draws speed against accuracy from the results of `benchmarks.speed` and `benchmarks.quality`."""

import json
import sys
from pathlib import Path
from statistics import fmean, geometric_mean

from matplotlib import pyplot, ticker

SETS = ("programming", "snippets")  # the default model never saw them
PEERS = ("pipeline", "optimum", "setfit")
# Each point's title, and where that stands, in points from it.
POINTS = {
    "pipeline": ("pipeline", (-6, -26)),
    "optimum": ("Optimum", (0, 7)),
    "setfit": ("SetFit", (0, -26)),
    "fp32": ("exact", (0, -26)),
    "int8": ("int8", (0, 7)),
    "shared+int8": ("shared layout + int8", (0, -26)),
    "blend-0.90": ("tuned, agreement 0.90", (0, 7)),
    "distilled": ("tuned and distilled", (0, 7)),
}


def main(work: Path, target: Path) -> None:
    spines = {"axes.spines.top": False, "axes.spines.right": False}
    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": ""} | spines
    figure, axes = pyplot.subplots(figsize=(8, 4), layout="constrained")
    speed, quality = (
        [json.loads((work / f"{kind}-{name}.json").read_text()) for name in SETS] for kind in ("speed", "quality")
    )
    for name, (title, offset) in POINTS.items():
        # The slow ones are timed on few rows, so their accuracy is that of the same scores on all rows.
        rows = [
            own[name] if "macro_f1" in own[name] else all.get(name, all["fp32"])
            for own, all in zip(speed, quality, strict=True)
        ]
        point = geometric_mean(own[name]["times_optimum"] for own in speed), fmean(row["macro_f1"] for row in rows)
        axes.scatter(*point, color="grey" if name in PEERS else "tab:blue", zorder=2)
        times = f"{point[0]:.{1 if point[0] < 10 else 0}f}×"
        axes.annotate(f"{title}\n{times}", point, offset, textcoords="offset points", ha="center", fontsize=9)
        print(f"{title}: {times}, macro-F1 {point[1]:.1f}")
    axes.set(xscale="log", xticks=[1, 3, 10, 30, 100, 300, 1000], title="No labelled data, 2 CPU cores; peers in grey")
    axes.set(xlabel="texts a second, against Optimum", ylabel="macro-F1 on known labels")
    axes.margins(0.12, 0.3)
    axes.xaxis.set(major_formatter=ticker.FormatStrFormatter("%g×"), minor_formatter=ticker.NullFormatter())
    axes.grid(alpha=0.2)
    figure.savefig(target, metadata={"Date": None})


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
