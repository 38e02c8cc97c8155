"""Finds a checkpoint on disk or downloads it."""

import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from export.errors import UsageError
from export.folder import (
    GRAPH,
    MANIFEST,
    OTHER_TOKENIZERS,
    TOKENIZER,
    Manifest,
    has_checkpoint,
    is_runnable,
    open_folder,
    read_manifest,
)
from export.graph.weights import weight_files
from export.identity import digest, file_checksum

MODULES, POOLING = "modules.json", "1_Pooling/config.json"  # how sentence-transformers turns states into an embedding
USUAL_FILES = [
    MODULES,
    POOLING,
    "config.json",
    "generation_config.json",
    "tokenizer_config.json",
    TOKENIZER,
    "model.safetensors*",
    "model-*.safetensors",
]
OTHER_WEIGHTS = ["pytorch_model*.bin*", f"{GRAPH}*", MANIFEST]
LONGEST_WAIT = 86_400  # seconds


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    source: str
    revision: str | None = None

    @cached_property
    def manifest(self) -> Manifest:
        return read_manifest(self.path, self.source, self.revision)

    @cached_property
    def identity(self) -> str:
        """Of the files that make the model, wherever they lie and whatever else lies beside them."""
        tokenizer = [TOKENIZER] if (self.path / TOKENIZER).exists() else OTHER_TOKENIZERS
        weights = [path.name for path in weight_files(self.path)] or OTHER_WEIGHTS
        patterns = ["config.json", "tokenizer_config.json", *tokenizer, *weights]
        files = sorted(path for pattern in patterns for path in self.path.glob(pattern))
        return digest({path.name: file_checksum(path) for path in files}).hex()


def fetch(model: str, revision: str | None) -> Checkpoint:
    if Path(model).is_dir():
        return Checkpoint(Path(model), Path(model).resolve().name)
    if not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", model) or Path(model).exists():
        raise UsageError(f"The model {model} is neither a folder nor a Hugging Face id such as owner/name.")
    path = download(model, revision, USUAL_FILES)
    missing = ([] if weight_files(path) else OTHER_WEIGHTS) + ([] if (path / TOKENIZER).exists() else OTHER_TOKENIZERS)
    if missing:
        download(model, path.name, missing)
    if not any(any(path.glob(pattern)) for pattern in ["model*.safetensors", *OTHER_WEIGHTS]):
        download(model, path.name, ["*.onnx*"])
    return Checkpoint(path, model, path.name)


def download(model: str, revision: str | None, files: list[str]) -> Path:
    from huggingface_hub import constants, errors, snapshot_download

    # Behind a mirror people set these to years, which overflows the timer of the hub's HTTP library.
    for name in ("HF_HUB_ETAG_TIMEOUT", "HF_HUB_DOWNLOAD_TIMEOUT"):
        setattr(constants, name, min(getattr(constants, name), LONGEST_WAIT))
    try:
        return Path(snapshot_download(model, revision=revision, allow_patterns=files))
    except errors.RevisionNotFoundError as error:
        raise UsageError(f"The model {model} has no revision {revision}. Check --revision.") from error
    except (errors.RepositoryNotFoundError, errors.HFValidationError) as error:
        raise UsageError(
            f"There is no folder {model}, and Hugging Face has no such model that you may read. "
            "Check the spelling; for a private or gated model set HF_TOKEN."
        ) from error
    except Exception as error:  # the hub's client lets its HTTP library's errors through
        raise UsageError(
            f"There is no folder {model}, and it could not be downloaded ({str(error).strip().partition(chr(10))[0]}). "
            "Check the spelling and the network, or copy in a folder made by `engine export`."
        ) from error


def open_checkpoint(model: str, revision: str | None) -> Checkpoint:
    found = fetch(model, revision)
    if is_runnable(found.path) and not has_checkpoint(found.path):
        source = open_folder(found.path).manifest.source
        raise UsageError(
            f"{model} holds an ONNX graph, and torch needs a checkpoint. Name the one it came from: {source}."
        )
    return found
