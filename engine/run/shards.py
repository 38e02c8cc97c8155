"""A deterministic share of the rows, for job arrays: row r belongs to shard r mod N."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock

from engine.io import Source
from engine.predict import Job
from engine.settings import FileOptions
from export.atomic import remove
from export.errors import UsageError
from export.identity import digest

log = logging.getLogger(__name__)

JOB_KEY = b"nli-engine-job"  # in a part's metadata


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
        try:
            folder.mkdir(exist_ok=True)
        except OSError as error:
            raise UsageError(f"Cannot use {folder} as a folder of parts: {error.strerror}.") from error
        return folder / f"part-{self.index}-of-{self.count}.parquet"

    def other_jobs(self, folder: Path, job: bytes, overwrite: bool) -> list[Path]:
        """The parts in `folder` that another job wrote. Refuses them, unless they may be overwritten."""
        parts = sorted(folder.glob("part-*.parquet"))
        if strangers := [path for path in parts if not path.match(f"part-*-of-{self.count}.parquet")]:
            raise UsageError(
                f"{strangers[0]} is from a run that was split differently, and rows would double. Use another folder."
            )
        others = [path for path in parts if _job_of(path) not in (job, None)]
        if others and not overwrite:
            raise UsageError(
                f"{others[0]} is from another version of the input, task, model or settings, so the parts would not "
                "fit together. Use another folder, or add --overwrite, which removes the other job's parts."
            )
        return others

    @contextmanager
    def publishing(self, folder: Path, job: bytes, overwrite: bool) -> Iterator[None]:
        """Held while a part is put in place, so that the folder never has parts of two jobs."""
        with FileLock(lock := folder / ".parts.lock"):
            try:
                if others := self.other_jobs(folder, job, overwrite):
                    log.warning("Removing %d parts of another job. Run their shards again.", len(others))
                remove(*others)
                yield
            finally:
                with suppress(OSError):
                    lock.unlink()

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


def job_identity(jobs: list[Job], source: Source, options: FileOptions) -> bytes:
    """What the shards of one job have in common. Each certifies its own rows, so a certificate is no part of it."""
    parts = [
        (
            job.exact.identity.hex(),
            job.settings.agreement,
            job.settings.prefix,
            job.settings.explain,
            job.settings.text_column,
        )
        for job in jobs
    ]
    selection = options.limit, options.keep, options.scores
    return digest(parts, source.checksum(), options.reading.keywords(), selection).hex().encode()


def _job_of(part: Path) -> bytes | None:
    """None for a part that another shard has just removed."""
    try:
        return (pq.read_schema(part).metadata or {}).get(JOB_KEY, b"")
    except FileNotFoundError:
        return None
    except (pa.ArrowException, OSError):
        return b""
