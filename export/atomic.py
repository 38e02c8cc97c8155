"""The one way in which a file or a folder is written: it appears whole, or not at all."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(target: Path, partial: Path | None = None) -> Iterator[Path]:
    """A free path. The file or folder made there becomes `target` once it is on disk, and the old one goes."""
    partial = partial or target.with_name(f".{target.name}.{os.getpid()}.partial")
    old = partial.with_name(f"{partial.name}.replaced")
    if old.exists() and not target.exists():  # a run was killed between the two renames below
        old.rename(target)
    remove(partial, old)
    try:
        yield partial
        for path in filter(Path.is_file, [partial, *partial.rglob("*")]):
            with path.open("r+b") as file:
                os.fsync(file.fileno())
        if target.is_dir():  # a folder cannot be renamed over another
            target.rename(old)
        partial.replace(target)
        remove(old)
    finally:
        remove(partial)


def remove(*paths: Path) -> None:
    for path in paths:
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink(missing_ok=True)
