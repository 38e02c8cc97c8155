"""How large rows really are. `nbytes` counts the whole buffer behind a slice of a dictionary or a view."""

import re
from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pyarrow as pa

SLICE_BYTES = 32 << 20
SMALL_DICTIONARY_BYTES = 1 << 18


def decoded_bytes(batch: pa.RecordBatch) -> int:
    return int(_row_bytes(batch).sum())


def slices(batch: pa.RecordBatch, rows: int) -> Iterator[pa.RecordBatch]:
    """Of at most `rows` rows, and of bounded size once decoded."""
    for start in range(0, len(batch), rows):
        some = batch.slice(start, rows)
        edges = np.flatnonzero(np.diff(np.cumsum(_row_bytes(some)) // SLICE_BYTES)) + 1
        yield from (some[first:end] for first, end in pairwise([0, *edges.tolist(), len(some)]))


def compact(batch: pa.RecordBatch) -> pa.RecordBatch:
    """With large dictionaries cut down to the values in use. Parquet would write them whole in each row group."""
    for index in _indirect_columns(batch.schema):
        batch = batch.set_column(index, batch.schema.field(index), _compact(batch.column(index)))
    return batch


def _compact(array: pa.Array) -> pa.Array:
    kind = array.type
    if pa.types.is_dictionary(kind) and not kind.ordered and array.dictionary.nbytes > SMALL_DICTIONARY_BYTES:
        used = array.indices.dictionary_encode()
        return pa.DictionaryArray.from_arrays(
            used.indices.cast(kind.index_type), array.dictionary.take(used.dictionary)
        )
    if pa.types.is_struct(kind) and _is_indirect(kind):
        children = [_compact(array.field(index)) for index in range(kind.num_fields)]
        return pa.StructArray.from_arrays(children, fields=list(kind), mask=array.is_null())
    if _is_list(kind) and _is_indirect(kind):
        offsets = array.offsets.to_numpy()
        values = _compact(array.values[offsets[0] : offsets[-1]])
        return type(array).from_arrays(offsets - offsets[0], values, kind, mask=array.is_null())
    return array


def _row_bytes(batch: pa.RecordBatch) -> np.ndarray:
    """[rows]. Ordinary columns count with their mean."""
    indirect = _indirect_columns(batch.schema)
    plain = batch.select([index for index in range(batch.num_columns) if index not in indirect]) if indirect else batch
    sizes = np.full(len(batch), plain.nbytes // max(len(batch), 1))
    return sum((_sizes(batch.column(index)) for index in indirect), sizes)


def _sizes(array: pa.Array) -> np.ndarray:
    import pyarrow.compute as pc

    kind = array.type
    if pa.types.is_dictionary(kind):
        return pa.array(_sizes(array.dictionary)).take(array.indices).fill_null(0).to_numpy() + 4
    if kind in (pa.string_view(), pa.binary_view()) and len(array):  # each view starts with its length
        lengths = np.frombuffer(array.buffers()[1], np.int32, 4 * len(array), 16 * array.offset)[::4]
        return np.where(array.is_valid().to_numpy(zero_copy_only=False), lengths, 0).astype(np.int64) + 16
    if kind in (pa.string(), pa.large_string(), pa.binary(), pa.large_binary()):
        return pc.binary_length(array).fill_null(0).to_numpy().astype(np.int64)
    if pa.types.is_struct(kind):
        return sum(map(_sizes, array.flatten()), np.zeros(len(array), np.int64))
    if _is_list(kind):
        offsets = array.offsets.to_numpy()
        return np.diff(np.cumsum(np.append(0, _sizes(array.values[offsets[0] : offsets[-1]])))[offsets - offsets[0]])
    return np.full(len(array), array.nbytes // max(len(array), 1))


def _indirect_columns(schema: pa.Schema) -> list[int]:
    return [index for index, kind in enumerate(schema.types) if _is_indirect(kind)]


def _is_indirect(kind: pa.DataType) -> bool:
    if kind.num_fields:  # its name is quicker to search than 10,000 labels' fields
        return bool(re.search(r"dictionary<|_view\b", str(kind)))
    return pa.types.is_dictionary(kind) or pa.types.is_string_view(kind) or pa.types.is_binary_view(kind)


def _is_list(kind: pa.DataType) -> bool:
    return pa.types.is_list(kind) or pa.types.is_large_list(kind)
