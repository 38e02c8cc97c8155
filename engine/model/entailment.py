"""Finds which of a model's outputs mean entailment and contradiction."""

import re

from engine.settings import Settings
from export.errors import UsageError
from export.folder import Manifest

ENTAILMENT = re.compile(r"entail", re.IGNORECASE)
CONTRADICTION = re.compile(r"contradict|no[tn]?[\W_]?entail", re.IGNORECASE)


def find_outputs(manifest: Manifest, settings: Settings) -> tuple[int, int | None]:
    """The indices of both. Single-label tasks need no contradiction, so it may be unknown."""
    entailment = _find(manifest, settings.entailment_label or manifest.entailment_label, ENTAILMENT)
    if entailment is None:
        raise UsageError(
            f"{manifest.source} does not look like an NLI model: its outputs are {', '.join(manifest.outputs)}. "
            "If one of them means entailment, name it with --entailment-label."
        )
    contradiction = _find(manifest, settings.contradiction_label or manifest.contradiction_label, CONTRADICTION)
    if contradiction is None and len(manifest.outputs) == 2:
        contradiction = 1 - entailment
    if contradiction == entailment:
        raise UsageError(f"{manifest.outputs[entailment]} cannot mean both entailment and contradiction.")
    return entailment, contradiction


def output_names(manifest: Manifest, settings: Settings) -> dict[str, str | None]:
    """As fields of a manifest, so that a folder needs no flags."""
    entailment, contradiction = find_outputs(manifest, settings)
    return {
        "entailment_label": manifest.outputs[entailment],
        "contradiction_label": None if contradiction is None else manifest.outputs[contradiction],
    }


def _find(manifest: Manifest, name: str | None, pattern: re.Pattern[str]) -> int | None:
    outputs = [output.strip().casefold() for output in manifest.outputs]
    if name is None:
        found = [index for index, output in enumerate(outputs) if pattern.match(output)]
        return found[0] if len(found) == 1 else None
    if name.casefold() not in outputs:
        raise UsageError(f"{manifest.source} has no output {name!r}. Its outputs are {', '.join(manifest.outputs)}.")
    return outputs.index(name.casefold())
