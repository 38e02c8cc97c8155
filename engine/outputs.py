"""Claims an output path for one run, and makes the output appear whole or not at all."""

import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa
from filelock import FileLock, Timeout

from engine.reading.locate import COMPRESSIONS
from export.errors import UsageError
from export.folder import MANIFEST, OWN_FILES, TASK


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


def check_targets(targets: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    paths, inputs = [path for path in targets if path], list(inputs)
    for path in paths:
        check_target(path, filter(None, inputs))
    if len({path.resolve() for path in paths}) < len(paths):
        raise UsageError(f"Two outputs have one path, among {', '.join(map(str, paths))}. Give each its own.")


def write_text(path: Path, text: str) -> None:
    with replacing(path) as sink:
        sink.write(text.encode())


def write_json(path: Path, fields: dict[str, Any]) -> None:
    write_text(path, json.dumps(fields, indent=2) + "\n")


@contextmanager
def writing_folder(output: Path, sources: Iterable[str | Path | None], overwrite: bool) -> Iterator[tuple[Path, Path]]:
    """An empty folder that becomes the model folder `output`, and a place for progress that outlasts a failure."""
    with claim(output) as work:
        _check_folder(output, sources, overwrite)
        partial = work / "partial"
        shutil.rmtree(partial, ignore_errors=True)
        partial.mkdir()
        try:
            yield partial, work / "saved"
            _swap(partial, output)
            shutil.rmtree(work / "saved", ignore_errors=True)
        finally:
            shutil.rmtree(partial, ignore_errors=True)
            with suppress(OSError):
                (work / "saved").rmdir()


def _check_folder(output: Path, sources: Iterable[str | Path | None], overwrite: bool) -> None:
    if not output.exists() or (output.is_dir() and not any(output.iterdir())):
        return
    if not (output / MANIFEST).exists():
        raise UsageError(f"{output} exists and is not a model folder. Name a new or empty folder.")
    if {Path(source).resolve() for source in sources if source} & {output.resolve(), (output / TASK).resolve()}:
        raise UsageError(
            f"{output} holds the model or the task being read, and an input is never replaced. Name another folder."
        )
    if not overwrite:
        raise UsageError(f"{output} exists. Add --overwrite to replace the model in it.")


def _swap(partial: Path, output: Path) -> None:
    if not output.exists():
        partial.rename(output)
        return
    # File by file, with the manifest last, so that whatever else the user keeps in the folder stays.
    for name in OWN_FILES:
        (output / name).unlink(missing_ok=True)
    for path in sorted(partial.iterdir(), key=lambda path: path.name == MANIFEST):
        if path.is_dir():
            shutil.rmtree(output / path.name, ignore_errors=True)
        path.replace(output / path.name)
