"""Names saved progress after all that determines it, so that other work is never resumed."""

from pathlib import Path
from typing import Any

import numpy as np

from engine.analysis import Labelled, groups, related_rows
from engine.settings import Options
from export.identity import digest
from export.store import entry_path
from training.model import Student

PLACING = ("overwrite", "threads", "device")  # they say where the work runs
# Format 1 named progress after the checkpoint's place on disk, and after the options in this order.
FORMER_ORDER = """
    format encoding quotes sheet label_column document_column samples metric epochs batch_size learning_rate
    model revision entailment_label contradiction_label precision long_text text_column seed layout runtime cache
    validation wrong_labels shares unlabelled paraphrase_column back_translate method adapt groups pairs merge
    student trials
""".split()  # noqa: SIM905


def progress_file(
    saved: Path | None, student: Student, options: Options, *work: Any, split: tuple[Labelled, Labelled] | None = None
) -> Path | None:
    """`split` holds all the labelled rows, and those held out. A file of format 1 for this work gets the new name."""
    if not saved:
        return None
    start, held = student.start, split and split[1].places.tolist()
    path = (
        saved
        / f"{digest(start.identity, deciding_options(options, 'model', 'revision'), work, held).hex()[:24]}.safetensors"
    )
    former = digest(entry_path(str(start.path), start.revision, "").name, former_options(options), work)
    if (old := saved / f"{former.hex()[:24]}.safetensors").exists() and (not split or splits_as_before(split[0])):
        old.replace(path)
    return path


def deciding_options(options: Options, *others: str) -> dict[str, str]:
    """Less `others`."""
    return {name: str(value) for name, value in sorted(options.keywords().items()) if name not in (*PLACING, *others)}


def former_options(options: Options, *others: str) -> dict[str, str]:
    found = deciding_options(options, *others)
    order = (
        FORMER_ORDER if "student" not in found else [*(name for name in FORMER_ORDER if name != "samples"), "samples"]
    )
    return {name: found[name] for name in order if name in found}


def splits_as_before(rows: Labelled) -> bool:
    """Format 1 kept only documents together, and its split is still the right one if no two are related."""
    return len(np.unique(groups(rows.documents, related_rows(rows.premises)))) == len(np.unique(rows.documents))
