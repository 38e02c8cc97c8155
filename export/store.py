"""The cache of converted models. An entry appears whole or not at all."""

import hashlib
import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import platformdirs

from export.atomic import replacing
from export.errors import UsageError
from export.folder import FORMAT, MANIFEST, ModelFolder, open_folder

MODEL_SUFFIXES = {".json", ".safetensors", ".bin", ".model", ".onnx", ".data"}


def cache_root() -> Path:
    return Path(os.environ.get("NLI_ENGINE_CACHE") or platformdirs.user_cache_dir("nli-engine")).expanduser()


def entry_path(model: str, revision: str | None, variant: str) -> Path:
    """A hub model keeps the commit that was first fetched; a local one is converted again when its files change."""
    identity: list[object] = [FORMAT, model, revision]
    if (local := Path(model)).is_dir():
        stats = {file.name: file.stat() for file in sorted(local.iterdir()) if file.suffix in MODEL_SUFFIXES}
        identity = [
            FORMAT,
            str(local.resolve()),
            *((name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats.items()),
        ]
        model = local.resolve().name
    name = re.sub(r"[^\w.-]+", "--", model)[-80:]
    return cache_root() / "models" / f"{name}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:12]}-{variant}"


def cached(path: Path, build: Callable[[Path], ModelFolder]) -> ModelFolder:
    """The entry at `path`. If it is missing or damaged, `build` fills an empty folder first."""
    if found := whole(path):
        return found
    from filelock import FileLock

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        held = FileLock(path.with_name(f"{path.name}.lock")).acquire()
    except OSError as error:
        raise UsageError(
            f"Cannot write to {path.parent} ({error.strerror}). Set NLI_ENGINE_CACHE to a writable folder."
        ) from error
    with held:
        if found := whole(path):  # another run built it while we waited
            return found
        with replacing(path, path.with_name(f"{path.name}.partial")) as partial:
            partial.mkdir()
            build(partial).seal()
    return open_folder(path)


def whole(path: Path) -> ModelFolder | None:
    with suppress(UsageError):
        return open_folder(path) if (path / MANIFEST).exists() else None
    return None
