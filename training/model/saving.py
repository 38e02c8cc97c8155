"""Writes a trained model's folder: the checkpoint, its graph, the task, the run's record and a model card."""

import shutil
from dataclasses import replace
from pathlib import Path
from textwrap import indent
from typing import Any

import torch
from ruamel.yaml import YAML

from engine.io import write_json, write_text
from engine.task import Task, write_task
from export.checkpoint import Checkpoint
from export.convert import convert
from export.folder import CARD, OTHER_TOKENIZERS, RECORD, TOKENIZER, TRAINED_FIELDS, TRAINING, ModelFolder
from export.pretrained import load_tokenizer, quietly
from training.model.student import Student

CARD_TEXT = """\
---
library_name: transformers
pipeline_tag: {pipeline}
tags: [nli-engine]
---

# A model trained with nli-engine

    engine classify input.parquet --model THIS_FOLDER{labels}

{reading}

The licence of the starting checkpoint, and any limits on its training data, carry over to this model.
The folder holds hashes of the labelled texts, and the weights may have memorized some of them.

## Training

Any figures under `quality` come from rows that this model, or one trained like it, did not see. Those rows also
chose among a few settings, so the figures may flatter. They come from before any training on `guessed_rows`.
Measure the model on other rows with `engine evaluate`.

{record}
"""
READINGS = {
    "shared": "It was trained in the shared layout. transformers can load it, but reads pairs, and gives other scores.",
    "pair": "It reads pairs, as transformers does.",
    None: "It has a fixed head: it reads each text once, and knows only the labels in `task.yaml`.",
}


def write_model_card(target: Path, task: Task | None, record: dict[str, Any]) -> None:
    if task:
        write_task(task, target)
    write_json(target / RECORD, record)
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style, yaml.sort_base_mapping_type_on_output = False, False  # type: ignore[assignment]
    yaml.dump(record, target / CARD)
    card = CARD_TEXT.format(
        pipeline="zero-shot-classification" if record["layout"] else "text-classification",
        labels="" if task else " --labels a,b,c",
        reading=READINGS[record["layout"]],
        record=indent((target / CARD).read_text(encoding="utf-8"), "    "),  # as code, so names stay text
    )
    write_text(target / CARD, card)


def save_student(student: Student, folder: Path, name: str, trained_on: str = "") -> ModelFolder:
    """Write the checkpoint and its ONNX graph into the empty `folder`, which is yet to be sealed."""
    model, manifest = student.network.model, replace(student.manifest, trained_on=trained_on)
    setattr(model.config, TRAINING, {key: getattr(manifest, key) for key in TRAINED_FIELDS})
    copy_tokenizer(student.start, folder)
    _save_weights(model.cpu(), folder)
    model.to(student.device.name)
    return convert(Checkpoint(folder, name), folder)


def copy_tokenizer(start: Checkpoint, folder: Path) -> None:
    if (start.path / TOKENIZER).exists():  # the very file, so that the trained model splits words as its start did
        for path in (path for pattern in ("tokenizer*.json", *OTHER_TOKENIZERS) for path in start.path.glob(pattern)):
            shutil.copyfile(path, folder / path.name)
    else:
        load_tokenizer(start).save_pretrained(folder)


def _save_weights(model: Any, folder: Path) -> None:
    weights, table = model.state_dict(), model.get_input_embeddings().weight
    # The frozen word table is most of a small model, and usually came in fp16.
    names = [name for name, tensor in weights.items() if tensor.data_ptr() == table.data_ptr()]
    if len(names) == 1 and torch.equal(table.half().float(), table):
        weights[names[0]] = table.half()
    with quietly():
        model.save_pretrained(folder, state_dict=weights)
    for path in folder.glob("*.safetensors"):  # which are made readable by their owner alone
        shutil.copymode(folder / "config.json", path)
