"""Counts a run's rows and work, for its summary and its progress display."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pyarrow as pa

from engine.runtime import Meter
from engine.task import Task
from engine.text import Texts

BINS = 20
QUANTILES = {"p5": 0.05, "p25": 0.25, "median": 0.5, "p75": 0.75, "p95": 0.95}


class Tally:
    """For one task."""

    def __init__(self, task: Task) -> None:
        self.work = Meter()
        self.statuses = Counter(dict.fromkeys(["ok", "empty", "too_long", "truncated", "unknown_tokens"], 0))
        self._confidence, self._characters = Counter[float](), Counter[float]()
        self._labels = Counter(dict.fromkeys([*task.names, *filter(None, [task.none_label])], 0))

    def add(self, results: pa.RecordBatch, texts: Texts, meter: Meter) -> None:
        predictions = results.column(0)
        if pa.types.is_list(predictions.type):
            predictions = predictions.flatten()
            confidence = np.fmax.reduce([part.to_numpy(zero_copy_only=False) for part in results.column(1).flatten()])
        else:
            confidence = results.column(1).to_numpy(zero_copy_only=False)
        self._confidence.update(confidence[~np.isnan(confidence)].astype(float).round(3).tolist())
        lengths = [len(premise.text) for premise in texts.premises]
        self._characters.update(lengths[row] for row in texts.rows if isinstance(row, int))
        self._labels.update(predictions.drop_null().to_pylist())
        self.statuses.update(results.column(f"{results.schema.names[0]}_status").to_pylist())  # whatever the prefix
        self.work.add(meter)

    def summary(self) -> dict[str, Any]:
        work = {"pairs_scored": self.work.pairs, "pairs_cached": self.work.cached, "tokens": self.work.tokens}
        bins = np.histogram(list(self._confidence), BINS, (0, 1), weights=list(self._confidence.values()))[0]
        spreads = {
            "confidence": _spread(self._confidence) | {"histogram": bins.astype(int).tolist()},
            "text_length": _spread(self._characters),
        }
        return {"statuses": dict(self.statuses), "labels": dict(self._labels), **spreads, **work}


def _spread(counts: Counter[float]) -> dict[str, Any]:
    if not counts:
        return dict.fromkeys(["mean", *QUANTILES])
    values, weights = np.array(list(counts)), list(counts.values())
    quantiles = np.quantile(values, list(QUANTILES.values()), method="inverted_cdf", weights=weights).tolist()
    return {
        "mean": round(float(np.average(values, weights=weights)), 4),
        **dict(zip(QUANTILES, quantiles, strict=True)),
    }


@dataclass
class RowCount:
    done: int = 0
    resumed: int = 0
    under_way: dict[int, float] = field(default_factory=dict)  # estimates for running chunks, by their start

    def progress(self) -> float:
        return self.done + sum(self.under_way.copy().values())
