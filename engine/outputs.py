"""Claims an output path for one run, and makes the output appear whole or not at all."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import pyarrow as pa
from filelock import FileLock, Timeout

from engine.reading.locate import COMPRESSIONS
from export.errors import UsageError


def check_target(path: Path, inputs: Iterable[Path]) -> None:
    if not path.parent.is_dir():
        raise UsageError(f"The folder {path.parent} does not exist. Create it, or write somewhere else.")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise UsageError(f"The folder {path.parent} is read-only. Write somewhere else.")
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is a folder or a device. Name a file.")
    if path.exists() and any(path.samefile(other) for other in inputs if other.exists()):
        raise UsageError(f"{path} is an input, and an input is never replaced. Write to another path.")


@contextmanager
def claim(output: Path) -> Iterator[Path]:
    """A hidden folder beside `output` that no other live run holds. It goes away if it is left empty."""
    folder = output.with_name(f".{output.name}.progress")
    try:
        folder.mkdir(exist_ok=True)
        held = FileLock(folder / "lock", timeout=0).acquire()
    except Timeout as error:
        raise UsageError(f"Another run is writing {output}. Wait for it, or choose another output.") from error
    except OSError as error:
        raise UsageError(f"Cannot write to {output.parent}: {error.strerror}. Write somewhere else.") from error
    try:
        with held:
            try:
                yield folder
            finally:
                with suppress(OSError):
                    (folder / "lock").unlink()
    finally:
        with suppress(OSError):
            folder.rmdir()


@contextmanager
def replacing(path: Path, partial: Path | None = None) -> Iterator[pa.NativeFile]:
    """A stream that becomes `path` once it is complete and on disk."""
    partial = partial or path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with pa.output_stream(str(partial), COMPRESSIONS.get(path.suffix), buffer_size=1 << 20) as sink:
            yield sink
        with partial.open("r+b") as file:
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
