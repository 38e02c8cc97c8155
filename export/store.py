"""The cache of converted models. An entry appears whole or not at all."""

import hashlib
import logging
import os
import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import platformdirs

from export.atomic import replacing
from export.errors import UsageError
from export.folder import CONVERTER, ModelFolder, open_folder, stored_manifest

log = logging.getLogger(__name__)

NAMING = 1  # the version of the entries' names. Raising it would lose the commits that they keep.
MODEL_SUFFIXES = {".json", ".safetensors", ".bin", ".model", ".onnx", ".data"}


def cache_root() -> Path:
    return Path(os.environ.get("NLI_ENGINE_CACHE") or platformdirs.user_cache_dir("nli-engine")).expanduser()


def entry_path(model: str, revision: str | None, variant: str) -> Path:
    """A hub model keeps the commit that was first fetched; a local one is converted again when its files change."""
    identity: list[object] = [NAMING, model, revision]
    if (local := Path(model)).is_dir():
        stats = {file.name: file.stat() for file in sorted(local.iterdir()) if file.suffix in MODEL_SUFFIXES}
        identity = [
            NAMING,
            str(local.resolve()),
            *((name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats.items()),
        ]
        model = local.resolve().name
    name = re.sub(r"[^\w.-]+", "--", model)[-80:]
    return cache_root() / "models" / f"{name}-{hashlib.sha256(repr(identity).encode()).hexdigest()[:12]}-{variant}"


def cached(path: Path, build: Callable[[Path], ModelFolder]) -> ModelFolder:
    """The entry at `path`. If it is missing, damaged or an older converter's, `build` fills an empty folder first."""
    found = _whole(path)
    if found and found.manifest.checksums:
        return found
    try:
        return _built(path, build, found)
    except UsageError as error:
        if not found:
            raise
        log.debug("Keeping %s in format 1: %s", path, error)  # such as offline: it still gives the right scores
        return found


def entry_revision(path: Path) -> str | None:
    """The commit that an entry was made from, even if it has to be made again."""
    with suppress(UsageError):
        return stored_manifest(path).revision
    return None


def _built(path: Path, build: Callable[[Path], ModelFolder], former: ModelFolder | None) -> ModelFolder:
    from filelock import FileLock

    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        held = FileLock(path.with_name(f"{path.name}.lock")).acquire()
    except OSError as error:
        raise UsageError(
            f"Cannot write to {path.parent} ({error.strerror}). Set NLI_ENGINE_CACHE to a writable folder."
        ) from error
    with held:
        if (found := _whole(path)) and found.manifest.checksums:  # another run built it while we waited
            return found
        with replacing(path, path.with_name(f"{path.name}.partial")) as partial:
            partial.mkdir()
            manifest = build(partial).manifest
            if former:  # the scores that were stored under its name still hold
                manifest = replace(manifest, former_fingerprint=former.manifest.fingerprint)
            ModelFolder(partial, manifest).seal()
    return open_folder(path)


def _whole(path: Path) -> ModelFolder | None:
    with suppress(UsageError):
        return open_folder(path) if stored_manifest(path).converter == CONVERTER else None
    return None
