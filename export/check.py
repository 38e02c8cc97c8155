"""Measures an fp16 or int8 conversion against fp32, and refuses a damaged one."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from export.errors import UsageError
from export.folder import ModelFolder
from export.session import Feed, Session

# Sound conversions stay several times below these; stock int8 quantization of DeBERTa gives about 1.8.
MAX_MEAN_ERROR = {"fp16": 0.05, "int8": 0.3}


def check(
    converted: ModelFolder, exact: ModelFolder, feeds: Mapping[str, Sequence[Feed]], text: str, threads: int
) -> ModelFolder:
    """Record the logit error for each layout in `feeds`. `text` says where the sample came from."""
    ours, theirs = _logits(converted, feeds, threads), _logits(exact, feeds, threads)
    precision, record = converted.manifest.precision, {}
    for layout in feeds:
        error = np.abs(ours[layout] - theirs[layout])
        mean, limit = float(error.mean()), MAX_MEAN_ERROR[precision]
        if not mean <= limit:  # also when it is NaN
            raise UsageError(
                f"{precision} damages {exact.manifest.source}: in the {layout} layout its logits are off by {mean:.2f} "
                f"on average, and the limit is {limit}. Use --precision fp32."
            )
        record[layout] = {
            "pairs": len(error),
            "mean_logit_error": round(mean, 5),
            "max_logit_error": round(float(error.max()), 5),
        }
    return replace(converted, manifest=replace(converted.manifest, check={"text": text, **record}))


def _logits(folder: ModelFolder, feeds: Mapping[str, Sequence[Feed]], threads: int) -> dict[str, np.ndarray]:
    session = Session(folder, threads)
    return {layout: np.concatenate([session.run(feed)[0] for feed in batches]) for layout, batches in feeds.items()}
