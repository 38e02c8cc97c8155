"""The speed workloads. docs/benchmarks.md says where the data is published."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from engine import Task
from engine.settings.groups import DEFAULT_MODEL

SMALL_MODEL = "MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33"


@dataclass(frozen=True)
class Workload:
    data: str
    task_name: str
    texts_a_round: int
    batch_sizes: tuple[int, ...]  # that the peers try
    held_out: range  # the rows on which figures are reported; earlier ones may choose settings and fit plans
    model: str = DEFAULT_MODEL

    def rows(self, folder: Path) -> pa.Table:
        """Shuffled with a fixed seed, so that any run of rows is a uniform sample."""
        table = pq.read_table(folder / "data" / f"{self.data}.parquet")
        return table.take(np.random.default_rng(0).permutation(len(table)))

    def task(self, folder: Path) -> Task:
        return Task.load(folder / "tasks" / f"{self.task_name}.yaml")


WORKLOADS = {
    "short-22": Workload("speeches", "speeches", 14, (11, 22, 44), range(1600, 2500)),
    "short-77": Workload("banking", "banking", 4, (16, 39, 77), range(900, 1400)),
    "long-22": Workload("news", "speeches", 1, (1, 2, 4), range(0, 30)),
    "long-2": Workload("news", "news", 10, (1, 2, 4), range(120, 250)),
    "short-77-xsmall": Workload("banking", "banking", 10, (16, 39, 77), range(900, 1400), SMALL_MODEL),
}


def representative(texts: list[str], count: int) -> list[str]:
    """`count` texts spread evenly over the lengths of `texts`."""
    ranked = sorted(texts, key=len)
    return [ranked[int((index + 0.5) * len(texts) / count)] for index in range(count)]
