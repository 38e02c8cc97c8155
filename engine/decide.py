"""Turns logits into scores and predictions, and those into columns."""

import numpy as np
import pyarrow as pa

from engine.task import Task


def scores_of(task: Task, logits: np.ndarray) -> np.ndarray:
    """[rows, labels] of float32 from LOGITS; NaN where unscored."""
    if task.multi_label:
        return np.exp(-np.logaddexp(0, -np.nan_to_num(logits["margin"]))) + 0 * logits["margin"]
    weights = np.exp(logits["entailment"] - np.fmax.reduce(logits["entailment"], axis=1, keepdims=True))
    return weights / np.nansum(weights, axis=1, keepdims=True)


def choose(task: Task, scores: np.ndarray) -> np.ndarray:
    """[rows, labels] of bool. Ties go to the earlier label, and an unscored label is never chosen."""
    if task.multi_label:
        return scores >= np.array(task.thresholds)
    best = np.nan_to_num(scores, nan=-1).argmax(1)
    return (np.arange(scores.shape[1]) == best[:, None]) & ~np.isnan(scores)


def result_fields(task: Task) -> list[pa.Field]:
    scores = pa.field("scores", pa.struct([(name, pa.float32()) for name in task.names]))
    if task.multi_label:
        return [pa.field("prediction", pa.list_(pa.string())), scores]
    return [pa.field("prediction", pa.string()), pa.field("confidence", pa.float32()), scores]


def result_columns(task: Task, scores: np.ndarray, chosen: np.ndarray) -> list[pa.Array]:
    """One array for each of `result_fields`."""
    by_label = [pa.array(column, pa.float32(), from_pandas=True) for column in np.ascontiguousarray(scores.T)]
    struct = pa.StructArray.from_arrays(by_label, task.names)
    names = pa.array([*task.names, task.none_label], pa.string())
    if task.multi_label:
        chosen = np.column_stack([chosen, ~chosen.any(1) & (task.none_label is not None)])
        offsets = pa.array(np.concatenate([[0], np.cumsum(chosen.sum(1))]), pa.int32())
        return [pa.ListArray.from_arrays(offsets, names.take(chosen.nonzero()[1])), struct]
    best, undecided = chosen.argmax(1), ~chosen.any(1)
    confidence = pa.array(scores[np.arange(len(best)), best], pa.float32(), from_pandas=True)
    return [names.take(pa.array(best, mask=undecided)), confidence, struct]
