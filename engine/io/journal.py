"""Saved progress: each finished piece of work, under a hash of all that determined it.

A rerun reads its input from the start and finds the same pieces again. Work for another input, task, model or
settings has other hashes, so it is never mixed in.
"""

from collections.abc import Callable
from pathlib import Path

from engine.io.database import Database, sealed, unsealed

FORMAT = 2
TABLE = f"work_{FORMAT}"
FORMER_TABLE = "work_1"  # it has no checksums
JOURNAL = "journal.sqlite"

# Exclusive locking lets the write-ahead log work without shared memory, so on network file systems too.
SETUP = f"""
    PRAGMA page_size = 32768;
    PRAGMA locking_mode = EXCLUSIVE;
    PRAGMA journal_mode = WAL;
    PRAGMA synchronous = NORMAL;
    CREATE TABLE IF NOT EXISTS {FORMER_TABLE} (key BLOB PRIMARY KEY, value BLOB NOT NULL);
    CREATE TABLE IF NOT EXISTS {TABLE} (key BLOB PRIMARY KEY, value BLOB NOT NULL);
"""


class Journal:
    """Saves nothing: for runs that write no file."""

    has_format_1 = False

    def remember(self, key: bytes, compute: Callable[[], bytes]) -> bytes:
        return compute()

    def had(self, key: bytes) -> bool:
        """Whether an earlier run saved `key`."""
        return False

    def migrate(self, former_key: bytes, key: bytes) -> None:
        """What a journal of format 1 holds under `former_key` counts from now on as saved under `key`."""


class SavedJournal(Journal):
    """A context manager that deletes its file after a run without an error. Only one run may use `folder`."""

    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._database = Database(folder / JOURNAL, lambda connection: connection.executescript(SETUP))
        self.has_format_1, self._new = self._holds_any(FORMER_TABLE), set[bytes]()

    def remember(self, key: bytes, compute: Callable[[], bytes]) -> bytes:
        if (value := self._read(key)) is None:
            self._write(key, value := compute())
            self._new.add(key)
        return value

    def had(self, key: bytes) -> bool:
        return key not in self._new and self._read(key) is not None

    def migrate(self, former_key: bytes, key: bytes) -> None:
        if self.has_format_1 and self._read(key) is None:
            for (value,) in self._database.read(f"SELECT value FROM {FORMER_TABLE} WHERE key = ?", former_key):
                self._write(key, value)

    def close(self) -> None:
        self._database.close()

    def __enter__(self) -> "SavedJournal":
        return self

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        if failure and (self.has_format_1 or self._holds_any(TABLE)):
            self.close()
        else:
            self._database.delete()

    def _holds_any(self, table: str) -> bool:
        return bool(self._database.read(f"SELECT 1 FROM {table} LIMIT 1"))

    def _read(self, key: bytes) -> bytes | None:
        rows = self._database.read(f"SELECT value FROM {TABLE} WHERE key = ?", key)
        return unsealed(key, rows[0][0]) if rows else None

    def _write(self, key: bytes, value: bytes) -> None:
        self._database.write(f"INSERT OR REPLACE INTO {TABLE} VALUES (?, ?)", [(key, sealed(key, value))])
