"""Turns logits into scores and predictions, and those into columns."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from engine.task import Task


@dataclass(frozen=True)
class Judgement:
    """The results for a chunk's distinct premises."""

    scores: np.ndarray  # [premises, labels]; NaN where unscored
    chosen: np.ndarray  # [premises, labels]
    truncated: np.ndarray  # [premises]
    decided_by: np.ndarray | None = None  # [premises], or [premises, labels] for multi-label


def deciding(task: Task, logits: np.ndarray) -> np.ndarray:
    """The field of LOGITS on which this task's scores rest."""
    return logits["margin" if task.multi_label else "entailment"]


def scores_of(task: Task, logits: np.ndarray) -> np.ndarray:
    """[rows, labels] of float32, from `deciding` logits; NaN where those are."""
    logits = logits.astype(np.float64)
    if task.multi_label:
        return (1 / (1 + np.exp(np.minimum(-logits, 700)))).astype(np.float32)
    weights = np.exp(logits - np.fmax.reduce(logits, axis=1, keepdims=True))
    return (weights / np.nansum(weights, axis=1, keepdims=True)).astype(np.float32)


def choose(task: Task, scores: np.ndarray) -> np.ndarray:
    """[rows, labels] of bool. Ties go to the earlier label, and an unscored label is never chosen."""
    if task.multi_label:
        return scores >= np.array(task.thresholds)
    best = np.nan_to_num(scores, nan=-1).argmax(1)
    return (np.arange(scores.shape[1]) == best[:, None]) & ~np.isnan(scores)


def result_schema(task: Task, prefix: str, explained: bool) -> pa.Schema:
    """The new columns. `explained` adds `decided_by`."""

    def by_label(kind: pa.DataType) -> pa.DataType:
        return pa.struct([(name, kind) for name in task.names])

    types = (
        {"prediction": pa.list_(pa.string())}
        if task.multi_label
        else {"prediction": pa.string(), "confidence": pa.float32()}
    )
    types |= {"scores": by_label(pa.float32()), "prediction_status": pa.string()}
    if explained:
        types["decided_by"] = by_label(pa.string()) if task.multi_label else pa.string()
    return pa.schema([(prefix + name, kind) for name, kind in types.items()])


def result_batch(task: Task, judgement: Judgement, rows: list[int | str], schema: pa.Schema) -> pa.RecordBatch:
    """`rows` holds each row's premise, or its status if it has none."""

    def by_label(values: np.ndarray, kind: pa.DataType) -> pa.Array:
        columns = [pa.array(column, kind, from_pandas=True) for column in np.ascontiguousarray(values.T)]
        return pa.StructArray.from_arrays(columns, task.names)

    scores, chosen, names = judgement.scores, judgement.chosen, pa.array([*task.names, task.none_label], pa.string())
    if task.multi_label:
        chosen = np.column_stack([chosen, ~chosen.any(1) & (task.none_label is not None)])
        offsets = pa.array(np.concatenate([[0], np.cumsum(chosen.sum(1))]), pa.int32())
        columns = [pa.ListArray.from_arrays(offsets, names.take(chosen.nonzero()[1]))]
    else:
        best = chosen.argmax(1)
        columns = [
            names.take(pa.array(best, mask=~chosen.any(1))),
            pa.array(scores[np.arange(len(best)), best], from_pandas=True),
        ]
    columns.append(by_label(scores, pa.float32()))

    statuses = np.where(judgement.truncated, "truncated", "ok").tolist()
    premises = pa.array([None if isinstance(row, str) else row for row in rows], pa.int32())
    columns = [column.take(premises) for column in columns]
    columns.append(pa.array([row if isinstance(row, str) else statuses[row] for row in rows], pa.string()))
    if (decided_by := judgement.decided_by) is not None:
        columns.append(
            (by_label(decided_by, pa.string()) if task.multi_label else pa.array(decided_by, pa.string())).take(
                premises
            )
        )
    return pa.RecordBatch.from_arrays(columns, schema=schema)
