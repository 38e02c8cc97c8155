"""Loads checkpoints into transformers' classes, quietly and without running their code. It needs torch."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers

from export.checkpoint import Checkpoint
from export.errors import UsageError
from export.folder import no_head


def load_model(kind: Any, checkpoint: Checkpoint, **changes: Any) -> tuple[Any, set[str]]:
    """The model as `kind`, such as AutoModelForMaskedLM, and the weights that the checkpoint lacks."""
    with _reading(checkpoint):
        model, report = kind.from_pretrained(
            checkpoint.path, dtype=torch.float32, trust_remote_code=False, output_loading_info=True, **changes
        )
    return model, set(report["missing_keys"])


def load_classifier(checkpoint: Checkpoint, **changes: Any) -> Any:
    """With the head that it was trained with."""
    model, missing = load_model(transformers.AutoModelForSequenceClassification, checkpoint, **changes)
    if missing:
        raise no_head(checkpoint.source, f"its weights lack {min(missing)}")
    return model


def load_tokenizer(checkpoint: Checkpoint) -> Any:
    with _reading(checkpoint):
        tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint.path, trust_remote_code=False)
    # Given no vocabulary file, transformers makes up an empty tokenizer.
    if len(tokenizer) <= len(tokenizer.all_special_ids) + 2:
        raise UsageError(f"{checkpoint.source} has no tokenizer files. Save its tokenizer into the same folder.")
    return tokenizer


@contextmanager
def _reading(checkpoint: Checkpoint) -> Iterator[None]:
    try:
        with quietly():
            yield
    except (OSError, ValueError, ImportError) as error:
        raise UsageError(f"Cannot load {checkpoint.source}: {str(error).strip().partition(chr(10))[0]}") from error


@contextmanager
def quietly() -> Iterator[None]:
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
