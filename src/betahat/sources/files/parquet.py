"""Parquet files, a few row groups or a part of one at a time."""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from betahat.sources.files.listing import File
from betahat.sources.files.stored import Choose, StoredSource
from betahat.sources.pieces import Piece, Pieces, Place
from betahat.sources.tables.arrow import empty_table
from betahat.sources.tables.column import Column
from betahat.sources.tables.frames import Frame, arrow_frame

# By default pyarrow holds every column chunk that it has read, which is the whole file.
_BOUNDED = {"pre_buffer": False, "buffer_size": 1 << 20, "page_checksum_verification": True}


class ParquetSource(StoredSource):
    format_name = "Parquet"

    def sample_of(self, file: File) -> Frame:
        with file.open() as stored:
            return arrow_frame(empty_table(pq.ParquetFile(stored).schema_arrow))

    def rows_of(self, file: File) -> int:
        with file.open() as stored:
            return pq.ParquetFile(stored).metadata.num_rows

    def batch_rows(self) -> int:
        return super().batch_rows() // 2  # each batch in flight owns its memory, unlike a view

    def pieces_of(self, file: File, choose: Choose, rows: int) -> Pieces:
        with file.open() as stored:
            footer = pq.ParquetFile(stored)
            schema, metadata = footer.schema_arrow, footer.metadata
        names = choose(schema.names)
        texts = [n for n in names if schema.field(n).type in (pa.string(), pa.large_string())]
        options = {"metadata": metadata, "read_dictionary": texts, **_BOUNDED}
        place = Place(file.name)
        for groups, size in _runs(metadata, rows):
            if size <= 3 * rows:
                yield Piece(size, partial(_read, file, options, groups, names), place)
            else:
                even = -(-size // (size // rows))  # leaves no short piece to be joined by copying
                yield from self._split(file, options, groups, names, even, place)
            place = place.after(size)

    def _split(
        self,
        file: File,
        options: dict[str, Any],
        groups: list[int],
        names: list[str],
        rows: int,
        place: Place,
    ) -> Pieces:
        """A large row group can be decoded only in order, so its columns share the threads."""
        with file.open() as stored:
            reader = pq.ParquetFile(stored, **options)
            for batch in reader.iter_batches(rows, groups, names, use_threads=self.threads != 1):
                yield Piece(batch.num_rows, partial(arrow_frame(batch).select, names), place)
                place = place.after(batch.num_rows)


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
