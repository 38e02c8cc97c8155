"""What scoring gives for a pair."""

import numpy as np

LOGITS = np.dtype([("entailment", "<f4"), ("margin", "<f4"), ("truncated", "?")])
"""A pair's result, NaN if unscored. Over a long text's windows, `entailment` is the mean by length, and
`margin` (entailment minus contradiction) is the highest."""


def any_truncated(logits: np.ndarray) -> np.ndarray:
    """[premises, hypotheses] -> [premises]"""
    return np.asarray(logits["truncated"].any(1))


def unscored(premises: int, hypotheses: int) -> np.ndarray:
    return np.full((premises, hypotheses), np.array((np.nan, np.nan, False), LOGITS))
