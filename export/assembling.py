"""One checkpoint from a model, a configuration and a tokenizer that are given apart, as names or as loaded objects."""

import shutil
import tempfile
from pathlib import Path
from typing import Any

from export.atomic import replacing
from export.checkpoint import download, fetch
from export.errors import UsageError
from export.folder import MANIFEST, OTHER_TOKENIZERS
from export.identity import digest, file_checksum
from export.store import cache_root

CONFIG_FILES = ["config.json"]
TOKENIZER_FILES = ["tokenizer*.json", *OTHER_TOKENIZERS]


def assembled(model: Any, config: Any, tokenizer: Any, revision: str | None) -> str:
    """The model's own name if nothing replaces a part of it, or else a folder in the cache."""
    if _is_name(model):
        config, tokenizer = (
            None if _is_name(part) and str(part) == str(model) else part for part in (config, tokenizer)
        )
        if config is None and tokenizer is None:
            return str(model)
    elif tokenizer is None:
        raise UsageError("A loaded model has no tokenizer of its own. Pass one as tokenizer=.")
    with tempfile.TemporaryDirectory() as scratch:
        files = {
            path.name: path for path in _folder(model, Path(scratch, "model"), revision).iterdir() if path.is_file()
        }
        for name, part, patterns in (("config", config, CONFIG_FILES), ("tokenizer", tokenizer, TOKENIZER_FILES)):
            if part is not None:
                folder = _folder(part, Path(scratch, name), None, patterns)
                files = {key: path for key, path in files.items() if not any(map(path.match, [MANIFEST, *patterns]))}
                files |= {path.name: path for pattern in patterns for path in folder.glob(pattern)}
        identity = digest({name: file_checksum(files[name]) for name in sorted(files)}).hex()[:16]
        if not (target := cache_root() / "assembled" / identity).exists():
            with replacing(target) as partial:
                partial.mkdir(parents=True)
                for name, path in files.items():
                    shutil.copyfile(path, partial / name)
    return str(target)


def _is_name(part: Any) -> bool:
    return isinstance(part, str | Path)


def _folder(part: Any, scratch: Path, revision: str | None, files: list[str] | None = None) -> Path:
    if not _is_name(part):
        part.save_pretrained(scratch)  # and not its name: it may have been trained since it was loaded
        return scratch
    return (
        download(str(part), revision, files) if files and not Path(part).is_dir() else fetch(str(part), revision).path
    )
