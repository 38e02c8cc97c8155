"""The runs that a study consists of."""

from dataclasses import dataclass
from difflib import get_close_matches
from itertools import product
from typing import Any

from export.errors import UsageError
from training.settings import StudyOptions
from training.studies.baselines import ESTIMATORS, FEATURES

ZERO_SHOT = "zero-shot"
TRAINED: dict[str, dict[str, Any]] = {
    "nli": {"method": "nli"},
    "head": {"method": "head"},
    "adapt": {"method": "head", "adapt": True},
    "mixtext": {"method": "mixtext", "groups": False},
    "mixtext+groups": {"method": "mixtext"},
    "adapt+mixtext": {"method": "mixtext", "adapt": True, "groups": False},
    "adapt+mixtext+groups": {"method": "mixtext", "adapt": True},
}
DEFAULT_SIZES = (32, 128, 512)


@dataclass(frozen=True)
class Cell:
    method: str
    model: str | None  # None for a baseline
    size: int
    seed: int


def cells(options: StudyOptions, rows: int) -> list[Cell]:
    """The small and the cheap come first, so that a mistake shows early."""
    settings, methods, sizes = options.learning.settings, _listed(options.methods), _sizes(options.sizes, rows)
    models: list[str | None] = [*_listed(options.models or "")] or [settings.model]
    seeds, found = range(settings.seed, settings.seed + options.seeds), []
    for method in methods:
        if method == ZERO_SHOT:
            found += [Cell(method, model, 0, settings.seed) for model in models]
        else:
            starts = models if _is_trained(method, options) else [None]
            found += [Cell(method, *rest) for rest in product(starts, sizes, seeds)]
    if not found:
        raise UsageError("The study has no runs. Give --methods, and --sizes above 0.")
    return sorted(found, key=lambda cell: (cell.model is not None, cell.size, cell.seed))


def learns_from_a_corpus(method: str) -> bool:
    return method in TRAINED and method not in ("nli", "head")


def _is_trained(method: str, options: StudyOptions) -> bool:
    estimator, _, features = method.partition(":")
    if method not in TRAINED and not (estimator in ESTIMATORS and features in ("", *FEATURES)):
        known = [ZERO_SHOT, *TRAINED, *ESTIMATORS]
        raise UsageError(
            f"There is no method {method!r}; did you mean {get_close_matches(method, known, 1, 0)[0]!r}? They are "
            f"{', '.join(known)}. A baseline may add :{', :'.join(FEATURES)}."
        )
    if learns_from_a_corpus(method) and not options.learning.unlabelled:
        raise UsageError(f"The method {method} learns from a corpus. Name it with --unlabelled.")
    return method in TRAINED


def _sizes(sizes: str | None, rows: int) -> list[int]:
    if not sizes:
        return sorted({min(size, rows) for size in DEFAULT_SIZES})
    if not all(size == "all" or size.isdecimal() for size in _listed(sizes)):
        raise UsageError(f"--sizes is {sizes!r}; it takes numbers of rows, as in 100,500,all.")
    found = sorted({rows if size == "all" else int(size) for size in _listed(sizes)} - {0})
    if found and found[-1] > rows:
        raise UsageError(
            f"--sizes asks for {found[-1]:,} rows, and {rows:,} are there to train on. Write all for those."
        )
    return found


def _listed(names: str) -> list[str]:
    return list(dict.fromkeys(filter(None, map(str.strip, names.split(",")))))
