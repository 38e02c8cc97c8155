"""Makes a student from a checkpoint."""

import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModelForSequenceClassification

from engine.model import output_names
from engine.settings import DEFAULT_MODEL, Settings
from engine.text import Arranger, Tokenizer
from export.checkpoint import Checkpoint, open_checkpoint
from export.errors import UsageError
from export.folder import ModelFolder, require_head
from export.pretrained import load_classifier, load_model
from training.model.network import Network, last_layer
from training.model.runtime import choose_torch_device
from training.model.saving import copy_tokenizer
from training.model.student import Student

CPU_TOKENS = 1024 * 768  # in one pass, times the model's width
CARD_BYTES = 12_000  # a card's memory for each unit of that, with room for the weights and their moments


def new_student(settings: Settings, outputs: Sequence[str] | None = None, **fields: Any) -> Student:
    """With `outputs`, it gets a new last layer for them. `fields` are those of the manifest that training sets."""
    device = choose_torch_device(settings.device, settings.threads)
    if device.cards > 1:
        raise UsageError("Training uses one card. Name it, as in --device cuda:0.")
    start = open_checkpoint(settings.model or DEFAULT_MODEL, settings.revision)
    torch.manual_seed(settings.seed)
    if outputs is None:
        model, names = _nli_model(start, settings), output_names(start.manifest, settings)
    else:
        model = _with_outputs(start, outputs, fields.get("head"))
        names = dict.fromkeys(["entailment_label", "contradiction_label"])
    # Few rows touch few of its rows, and updating all of them would take as long as the rest of a step.
    model.get_input_embeddings().requires_grad_(False)
    network = Network(model, start.manifest.token_types).to(device.name)
    fields = {"head": None, "layout": "pair", "prefix": None} | names | fields
    shares = bool(network.architecture) and not fields["head"]
    manifest = replace(start.manifest, outputs=list(outputs or start.manifest.outputs), shared_layout=shares, **fields)
    with tempfile.TemporaryDirectory() as folder:
        copy_tokenizer(start, Path(folder))
        tokenizer = Tokenizer(ModelFolder(Path(folder), manifest))
    arranger = Arranger(manifest, tokenizer, "pair", settings.long_text == "truncate")
    room = device.card.memory // CARD_BYTES if device.card else CPU_TOKENS
    return Student(start, network, arranger, device, max(room // manifest.width, 512))


def _nli_model(start: Checkpoint, settings: Settings) -> Any:
    manifest = start.manifest
    try:
        if manifest.head:
            raise UsageError(f"{start.source} has a fixed head.")
        require_head(start.path, start.source)
        output_names(manifest, settings)
    except UsageError as error:
        raise UsageError(f"{error} Any encoder can start --method head.") from error
    return load_classifier(start)


def _with_outputs(start: Checkpoint, outputs: Sequence[str], head: str | None) -> Any:
    model, _ = load_model(
        AutoModelForSequenceClassification,
        start,
        id2label=dict(enumerate(outputs)),
        label2id={name: index for index, name in enumerate(outputs)},
        problem_type="multi_label_classification" if head == "multi" else None,
        ignore_mismatched_sizes=True,
    )
    if (start.manifest.outputs, start.manifest.head) != (list(outputs), head):  # the same size is not the same meaning
        classifier = last_layer(model)
        torch.nn.init.normal_(classifier.weight, std=0.02)
        if classifier.bias is not None:
            torch.nn.init.zeros_(classifier.bias)
    return model
