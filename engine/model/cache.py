"""Keeps pairs' logits between runs, under hashes of the texts."""

import hashlib
import json
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from threading import Lock

import numpy as np

from engine.model.logits import LOGITS
from engine.text import Premise
from export.errors import UsageError

FORMAT = 1
FILE = "scores.sqlite"
WAIT_SECONDS = 600  # for another run's write
KEYS_A_QUERY = 500

# A table row holds all the pairs that one run scored for one premise: one look-up then serves every label.
# Rows are only ever added, so concurrent runs cannot undo each other's work.
ENTRY = np.dtype([("hypothesis", "<u8"), ("logits", LOGITS)])


class PairKeys:
    def __init__(self, identity: object, premises: Sequence[Premise], hypotheses: tuple[str, ...]) -> None:
        self._salt, self._premises = hashlib.sha256(json.dumps(identity).encode()).digest(), premises
        self.hypotheses = _hypothesis_keys(hypotheses)

    def premise(self, row: int) -> bytes:
        return self._premises[row].key(self._salt)


class ScoreCache:
    def __init__(self, folder: Path) -> None:
        self._lock, self._path = Lock(), folder / FILE
        try:
            folder.mkdir(parents=True, exist_ok=True)
            # The default journal, not a write-ahead log, which machines that share a folder cannot use.
            self._database = sqlite3.connect(self._path, WAIT_SECONDS, check_same_thread=False)
            with self._transaction() as database:
                found = database.execute("PRAGMA user_version").fetchone()[0]
                if not found:
                    database.executescript(f"""
                        BEGIN IMMEDIATE;
                        CREATE TABLE IF NOT EXISTS scores (premise BLOB NOT NULL, entries BLOB NOT NULL);
                        CREATE INDEX IF NOT EXISTS by_premise ON scores (premise);
                        PRAGMA user_version = {FORMAT};
                    """)
        except (OSError, sqlite3.OperationalError) as error:
            raise UsageError(
                f"Cannot use {folder} as a cache: {error}. Name a writable folder with --cache."
            ) from error
        if found > FORMAT:
            raise UsageError(f"{self._path} has format {found}; this version reads {FORMAT}. Upgrade nli-engine.")

    def read(self, keys: PairKeys, wanted: np.ndarray, logits: np.ndarray) -> None:
        """Fill in the `wanted` cells of `logits` that are known. Both are [premises, hypotheses]."""
        row_of = {keys.premise(row): row for row in np.flatnonzero(wanted.any(1)).tolist()}
        asked, found = list(row_of), list[tuple[bytes, bytes]]()
        with self._transaction() as database:
            for start in range(0, len(asked), KEYS_A_QUERY):
                some = asked[start : start + KEYS_A_QUERY]
                found += database.execute(f"SELECT * FROM scores WHERE premise IN ({','.join('?' * len(some))})", some)
        if not found:
            return
        entries = np.frombuffer(b"".join(blob for _, blob in found), ENTRY)
        rows = np.repeat([row_of[key] for key, _ in found], [len(blob) // ENTRY.itemsize for _, blob in found])
        distinct, column = np.unique(keys.hypotheses, return_inverse=True)
        place = np.minimum(np.searchsorted(distinct, entries["hypothesis"]), len(distinct) - 1)
        ours = distinct[place] == entries["hypothesis"]
        known = np.full((len(wanted), len(distinct)), -1)
        known[rows[ours], place[ours]] = np.flatnonzero(ours)
        hits = wanted & (known[:, column] >= 0)
        logits[hits] = entries["logits"][known[:, column][hits]]

    def write(self, keys: PairKeys, scored: np.ndarray, logits: np.ndarray) -> None:
        entries = np.empty(scored.shape, ENTRY)
        entries["hypothesis"], entries["logits"] = keys.hypotheses, logits
        rows = [
            (keys.premise(row), entries[row, scored[row]].tobytes()) for row in np.flatnonzero(scored.any(1)).tolist()
        ]
        with self._transaction() as database:
            database.executemany("INSERT INTO scores VALUES (?, ?)", rows)

    @contextmanager
    def _transaction(self) -> Iterator[sqlite3.Connection]:
        try:
            with self._lock, self._database:
                yield self._database
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError as error:
            raise UsageError(
                f"The cache {self._path} is damaged ({error}). Delete it, or name another --cache."
            ) from error


@lru_cache(maxsize=16)
def _hypothesis_keys(hypotheses: tuple[str, ...]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(text.encode()).digest()[:8] for text in hypotheses), "<u8")
