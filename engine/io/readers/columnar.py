"""Parquet and Arrow IPC."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from engine.io.source import BATCH_BYTES, BATCH_ROWS, File, Source


def read_parquet(file: File) -> Source:
    def batches() -> Iterator[pa.RecordBatch]:
        with file.filesystem.open_input_file(file.path) as stream:
            # Without these two settings a whole row group, and all earlier ones, would stay in memory.
            reader = pq.ParquetFile(stream, pre_buffer=False, buffer_size=1 << 20)
            for index in range(reader.num_row_groups):
                group = reader.metadata.row_group(index)
                rows = min(BATCH_ROWS, 1 + BATCH_BYTES * group.num_rows // max(group.total_byte_size, 1))
                yield from reader.iter_batches(rows, [index], use_threads=False)

    with file.filesystem.open_input_file(file.path) as stream:
        reader = pq.ParquetFile(stream)
        return Source(reader.schema_arrow, reader.metadata.num_rows, batches)


def read_arrow(file: File) -> Source:
    def batches() -> Iterator[pa.RecordBatch]:
        with file.filesystem.open_input_file(file.path) as stream:
            reader = _open_ipc(stream)
            is_stream = isinstance(reader, pa.RecordBatchReader)
            yield from reader if is_stream else map(reader.get_batch, range(reader.num_record_batches))

    with file.filesystem.open_input_file(file.path) as stream:
        return Source(_open_ipc(stream).schema, sum(map(len, batches())), batches)


def _open_ipc(stream: pa.NativeFile) -> pa.RecordBatchFileReader | pa.RecordBatchStreamReader:
    """Both IPC formats go by the name .arrow."""
    magic = stream.read(6)
    stream.seek(0)
    return pa.ipc.open_file(stream) if magic == b"ARROW1" else pa.ipc.open_stream(stream)
