"""Saved progress: each finished piece of work, under a hash of all that determined it.

A rerun reads its input from the start and finds the same pieces again. Work for another input, task, model or
settings has other hashes, so it is never mixed in.
"""

import sqlite3
from collections.abc import Callable
from pathlib import Path
from threading import Lock
from typing import Any

FORMAT = 1
TABLE = f"work_{FORMAT}"
FILE = "journal.sqlite"


class Journal:
    """Saves nothing: for runs that write no file."""

    def remember(self, key: bytes, compute: Callable[[], bytes]) -> bytes:
        return compute()

    def had(self, key: bytes) -> bool:
        """Whether an earlier run saved `key`."""
        return False


class SavedJournal(Journal):
    """A context manager that deletes its file after a run without an error. Only one run may use `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, Lock()
        folder.mkdir(exist_ok=True)
        try:
            self._database = _connect(folder / FILE)
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:  # damaged beyond what a kill can do: start afresh
            self._delete()
            self._database = _connect(folder / FILE)
        self._inherited = self._query(f"SELECT max(rowid) FROM {TABLE}") or 0

    def remember(self, key: bytes, compute: Callable[[], bytes]) -> bytes:
        value = self._query(f"SELECT value FROM {TABLE} WHERE key = ?", key)
        if value is None:
            value = compute()
            self._query(f"INSERT OR IGNORE INTO {TABLE} VALUES (?, ?)", key, value)
        return value

    def had(self, key: bytes) -> bool:
        return bool(self._query(f"SELECT rowid <= ? FROM {TABLE} WHERE key = ?", self._inherited, key))

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> "SavedJournal":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        empty = not self._query(f"SELECT max(rowid) FROM {TABLE}")
        self.close()
        if failure is None or empty:
            self._delete()

    def _query(self, sql: str, *values: bytes | int) -> Any:
        with self._lock:
            rows = self._database.execute(sql, values).fetchall()
        return rows[0][0] if rows else None

    def _delete(self) -> None:
        for name in (f"{FILE}-wal", FILE):
            (self._folder / name).unlink(missing_ok=True)


def _connect(path: Path) -> sqlite3.Connection:
    database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    # Exclusive locking lets the write-ahead log work without shared memory, so on network file systems too.
    database.executescript(f"""
        PRAGMA page_size = 32768;
        PRAGMA locking_mode = EXCLUSIVE;
        PRAGMA journal_mode = WAL;
        PRAGMA synchronous = NORMAL;
        CREATE TABLE IF NOT EXISTS {TABLE} (key BLOB PRIMARY KEY, value BLOB NOT NULL);
    """)
    return database
