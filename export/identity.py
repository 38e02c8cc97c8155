"""Hashes: the one under which work is stored and compared, and a fast one that shows damage."""

import hashlib
import json
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from pathlib import Path
from typing import Any

import xxhash

PIECE_BYTES = 32 << 20  # of a large file, hashed side by side
READ_BYTES = 1 << 18


def digest(*parts: Any) -> bytes:
    """`parts` are anything that JSON can spell."""
    return hashlib.sha256(json.dumps(parts).encode()).digest()


def checksum(pieces: Iterable[Any]) -> str:
    """Of bytes, or of arrays that are contiguous."""
    state = xxhash.xxh3_128()
    for piece in pieces:
        state.update(piece)
    return state.hexdigest()


def file_checksum(path: Path) -> str:
    return _file_checksum(path, file_version(path))


def file_version(path: Path) -> tuple[int, ...]:
    """It changes whenever the file is written or replaced."""
    stat = path.stat()
    return stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns


@lru_cache(maxsize=256)
def _file_checksum(path: Path, version: tuple[int, ...]) -> str:
    def piece(start: int) -> bytes:
        with path.open("rb") as file:
            file.seek(start)
            return checksum(file.read(READ_BYTES) for _ in range(PIECE_BYTES // READ_BYTES)).encode()

    with ThreadPoolExecutor(4) as pool:
        return checksum(pool.map(piece, range(0, path.stat().st_size, PIECE_BYTES)))
