"""What a trained model's folder holds beside the weights: the task, the run's record and a model card."""

from pathlib import Path
from textwrap import indent
from typing import Any

from ruamel.yaml import YAML

from engine.outputs import write_json, write_text
from engine.task import Task
from engine.task_file import write_task

RECORD = "training.json"
CARD = """\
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

Validation rows chose the epoch, so their score flatters the model. Measure it on other rows with `engine evaluate`.

{record}
"""
READINGS = {
    "shared": "It was trained in the shared layout. transformers can load it, but reads pairs, and gives other scores.",
    "pair": "It reads pairs, as transformers does.",
    None: "It has a fixed head: it reads each text once, and knows only the labels in `task.yaml`.",
}


def write_papers(target: Path, task: Task | None, record: dict[str, Any]) -> None:
    if task:
        write_task(task, target)
    write_json(target / RECORD, record)
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style, yaml.sort_base_mapping_type_on_output = False, False  # type: ignore[assignment]
    yaml.dump(record, target / "README.md")
    card = CARD.format(
        pipeline="zero-shot-classification" if record["layout"] else "text-classification",
        labels="" if task else " --labels a,b,c",
        reading=READINGS[record["layout"]],
        record=indent((target / "README.md").read_text(encoding="utf-8"), "    "),  # as code, so names stay text
    )
    write_text(target / "README.md", card)
