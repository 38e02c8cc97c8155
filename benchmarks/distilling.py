"""Fits a blend with no labels and distills it, from the rows that no figure reports. `benchmarks.speed` times both."""

import logging

from benchmarks.harness import arguments, report
from benchmarks.workloads import WORKLOADS
from engine import tune
from training import distill


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, required=True)
    parser.add_argument("--blend-only", action="store_true")
    options = parser.parse_args()
    logging.basicConfig(format="%(message)s", level=logging.INFO)
    common = {"threads": options.threads, "cache": options.work / "scores", "overwrite": True}
    for name in options.workloads:
        corpus, tuned = WORKLOADS[name].others(options.folder), options.work / f"blend-{name}.yaml"
        tune(None, tuned, WORKLOADS[name].task(options.folder), unlabelled=corpus, **common)
        if not options.blend_only:
            report(f"distilling-{name}", {name: distill(corpus, options.work / name, tuned, **common)}, options.work)


if __name__ == "__main__":
    main()
