"""Parquet files, a few row groups or a part of one at a time."""

from collections.abc import Iterator, Mapping
from functools import cache, cached_property, partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from betahat.sources.files.listing import File
from betahat.sources.files.typed import TypedReader
from betahat.sources.pieces import Piece, Pieces, Place
from betahat.sources.tables.arrow import empty_table, index_columns, table_column
from betahat.sources.tables.column import Column
from betahat.sources.tables.frames import Frame, arrow_frame

_OPTIONS = {
    "pre_buffer": False,  # or pyarrow holds every column chunk that it has read: the whole file
    "page_checksum_verification": True,
    "coerce_int96_timestamp_unit": "us",  # Spark's; in nanoseconds they wrap past the year 2262
}
# A page that is larger than the buffer is read with no copy, but each remote read is a request.
_LOCAL_BUFFER, _REMOTE_BUFFER = 1 << 14, 1 << 20
_DELTA = frozenset({"DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"})


class ParquetReader(TypedReader):
    format_name = "Parquet"

    @staticmethod
    def batch_rows(rows: int) -> int:
        return -(-rows // 2)  # each batch in flight owns its memory, unlike a view

    @cached_property
    def _footer(self) -> tuple[pa.Schema, pq.FileMetaData]:
        with self.file.open() as stored:
            footer = pq.ParquetFile(stored, **_OPTIONS)
            return footer.schema_arrow, footer.metadata

    def schema(self) -> Frame:
        schema = self._footer[0]
        # Built on demand, since of most files only the names are needed.
        empty = cache(partial(empty_table, schema))
        return Frame(
            tuple(schema.names),
            0,
            lambda name, at: table_column(empty(), name, at),
            index_columns=index_columns(schema),
        )

    def count_rows(self) -> int:
        return self._footer[1].num_rows

    def stored_pieces(self, names: list[str], rows: int) -> Pieces:
        schema, metadata = self._footer
        texts = [n for n in names if schema.field(n).type in (pa.string(), pa.large_string())]
        options = {"metadata": metadata, "read_dictionary": _codable(metadata, texts), **_OPTIONS}
        options["buffer_size"] = _LOCAL_BUFFER if self.file.filesystem is None else _REMOTE_BUFFER
        place = Place(self.name)
        for groups, size in _runs(metadata, rows):
            if size <= 3 * rows and size < metadata.num_rows:
                yield Piece(size, partial(_read, self.file, options, groups, names), place)
            else:
                # Even pieces leave no short one to be joined by copying.
                even = -(-size // (size // rows or 1))
                yield from self._split(options, groups, names, even, place)
            place = place.after(size)

    def _split(
        self, options: dict[str, Any], groups: list[int], names: list[str], rows: int, place: Place
    ) -> Pieces:
        """Pieces of a large row group. It is decoded in order, so its columns share the threads."""
        with self.file.open() as stored:
            reader = pq.ParquetFile(stored, **options)
            for batch in reader.iter_batches(rows, groups, names, use_threads=self.threads != 1):
                yield Piece(batch.num_rows, partial(arrow_frame(batch).select, names), place)
                place = place.after(batch.num_rows)


def _codable(metadata: pq.FileMetaData, texts: list[str]) -> list[str]:
    """The text columns that pyarrow can read straight into codes: all but delta-encoded ones."""
    if not texts:
        return []
    positions = {metadata.schema.column(at).path: at for at in range(metadata.num_columns)}
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    return [
        name
        for name in texts
        if all(_DELTA.isdisjoint(group.column(positions[name]).encodings) for group in groups)
    ]


def _runs(metadata: pq.FileMetaData, rows: int) -> Iterator[tuple[list[int], int]]:
    """Consecutive row groups of about `rows` rows together, and how many they hold."""
    groups: list[int] = []
    size = 0
    for group in range(metadata.num_row_groups):
        groups.append(group)
        size += metadata.row_group(group).num_rows
        if size >= rows:
            yield groups, size
            groups, size = [], 0
    if size:
        yield groups, size


def _read(
    file: File, options: dict[str, Any], groups: list[int], names: list[str]
) -> Mapping[str, Column]:
    with file.open() as stored:
        table = pq.ParquetFile(stored, **options).read_row_groups(groups, names, use_threads=False)
    return arrow_frame(table).select(names)
