"""A deterministic share of the rows, for job arrays: row r belongs to shard r mod N."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from engine.io import Source
from export.errors import UsageError


@dataclass(frozen=True)
class Shard:
    index: int
    count: int

    @classmethod
    def parse(cls, text: str) -> "Shard":
        match = re.fullmatch(r"\s*(\d+)\s*/\s*(\d+)\s*", text)
        if not match or int(match[1]) >= int(match[2]):
            raise UsageError(f"--shard is {text!r}; it must be I/N with I from 0 to N-1, such as 0/4.")
        return cls(int(match[1]), int(match[2]))

    def part(self, folder: Path) -> Path:
        make_parts_folder(folder)
        if strangers := [
            path for path in folder.glob("part-*.parquet") if not path.match(f"part-*-of-{self.count}.parquet")
        ]:
            raise UsageError(
                f"{strangers[0]} is from a run that was split differently, and rows would double. Use another folder."
            )
        return folder / f"part-{self.index}-of-{self.count}.parquet"

    def share(self, source: Source) -> Source:
        def batches() -> Iterator[pa.RecordBatch]:
            start = 0
            for batch in source.batches():
                rows = np.arange((self.index - start) % self.count, len(batch), self.count)
                start += len(batch)
                try:
                    yield batch.take(rows)
                except pa.ArrowNotImplementedError:  # Arrow cannot take from view types
                    yield pa.concat_batches([batch[:0], *(batch.slice(row, 1) for row in rows)])

        return replace(source, rows=len(range(self.index, source.rows, self.count)), batches=batches)


def make_parts_folder(folder: Path) -> None:
    try:
        folder.mkdir(exist_ok=True)
    except OSError as error:
        raise UsageError(f"Cannot use {folder} as a folder of parts: {error.strerror}.") from error
