"""Turns predictions into the output's new columns."""

from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from engine.predict import Job, Passage, Predictions
from engine.task import Task


def result_schema(job: Job) -> pa.Schema:
    return _schema(
        tuple(job.task.names),
        job.task.multi_label,
        job.settings.prefix,
        bool(job.settings.agreement or job.task.has_rules),
        job.settings.explain,
    )


@lru_cache(maxsize=16)
def _schema(names: tuple[str, ...], multi_label: bool, prefix: str, staged: bool, explained: bool) -> pa.Schema:
    def by_label(kind: pa.DataType) -> pa.DataType:
        return pa.struct([(name, kind) for name in names])

    types = (
        {"prediction": pa.list_(pa.string())}
        if multi_label
        else {"prediction": pa.string(), "confidence": pa.float32()}
    )
    types |= {"scores": by_label(pa.float32()), "prediction_status": pa.string()}
    if staged:
        types["decided_by"] = by_label(pa.string()) if multi_label else pa.string()
    if explained:
        span = {"text": pa.string(), "start": pa.int32(), "end": pa.int32()}
        types["evidence"] = pa.list_(pa.struct({"label": pa.string()} | span)) if multi_label else pa.struct(span)
    return pa.schema([(prefix + name, kind) for name, kind in types.items()])


def result_batch(
    task: Task,
    predictions: Predictions,
    unknown: np.ndarray,
    evidence: dict[tuple[int, int], Passage] | None,
    rows: list[int | str],
    schema: pa.Schema,
) -> pa.RecordBatch:
    """`unknown` marks the premises that are mostly unknown tokens. `rows` holds each row's premise, or its status."""

    def by_label(values: np.ndarray, kind: pa.DataType) -> pa.Array:
        columns = [pa.array(column, kind, from_pandas=True) for column in np.ascontiguousarray(values.T)]
        return pa.StructArray.from_arrays(columns, task.names)

    scores, chosen, names = (
        predictions.scores,
        predictions.chosen,
        pa.array([*task.names, task.none_label], pa.string()),
    )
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

    statuses = np.select([unknown, predictions.truncated], ["unknown_tokens", "truncated"], "ok").tolist()
    premises = pa.array([None if isinstance(row, str) else row for row in rows], pa.int32())
    columns = [column.take(premises) for column in columns]
    columns.append(pa.array([row if isinstance(row, str) else statuses[row] for row in rows], pa.string()))
    if any(name.endswith("decided_by") for name in schema.names[-2:]):
        decided_by = predictions.decided_by
        columns.append(
            (by_label(decided_by, pa.string()) if task.multi_label else pa.array(decided_by, pa.string())).take(
                premises
            )
        )
    if evidence is not None:
        found: list[list[dict[str, Any]]] = [[] for _ in scores]
        for (premise, label), span in evidence.items():
            found[premise].append({"label": task.names[label]} | span._asdict())
        values = found if task.multi_label else [next(iter(spans), None) for spans in found]
        columns.append(pa.array(values, schema.types[-1]).take(premises))
    return pa.RecordBatch.from_arrays(columns, schema=schema)
