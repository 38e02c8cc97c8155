"""Parquet and Arrow IPC."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from engine.io.source import BATCH_BYTES, BATCH_ROWS, File, Source

# Without these a whole row group, and all earlier ones, would stay in memory.
STREAMING = {"pre_buffer": False, "buffer_size": 1 << 20}


def read_parquet(file: File) -> Source:
    def batches() -> Iterator[pa.RecordBatch]:
        with file.store.open() as stream:
            reader = pq.ParquetFile(stream, **STREAMING)
            for index in range(reader.num_row_groups):
                rows = min(BATCH_ROWS, 1 + int(BATCH_BYTES / _row_bytes(stream, reader.metadata, index)))
                yield from reader.iter_batches(rows, [index], use_threads=False)

    with file.store.open() as stream:
        reader = pq.ParquetFile(stream)
        return Source(reader.schema_arrow, reader.metadata.num_rows, batches)


def _row_bytes(stream: pa.NativeFile, metadata: pq.FileMetaData, index: int) -> float:
    """What a row of that group may weigh. A text that is stored once, in a dictionary, can be in every row."""
    group = metadata.row_group(index)
    size = max(group.total_byte_size, 1) / max(group.num_rows, 1)
    for number in range(group.num_columns if group.num_rows else 0):
        column = group.column(number)
        is_large = column.total_uncompressed_size > BATCH_BYTES / min(BATCH_ROWS, group.num_rows)
        if column.physical_type == "BYTE_ARRAY" and column.has_dictionary_page and is_large:
            reader = pq.ParquetFile(stream, metadata=metadata, read_dictionary=[number], **STREAMING).reader
            first = next(reader.iter_batches(1, [index], [number], use_threads=False)).column(0)
            size += (_longest(first) or column.total_uncompressed_size) * column.num_values / group.num_rows
    return size


def _longest(array: pa.Array) -> int | None:
    """Of the values in the dictionary of its one leaf."""
    import pyarrow.compute as pc

    if array.type.num_fields:
        return _longest(array.field(0) if pa.types.is_struct(array.type) else array.values)
    return pc.max(pc.binary_length(array.dictionary)).as_py() if pa.types.is_dictionary(array.type) else None


def read_arrow(file: File) -> Source:
    def batches() -> Iterator[pa.RecordBatch]:
        with file.store.open() as stream:
            reader = _open_ipc(stream)
            is_stream = isinstance(reader, pa.RecordBatchReader)
            yield from reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))

    with file.store.open() as stream:
        return Source(_open_ipc(stream).schema, sum(map(len, batches())), batches)


def _open_ipc(stream: pa.NativeFile) -> pa.RecordBatchFileReader | pa.RecordBatchStreamReader:
    """Both IPC formats go by the name .arrow."""
    magic = stream.read(6)
    stream.seek(0)
    return pa.ipc.open_file(stream) if magic == b"ARROW1" else pa.ipc.open_stream(stream)
