"""Checkpoint -> model folder, in fp32 or fp16."""

import json
import shutil
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from export import through_torch  # keep
from export.checkpoint import MODULES, POOLING, Checkpoint
from export.errors import UsageError
from export.folder import GRAPH, TOKENIZER, ModelFolder, no_head, read_json, require_head
from export.graph.architectures import FAMILIES, describe
from export.graph.encoder import write_graph
from export.graph.weights import Weights, weight_files


def convert(checkpoint: Checkpoint, target: Path, *, half: bool = False, embeds: bool = False) -> ModelFolder:
    """Add the graph to `target`, which is empty or the checkpoint's own. `embeds` reads out the mean state."""
    if embeds:
        _require_embedder(checkpoint)
    manifest = replace(_convert(checkpoint, target, half, embeds).manifest, origin=checkpoint.identity)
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


def _require_embedder(checkpoint: Checkpoint) -> None:
    path, config = checkpoint.path, read_json(checkpoint.path / "config.json")
    steps = (
        [step["type"].rpartition(".")[2] for step in json.loads((path / MODULES).read_bytes())]
        if (path / MODULES).exists()
        else []
    )
    pooling = read_json(path / POOLING) if (path / POOLING).exists() else {}
    modes = {key.removeprefix("pooling_mode_") for key, on in pooling.items() if key.startswith("pooling_mode_") and on}
    modes |= {pooling["pooling_mode"]} if isinstance(pooling.get("pooling_mode"), str) else set()
    faults = {
        "it is a classifier, and was not trained to embed texts": any(
            name.endswith("ForSequenceClassification") for name in config.get("architectures") or ()
        ),
        f"its architecture is {config.get('model_type')}, and not one of {', '.join(FAMILIES)}": not describe(config),
        "it lacks model.safetensors or tokenizer.json": not (weight_files(path) and (path / TOKENIZER).exists()),
        f"it pools by {', '.join(sorted(modes))}, and only the mean is supported": modes - {"mean", "mean_tokens"},
        "it has a dense layer after its pooling, which is not supported": "Dense" in steps,
    }
    for fault, is_found in faults.items():
        if is_found:
            raise UsageError(f"{checkpoint.source} cannot serve as the embedding model: {fault}.")
