"""Keeps pairs' logits between runs, under hashes of the texts."""

import hashlib
import json
import sqlite3
from collections.abc import Sequence
from functools import cache, lru_cache
from pathlib import Path

import numpy as np

from engine.io import Database, sealed, unsealed
from engine.model.logits import LOGITS
from engine.text import Premise
from export.errors import UsageError

FORMAT = 2
TABLE = f"scores_{FORMAT}"
FORMER_TABLE = "scores"  # format 1's, which has no checksums. It is read, and never written.
FILE = "scores.sqlite"
KEYS_A_QUERY = 500
TEMPORARY_PAGES = 1 << 20  # 4 GB

# A table row holds all the pairs that one run scored for one premise: one look-up then serves every label.
# Rows are only ever added, so concurrent runs cannot undo each other's work.
ENTRY = np.dtype([("hypothesis", "<u8"), ("logits", LOGITS)])


class PairKeys:
    def __init__(self, identity: object, premises: Sequence[Premise], hypotheses: tuple[str, ...]) -> None:
        salt = hashlib.sha256(json.dumps(identity).encode()).digest()
        self.premise = cache(lambda row: premises[row].key(salt))
        self.hypotheses = _hypothesis_keys(hypotheses)


class ScoreCache:
    """Without a folder it lasts for one run, and spares that run the scoring of repeats."""

    def __init__(self, folder: Path | None = None) -> None:
        self.lasts, self.has_format_1 = folder is not None, False
        self._database = Database(folder and folder / FILE, self._prepare)
        try:
            if folder:
                folder.mkdir(parents=True, exist_ok=True)
                self.has_format_1 = bool(self._database.read(f"SELECT 1 FROM {FORMER_TABLE} LIMIT 1"))
        except (OSError, sqlite3.OperationalError) as error:
            raise UsageError(
                f"Cannot use {folder} as a cache: {error}. Name a writable folder with --cache."
            ) from error

    def read(self, keys: PairKeys, wanted: np.ndarray, logits: np.ndarray, *, former: bool = False) -> None:
        """Fill in the `wanted` cells of `logits` that are known. Both are [premises, hypotheses]."""
        row_of = {keys.premise(row): row for row in np.flatnonzero(wanted.any(1)).tolist()}
        if not (found := self._rows(list(row_of), former)):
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
        packed = np.frombuffer(entries, np.uint8).reshape(*scored.shape, -1)[scored].tobytes()
        edges = [0, *(np.cumsum(scored.sum(1)) * ENTRY.itemsize).tolist()]
        rows = [
            (key := keys.premise(row), sealed(key, packed[edges[row] : edges[row + 1]]))
            for row in np.flatnonzero(scored.any(1)).tolist()
        ]
        try:
            self._database.write(f"INSERT INTO {TABLE} VALUES (?, ?)", rows)
        except sqlite3.OperationalError:
            if self.lasts:  # a temporary one that is full only costs time
                raise

    def close(self) -> None:
        self._database.close()

    def _rows(self, keys: list[bytes], former: bool) -> list[tuple[bytes, bytes]]:
        table, found, asked = FORMER_TABLE if former else TABLE, [], set(keys)
        for start in range(0, len(keys), KEYS_A_QUERY):
            some = keys[start : start + KEYS_A_QUERY]
            found += self._database.read(f"SELECT * FROM {table} WHERE premise IN ({','.join('?' * len(some))})", *some)
        checked = ((key, blob if former else unsealed(key, blob)) for key, blob in found if key in asked)
        return [(key, blob) for key, blob in checked if blob]

    def _prepare(self, connection: sqlite3.Connection) -> None:
        """With the default journal, not a write-ahead log, which machines that share a folder cannot use."""
        (found,) = connection.execute("PRAGMA user_version").fetchone()
        if found > FORMAT:
            connection.close()
            raise UsageError(
                f"{self._database.path} has format {found}; this version reads {FORMAT}. Upgrade nli-engine."
            )
        if not self.lasts:
            connection.execute(f"PRAGMA max_page_count = {TEMPORARY_PAGES}")
        if found < FORMAT:
            connection.executescript(f"""
                BEGIN IMMEDIATE;
                CREATE TABLE IF NOT EXISTS {FORMER_TABLE} (premise BLOB NOT NULL, entries BLOB NOT NULL);
                CREATE TABLE IF NOT EXISTS {TABLE} (premise BLOB NOT NULL, entries BLOB NOT NULL);
                CREATE INDEX IF NOT EXISTS {TABLE}_by_premise ON {TABLE} (premise);
                PRAGMA user_version = {FORMAT};
                COMMIT;
            """)


@lru_cache(maxsize=16)
def _hypothesis_keys(hypotheses: tuple[str, ...]) -> np.ndarray:
    return np.frombuffer(b"".join(hashlib.sha256(text.encode()).digest()[:8] for text in hypotheses), "<u8")
