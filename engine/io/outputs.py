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

from engine.io.locate import COMPRESSIONS
from export.atomic import remove, replacing
from export.errors import UsageError
from export.folder import MANIFEST, TASK, users_files


def check_target(path: Path, inputs: Iterable[Path]) -> None:
    if not path.parent.is_dir():
        raise UsageError(f"The folder {path.parent} does not exist. Create it, or write somewhere else.")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise UsageError(f"The folder {path.parent} is read-only. Write somewhere else.")
    if path.exists() and not path.is_file():
        raise UsageError(f"{path} is a folder or a device. Name a file.")
    if path.exists() and any(path.samefile(other) for other in inputs if other.exists()):
        raise UsageError(f"{path} is an input, and an input is never replaced. Write to another path.")


def check_new_file(path: Path, inputs: Iterable[Path], overwrite: bool) -> None:
    check_target(path, inputs)
    if path.exists() and not overwrite:
        raise UsageError(f"{path} exists. Add --overwrite to replace it, or name another output with -o.")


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
def writing(path: Path, partial: Path | None = None) -> Iterator[pa.NativeFile]:
    """A stream that becomes `path` once it is complete, compressed if the name says so."""
    with replacing(path, partial) as new, pa.output_stream(str(new), COMPRESSIONS.get(path.suffix), 1 << 20) as sink:
        yield sink


def check_targets(targets: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    paths, inputs = [path for path in targets if path], list(inputs)
    for path in paths:
        check_target(path, filter(None, inputs))
    if len({path.resolve() for path in paths}) < len(paths):
        raise UsageError(f"Two outputs have one path, among {', '.join(map(str, paths))}. Give each its own.")


def write_text(path: Path, text: str) -> None:
    with writing(path) as sink:
        sink.write(text.encode())


def write_json(path: Path, fields: dict[str, Any]) -> None:
    write_text(path, json.dumps(fields, indent=2) + "\n")


@contextmanager
def writing_folder(output: Path, sources: Iterable[str | Path | None], overwrite: bool) -> Iterator[tuple[Path, Path]]:
    """An empty folder that becomes the model folder `output`, and a place for progress that outlasts a failure."""
    with claim(output := output.resolve()) as work:
        try:
            with replacing(output, work / "partial") as partial:
                _check_folder(output, sources, overwrite)
                partial.mkdir()
                yield partial, work / "saved"
                for path in users_files(output):
                    copy = shutil.copytree if path.is_dir() and not path.is_symlink() else shutil.copy2
                    copy(path, partial / path.name)
            remove(work / "saved")
        finally:
            with suppress(OSError):
                (work / "saved").rmdir()


def _check_folder(output: Path, sources: Iterable[str | Path | None], overwrite: bool) -> None:
    if Path.cwd().is_relative_to(output):
        raise UsageError(f"{output} is replaced whole, and the command runs inside it. Run it from another folder.")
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
