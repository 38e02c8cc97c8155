"""Saved progress: each finished piece of work, under a hash of all that determined it.

A rerun reads its input from the start and finds the same pieces again. Work for another input, task, model or
settings has other hashes, so it is never mixed in.
"""

import hashlib
import json
import sqlite3
from collections.abc import Callable
from pathlib import Path
from threading import Lock
from typing import Any

FORMAT = 1
FILE = "journal.sqlite"

Remember = Callable[[bytes, Callable[[], bytes]], bytes]


def digest(*parts: Any) -> bytes:
    """`parts` are anything that JSON can spell."""
    return hashlib.sha256(json.dumps(parts).encode()).digest()


def forget(key: bytes, compute: Callable[[], bytes]) -> bytes:
    """Stands in for `Journal.remember` where nothing is saved."""
    return compute()


class Journal:
    """The caller makes sure that only one run uses `folder`."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._lock = folder, Lock()
        try:
            self._database = _connect(folder / FILE)
        except sqlite3.OperationalError:
            raise
        except sqlite3.DatabaseError:  # damaged beyond what a kill can do: start afresh
            self._delete()
            self._database = _connect(folder / FILE)

    def remember(self, key: bytes, compute: Callable[[], bytes]) -> bytes:
        with self._lock:
            found = self._database.execute(f"SELECT value FROM work_{FORMAT} WHERE key = ?", (key,)).fetchone()
        if found:
            return found[0]
        value = compute()
        with self._lock:
            self._database.execute(f"INSERT OR REPLACE INTO work_{FORMAT} VALUES (?, ?)", (key, value))
        return value

    def close(self, *, finished: bool) -> None:
        empty = not self._database.execute(f"SELECT 1 FROM work_{FORMAT} LIMIT 1").fetchone()
        self._database.close()
        if finished or empty:
            self._delete()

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
        CREATE TABLE IF NOT EXISTS work_{FORMAT} (key BLOB PRIMARY KEY, value BLOB NOT NULL);
    """)
    return database
