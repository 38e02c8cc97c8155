"""An SQLite file of work that can be done again. Damage to it costs time, and never changes a result."""

import logging
import os
import sqlite3
from collections.abc import Callable, Sequence
from pathlib import Path
from threading import Lock
from typing import Any

import xxhash

from export.atomic import remove

log = logging.getLogger(__name__)

WAIT_SECONDS = 600  # for another run's write
CHECKSUM_BYTES = 8
# Failures of the disk or of a lock. Every other one comes from the file's own bytes, since our statements are fixed.
NOT_DAMAGE = {"BUSY", "CANTOPEN", "FULL", "INTERRUPT", "IOERR", "LOCKED", "NOMEM", "PERM", "READONLY"}


class Database:
    """Safe in threads, and in a forked process. Without a path it is a temporary file that no kill can leave behind."""

    def __init__(self, path: Path | None, prepare: Callable[[sqlite3.Connection], object]) -> None:
        self.path, self._prepare, self._lock = path, prepare, Lock()
        self._connection: sqlite3.Connection | None = None
        self._process = 0

    def read(self, sql: str, *values: object) -> list[Any]:
        return self._run(lambda connection: connection.execute(sql, values).fetchall())

    def write(self, sql: str, rows: Sequence[tuple[bytes, ...]]) -> None:
        self._run(lambda connection: connection.executemany(sql, rows))

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def delete(self) -> None:
        self.close()
        if self.path:
            remove(*(Path(f"{self.path}{suffix}") for suffix in ("-wal", "-journal", "")))

    def _run(self, statement: Callable[[sqlite3.Connection], Any]) -> Any:
        with self._lock:
            try:
                return self._attempt(statement)
            except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
                cause = getattr(error, "sqlite_errorname", "SQLITE_ERROR")
                if cause == "SQLITE_READONLY_DBMOVED":  # another run found it damaged, and has started a new one
                    self.close()
                elif cause.split("_")[1] in NOT_DAMAGE:
                    raise
                else:
                    log.warning("%s is damaged (%s). Its work is done again.", self.path, error)
                    self.delete()
            return self._attempt(statement)

    def _attempt(self, statement: Callable[[sqlite3.Connection], Any]) -> Any:
        if self._connection is None or self._process != os.getpid():
            self._connection = sqlite3.connect(self.path or "", WAIT_SECONDS, check_same_thread=False)
            self._connection.text_factory, self._process = bytes, os.getpid()
            self._prepare(self._connection)
        with self._connection:
            return statement(self._connection)


def sealed(key: bytes, value: bytes) -> bytes:
    """With a checksum of both."""
    return value + xxhash.xxh3_64_digest(key + value)


def unsealed(key: object, stored: object) -> bytes | None:
    """None if it is damaged."""
    if isinstance(key, bytes) and isinstance(stored, bytes) and sealed(key, stored[:-CHECKSUM_BYTES]) == stored:
        return stored[:-CHECKSUM_BYTES]
    return None
