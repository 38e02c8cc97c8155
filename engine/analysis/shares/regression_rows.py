"""The corpus with the columns that `ppi_py` and R's `dsl` take."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from engine.analysis.shares.classified import Classified
from engine.analysis.shares.correction import Coded
from engine.io import Table, take, writer_for, writing
from export.errors import UsageError


def write_regression_rows(path: Path, corpus: Classified, places: np.ndarray, coded: Coded, rows: int) -> None:
    source, names, writer = corpus.source, corpus.task.names, writer_for(path)
    scores = f"{corpus.column.removesuffix('prediction')}scores"
    kept = [item for item in source.schema if item.name.partition(".")[0] != scores]
    new = {"is_coded": pa.int8(), "sample_probability": pa.float64()}
    new |= {f"coded_{name}": pa.int8() for name in names} | {f"score_{name}": pa.float32() for name in names}
    if taken := new.keys() & {item.name for item in kept}:
        raise UsageError(f"The input already has a column {min(taken)!r}, which -o would add. Rename it.")
    schema, order = pa.schema([*kept, *new.items()]), np.argsort(places)
    # Their weights add up to the corpus, as both libraries assume.
    probabilities = np.minimum(coded.probabilities * (1 / coded.probabilities).sum() / rows, 1)

    def batches() -> Iterator[pa.RecordBatch]:
        start = 0
        for batch, block in corpus.batches():
            row = order[np.minimum(np.searchsorted(places[order], block.places), len(order) - 1)]
            is_coded = places[row] == block.places
            own = take(pa.table(batch).select([item.name for item in kept]), block.places - start)
            columns = [
                *(column.combine_chunks().cast(item.type) for column, item in zip(own.columns, kept, strict=True)),
                is_coded.astype(np.int8),
                np.where(is_coded, probabilities[row], len(places) / rows),
                *(pa.array(column.astype(np.int8), mask=~is_coded) for column in coded.truth[row].T),
                *block.scores.T,
            ]
            yield pa.record_batch(columns, schema)
            start += len(batch)

    writer.check(source.select([item.name for item in kept]), len(new))
    with writing(path) as sink:
        writer.write(Table(schema, batches()), sink)
