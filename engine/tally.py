"""Counts a run's rows and work, for its progress display and its summary."""

from collections import Counter
from threading import Lock
from typing import Any

import pyarrow as pa

from engine.runner import Meter
from engine.task import Task


class Tally:
    def __init__(self, task: Task) -> None:
        self.rows = self.resumed = self.pairs = self.cached = self.tokens = 0
        self.statuses = Counter(dict.fromkeys(["ok", "empty", "too_long", "truncated"], 0))
        self.labels = Counter(dict.fromkeys([*task.names, *filter(None, [task.none_label])], 0))
        self._under_way: dict[int, float] = {}
        self._lock = Lock()

    def under_way(self, chunk: int, rows: float) -> None:
        """An estimate for a chunk that is still running."""
        with self._lock:
            self._under_way[chunk] = rows

    def add(self, chunk: int, results: pa.RecordBatch) -> None:
        predictions = results.column(0)
        statuses = results.column(f"{results.schema.names[0]}_status")  # whatever the prefix
        if pa.types.is_list(predictions.type):
            predictions = predictions.flatten()
        self.labels.update(predictions.drop_null().to_pylist())
        self.statuses.update(statuses.to_pylist())
        with self._lock:
            self._under_way.pop(chunk, None)
            self.rows += len(results)

    def count(self, meter: Meter, resumed_rows: int = 0) -> None:
        with self._lock:
            self.pairs += meter.pairs
            self.cached += meter.cached
            self.tokens += meter.tokens
            self.resumed += resumed_rows

    def progress(self) -> float:
        with self._lock:
            return self.rows + sum(self._under_way.values())

    def summary(self) -> dict[str, Any]:
        counts = {"statuses": dict(self.statuses), "labels": dict(self.labels)}
        return {
            "rows": self.rows,
            "rows_resumed": self.resumed,
            **counts,
            "pairs_scored": self.pairs,
            "pairs_cached": self.cached,
            "tokens": self.tokens,
        }
