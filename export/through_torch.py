"""Conversions that need torch: other architectures, and checkpoints in older file formats."""

import logging
import warnings
from pathlib import Path
from typing import Any

import onnx

from export.checkpoint import Checkpoint
from export.errors import UsageError
from export.folder import GRAPH, GRAPH_WEIGHTS, TOKENIZER


def save_again(checkpoint: Checkpoint, target: Path) -> None:
    """Write the checkpoint as safetensors and `tokenizer.json`, from which our own graph is built."""
    for part in _load(checkpoint):
        part.save_pretrained(target)


def trace(checkpoint: Checkpoint, target: Path, *, half: bool) -> None:
    model, tokenizer = _load(checkpoint)
    import torch

    class Logits(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.model = model

        def forward(self, inputs: dict[str, torch.Tensor]) -> Any:
            return self.model(**inputs).logits

    model.config.use_cache = False
    # Unequal lengths, so that the traced path is the one that handles padding.
    example = dict(
        tokenizer(["One.", "Two words here.", "Three."], ["A.", "B.", "C."], padding=True, return_tensors="pt")
    )
    shapes = {name: {0: torch.export.Dim.DYNAMIC, 1: torch.export.Dim.DYNAMIC} for name in example}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                Logits().eval(),
                kwargs={"inputs": example},
                input_names=list(example),
                output_names=["logits"],
                dynamic_shapes={"inputs": shapes},
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UsageError(
            f"torch cannot convert {checkpoint.source} to ONNX ({cause}). Choose another model."
        ) from error
    assert program is not None
    if half:
        from onnxruntime.transformers.float16 import convert_float_to_float16

        graph = convert_float_to_float16(program.model_proto, keep_io_types=True, disable_shape_infer=True)
        onnx.save(graph, target / GRAPH, save_as_external_data=True, location=GRAPH_WEIGHTS)
    else:
        program.save(target / GRAPH, external_data=True)
    tokenizer.backend_tokenizer.save(str(target / TOKENIZER))


def _load(checkpoint: Checkpoint) -> tuple[Any, Any]:
    try:
        import onnxscript  # noqa: F401

        from export.pretrained import load_classifier, load_tokenizer
    except ImportError as error:
        raise UsageError(
            f"{checkpoint.source} needs torch to be converted: without it we read DeBERTa-v2/v3, BERT, DistilBERT, "
            "RoBERTa and XLM-R checkpoints that have model.safetensors and tokenizer.json. "
            'Install the `train` extra: pip install ".[train]".'
        ) from error
    return load_classifier(checkpoint, attn_implementation="eager").eval(), load_tokenizer(checkpoint)
