"""Checkpoint -> model folder, in fp32 or fp16."""

import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from export import through_torch  # keep
from export.checkpoint import Checkpoint
from export.folder import GRAPH, TOKENIZER, ModelFolder, no_head, read_json, require_head
from export.graph.architectures import describe
from export.graph.encoder import write_graph
from export.graph.weights import Weights, weight_files


def convert(checkpoint: Checkpoint, target: Path, *, half: bool = False, embeds: bool = False) -> ModelFolder:
    """Add the graph to `target`, which is empty or the checkpoint's own. `embeds` reads out the mean state."""
    manifest = _convert(checkpoint, target, half, embeds).manifest
    return ModelFolder(target, manifest.derived(checkpoint.identity, embeds, precision="fp16" if half else "fp32"))


def _convert(checkpoint: Checkpoint, target: Path, half: bool, embeds: bool) -> ModelFolder:
    path = checkpoint.path
    if not embeds:
        require_head(path, checkpoint.source)
    model = describe(read_json(path / "config.json"))
    if model and not (weight_files(path) and (path / TOKENIZER).exists()):
        with tempfile.TemporaryDirectory(dir=target) as modern:
            through_torch.save_again(checkpoint, Path(modern))
            return _convert(replace(checkpoint, path=Path(modern)), target, half, embeds)

    manifest = checkpoint.manifest
    if model is None:
        through_torch.trace(checkpoint, target, half=half)
        return ModelFolder(target, manifest)

    weights = Weights(path)
    if not embeds and f"{model.names.classifier}.weight" not in weights:
        raise no_head(checkpoint.source, "its weights hold none")
    write_graph(target / GRAPH, model, weights, embeds=embeds, dtype=np.float16 if half else np.float32)
    if path != target:
        shutil.copyfile(path / TOKENIZER, target / TOKENIZER)
    outputs = [] if embeds else manifest.outputs
    shares = not (model.convolution or manifest.head)
    return ModelFolder(target, replace(manifest, outputs=outputs, own_graph=True, shared_layout=shares))
