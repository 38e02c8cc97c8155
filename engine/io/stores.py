"""Where a file's bytes come from: a file system, or standard input."""

import io
import os
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Protocol

import pyarrow as pa
from pyarrow.fs import FileSystem, LocalFileSystem

from export.identity import file_version


class Store(Protocol):
    def open(self) -> pa.NativeFile:
        """The bytes as they are stored, at any position."""

    def stream(self) -> pa.NativeFile:
        """From start to end, and decompressed."""

    def version(self) -> object:
        """It changes whenever the bytes do."""


@dataclass(frozen=True)
class StoredFile:
    filesystem: FileSystem
    path: str

    def open(self) -> pa.NativeFile:
        return self.filesystem.open_input_file(self.path)

    def stream(self) -> pa.NativeFile:
        return self.filesystem.open_input_stream(self.path)

    def version(self) -> object:
        if isinstance(self.filesystem, LocalFileSystem):
            return file_version(path) if (path := Path(self.path)).exists() else None
        info = self.filesystem.get_file_info(self.path)
        return info.size, info.mtime_ns


class StandardInput:
    """It is copied to disk, because every reader passes over its file twice. No kill can leave that copy behind."""

    def __init__(self, spool: IO[bytes]) -> None:
        # Not `read`, which goes back to waiting for more input without handling a signal that has arrived.
        while block := sys.stdin.buffer.read1(1 << 16):  # type: ignore[union-attr]
            spool.write(block)
        spool.flush()
        self._spool = spool

    def open(self) -> pa.NativeFile:
        return pa.PythonFile(_Cursor(self._spool), "r")

    def stream(self) -> pa.NativeFile:
        return pa.input_stream(self.open(), "gzip" if self.open().read(2) == b"\x1f\x8b" else None)

    def version(self) -> object:
        return None


class _Cursor(io.RawIOBase):
    """A position of its own in a file that others read too."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._position = file, 0

    def readable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._file.seek(self._position)
        self._position = self._file.seek(offset, whence)
        return self._position

    def read(self, size: int = -1) -> bytes:
        self._file.seek(self._position)
        data = self._file.read(size)
        self._position += len(data)
        return data
