"""Loads checkpoints into transformers' classes, quietly and without running their code."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
import transformers

from export.checkpoint import Checkpoint, fetch
from export.errors import UsageError
from export.folder import has_checkpoint, is_runnable, no_head, open_folder


def open_checkpoint(model: str, revision: str | None) -> Checkpoint:
    found = fetch(model, revision)
    if is_runnable(found.path) and not has_checkpoint(found.path):
        source = open_folder(found.path).manifest.source
        raise UsageError(
            f"{model} holds an ONNX graph, and torch needs a checkpoint. Name the one it came from: {source}."
        )
    return found


def load(kind: Any, checkpoint: Checkpoint, **changes: Any) -> tuple[Any, set[str]]:
    """The model as `kind`, such as AutoModelForMaskedLM, and the weights that the checkpoint lacks."""
    with reading(checkpoint):
        model, report = kind.from_pretrained(
            checkpoint.path, dtype=torch.float32, trust_remote_code=False, output_loading_info=True, **changes
        )
    return model, set(report["missing_keys"])


def load_classifier(checkpoint: Checkpoint) -> Any:
    """With the head that it was trained with."""
    model, missing = load(transformers.AutoModelForSequenceClassification, checkpoint)
    if missing:
        raise no_head(checkpoint.source, f"its weights lack {min(missing)}")
    return model


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    with reading(checkpoint):
        return transformers.AutoTokenizer.from_pretrained(checkpoint.path, trust_remote_code=False)


def save(model: Any, folder: Path) -> None:
    weights, table = model.state_dict(), model.get_input_embeddings().weight
    # The frozen word table is most of a small model, and usually came in fp16.
    names = [name for name, tensor in weights.items() if tensor.data_ptr() == table.data_ptr()]
    if len(names) == 1 and torch.equal(table.half().float(), table):
        weights[names[0]] = table.half()
    with _quietly():
        model.save_pretrained(folder, state_dict=weights)


@contextmanager
def reading(checkpoint: Checkpoint) -> Iterator[None]:
    try:
        with _quietly():
            yield
    except (OSError, ValueError, ImportError) as error:
        raise UsageError(f"Cannot load {checkpoint.source}: {str(error).strip().partition(chr(10))[0]}") from error


@contextmanager
def _quietly() -> Iterator[None]:
    """transformers would warn of every new head, and draw a bar for every file."""
    logs = transformers.logging
    verbosity, has_bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield
    finally:
        logs.set_verbosity(verbosity)
        if has_bars:
            logs.enable_progress_bar()
