"""Compares a run with an earlier one. A change counts if it is beyond chance, and large enough to matter."""

import json
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from engine.predict import Job
from export.errors import UsageError

log = logging.getLogger(__name__)

FALSE_ALARMS = 0.003  # for each of the two tests, on runs whose rows come from the same source
SHARE_POINTS = 0.03  # a share matters if it moved this far,
RARE_POINTS, RARE_FACTOR = 0.005, 2  # or that far and by this factor
CONFIDENCE_DISTANCE = 0.08  # the largest gap between the two cumulative distributions


class Baseline:
    """It is read before the run, so that a mistake costs no night."""

    def __init__(self, path: Path, jobs: Sequence[Job]) -> None:
        self._path, advice = path, "Name a file that --summary wrote for the same tasks."
        try:
            saved = json.loads(path.read_bytes())
            self._before = [_Counts.of(_part(saved, job), saved["rows"]) for job in jobs]
        except (OSError, ValueError, LookupError, TypeError, AttributeError) as error:
            raise UsageError(f"Cannot read the baseline {path} ({error!r}). {advice}") from error
        for job, before in zip(jobs, self._before, strict=True):
            if odd := set(before.labels) ^ {*job.task.names, *filter(None, [job.task.none_label])}:
                raise UsageError(f"Only one of the task and the baseline {path} has the label {min(odd)!r}. {advice}")
        self._jobs = jobs

    def compare(self, summary: dict[str, Any]) -> dict[str, Any]:
        moved: list[dict[str, Any]] = []
        for job, before in zip(self._jobs, self._before, strict=True):
            now = _Counts.of(_part(summary, job), summary["rows"])
            prefix = f"{_name(job)}: " if "tasks" in summary else ""
            found = [*_moved_shares(before, now), *_moved_confidence(before, now)] if before.rows and now.rows else []
            moved += [{"what": prefix + what, "before": round(a, 4), "now": round(b, 4)} for what, a, b in found]
        for change in moved:
            log.warning("Warning: {what} moved from {before:.1%} to {now:.1%}.".format(**change))
        if not moved:
            log.info("Shares and confidence are in line with %s.", self._path)
        return {"path": str(self._path), "moved": moved}


def _part(summary: dict[str, Any], job: Job) -> dict[str, Any]:
    return summary["tasks"][_name(job)] if "tasks" in summary else summary


def _name(job: Job) -> str:
    return job.settings.prefix.removesuffix("_")


@dataclass(frozen=True)
class _Counts:
    rows: int
    labels: dict[str, int]
    statuses: dict[str, int]
    confidence: dict[str, Any] | None  # a summary of version 0.1 has none

    @staticmethod
    def of(summary: dict[str, Any], rows: int) -> "_Counts":
        return _Counts(rows, dict(summary["labels"]), dict(summary["statuses"]), summary.get("confidence"))

    def shares(self) -> dict[str, tuple[int, int]]:
        """Each count, and the number of rows that it is a share of."""
        scored = self.rows - self.statuses["empty"] - self.statuses["too_long"]
        statuses = {f"status {name}": (count, self.rows) for name, count in self.statuses.items() if name != "ok"}
        return {f"label {name}": (count, scored) for name, count in self.labels.items() if scored} | statuses


def _moved_shares(before: _Counts, now: _Counts) -> Iterator[tuple[str, float, float]]:
    from scipy.stats import hypergeom

    earlier, later = before.shares(), now.shares()
    for name in (name for name in earlier if name in later):
        (a, a_rows), (b, b_rows) = earlier[name], later[name]
        low, high = sorted((a / a_rows, b / b_rows))
        if high - low >= (RARE_POINTS if high >= RARE_FACTOR * low else SHARE_POINTS):
            null = hypergeom(a_rows + b_rows, a + b, a_rows)  # Fisher's exact test
            if 2 * min(null.cdf(a), null.sf(a - 1)) < FALSE_ALARMS / len(earlier):
                yield name, a / a_rows, b / b_rows


def _moved_confidence(before: _Counts, now: _Counts) -> Iterator[tuple[str, float, float]]:
    """Kolmogorov and Smirnov's test, which errs on the quiet side with binned values."""
    if before.confidence and now.confidence:
        a, b = (np.cumsum(side.confidence["histogram"]) for side in (before, now) if side.confidence)
        if a[-1] and b[-1]:
            by_chance = np.sqrt(np.log(2 / FALSE_ALARMS) / 2 * (1 / a[-1] + 1 / b[-1]))
            if np.abs(a / a[-1] - b / b[-1]).max() >= max(by_chance, CONFIDENCE_DISTANCE):
                yield "mean confidence", before.confidence["mean"], now.confidence["mean"]
