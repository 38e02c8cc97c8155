"""Counts a run's rows and work, for its summary and its progress display."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import pyarrow as pa

from engine.runtime import Meter
from engine.task import Task


class Tally:
    """For one task."""

    def __init__(self, task: Task) -> None:
        self.work = Meter()
        self.statuses = Counter(dict.fromkeys(["ok", "empty", "too_long", "truncated", "unknown_tokens"], 0))
        self._labels = Counter(dict.fromkeys([*task.names, *filter(None, [task.none_label])], 0))

    def add(self, results: pa.RecordBatch, meter: Meter) -> None:
        predictions = results.column(0)
        if pa.types.is_list(predictions.type):
            predictions = predictions.flatten()
        self._labels.update(predictions.drop_null().to_pylist())
        self.statuses.update(results.column(f"{results.schema.names[0]}_status").to_pylist())  # whatever the prefix
        self.work.add(meter)

    def summary(self) -> dict[str, Any]:
        work = {"pairs_scored": self.work.pairs, "pairs_cached": self.work.cached, "tokens": self.work.tokens}
        return {"statuses": dict(self.statuses), "labels": dict(self._labels), **work}


@dataclass
class RowCount:
    done: int = 0
    resumed: int = 0
    under_way: dict[int, float] = field(default_factory=dict)  # estimates for running chunks, by their start

    def progress(self) -> float:
        return self.done + sum(self.under_way.copy().values())
