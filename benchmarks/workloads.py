"""The speed workloads. docs/benchmarks.md says where the data is published."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from sklearn.metrics import f1_score

from engine import Task

SMALL_MODEL = "MoritzLaurer/deberta-v3-xsmall-zeroshot-v1.1-all-33"
XSMALL = "cross-encoder/nli-deberta-v3-xsmall"  # trained on NLI alone, so it has seen none of the data


@dataclass(frozen=True)
class Workload:
    data: str
    task_name: str
    texts_a_round: int
    batch_sizes: tuple[int, ...]  # that the peers try
    held_out: range  # the rows on which figures are reported; earlier ones may choose settings and fit plans

    def rows(self, folder: Path) -> pa.Table:
        """Shuffled with a fixed seed, so that any run of rows is a uniform sample."""
        table = pq.read_table(folder / "data" / f"{self.data}.parquet")
        return table.take(np.random.default_rng(0).permutation(len(table)))

    def others(self, folder: Path) -> pa.Table:
        """The texts that no figure reports."""
        rows = self.rows(folder).select(["text"])
        return pa.concat_tables([rows[: self.held_out.start], rows[self.held_out.stop :]])

    def macro_f1(self, folder: Path, chosen: np.ndarray) -> float:
        """Of a label's number for each held-out row."""
        truth = self.rows(folder)["label"].take(list(self.held_out)).to_pylist()
        return 100 * f1_score(truth, np.array(self.task(folder).names)[chosen], average="macro")

    def task(self, folder: Path) -> Task:
        return Task.load(folder / "tasks" / f"{self.task_name}.yaml")


WORKLOADS = {
    "short-22": Workload("speeches", "speeches", 14, (11, 22, 44), range(1600, 2600)),
    "short-77": Workload("banking", "banking", 4, (16, 39, 77), range(900, 1900)),
    "long-22": Workload("news", "speeches", 4, (1, 2, 4), range(0, 120)),
    "programming": Workload("programming", "programming", 14, (20, 40, 80), range(4000, 5000)),
    "snippets": Workload("snippets", "snippets", 24, (16, 32, 64), range(4000, 5000)),
}


def representative(texts: list[str], count: int) -> list[str]:
    """`count` texts spread evenly over the lengths of `texts`."""
    ranked = sorted(texts, key=len)
    return [ranked[int((index + 0.5) * len(texts) / count)] for index in range(count)]
