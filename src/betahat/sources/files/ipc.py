"""Arrow IPC, in its file (Feather) and stream layouts."""

from collections.abc import Iterator
from typing import Any

import pyarrow as pa

from betahat.sources.files.typed import TypedReader
from betahat.sources.pieces import Pieces, aligned, cut
from betahat.sources.tables.arrow import empty_table
from betahat.sources.tables.frames import Frame, arrow_frame
from betahat.sources.tables.streams import continuous

_END_OF_STREAM = b"\xff\xff\xff\xff\0\0\0\0"


class IpcReader(TypedReader):
    format_name = "Arrow IPC"
    batch_rows = staticmethod(aligned)

    def schema(self) -> Frame:
        with self.file.open() as stored:
            return arrow_frame(empty_table(_open(stored).schema))

    def stored_pieces(self, names: list[str], rows: int) -> Pieces:
        options = pa.ipc.IpcReadOptions(
            included_fields=sorted(map(self.columns.index, names)), use_threads=self.threads != 1
        )
        with self.file.open() as stored:
            yield from cut(continuous(_batches(_open(stored, options)), self.name), names, rows)


def _open(stored: Any, options: Any = None) -> Any:
    if stored.read_at(6, 0) == b"ARROW1":
        return pa.ipc.open_file(stored, options=options)
    # A stream that was cut between two batches would otherwise read as a shorter one.
    if stored.read_at(8, max(stored.size() - 8, 0)) != _END_OF_STREAM:
        raise EOFError("the end-of-stream marker is missing")
    stored.seek(0)
    return pa.ipc.open_stream(stored, options=options)


def _batches(reader: Any) -> Iterator[pa.RecordBatch]:
    batches = reader
    if isinstance(reader, pa.ipc.RecordBatchFileReader):
        batches = map(reader.get_batch, range(reader.num_record_batches))
    for batch in batches:
        batch.validate(full=True)  # the reader takes offsets and indices on trust
        yield _without_unread_columns(batch)


def _without_unread_columns(batch: pa.RecordBatch) -> pa.RecordBatch:
    """A copy, if its columns are a small part of a buffer that they would keep alive."""
    buffers = (buffer for column in batch.columns for buffer in column.buffers() if buffer)
    whole = max((buffer.parent.size for buffer in buffers if buffer.parent), default=0)
    if whole <= 2 * batch.get_total_buffer_size():
        return batch
    copies = [pa.concat_arrays([column]) for column in batch.columns]
    return pa.RecordBatch.from_arrays(copies, schema=batch.schema)
