"""What the formats with typed columns share: partition columns, and refusals that name the file."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import Self

from betahat.data.batch import Kind, Request
from betahat.numerics import tuning
from betahat.sources.files.listing import File
from betahat.sources.files.partitions import Partitions
from betahat.sources.files.source import FileReader, FileSource
from betahat.sources.names import locate_columns
from betahat.sources.pieces import FrameSample, Piece, Pieces
from betahat.sources.tables.column import Column
from betahat.sources.tables.frames import Frame


class TypedReader(ABC):
    """A `FileReader`, from a file's schema and its rows as they are stored."""

    format_name: str

    def __init__(self, file: File, partitions: Partitions, threads: int | None) -> None:
        self.file, self.name, self.threads = file, file.name, threads
        self._partitions = partitions

    @abstractmethod
    def schema(self) -> Frame:
        """A frame with the file's columns and types. It needs no rows."""

    @abstractmethod
    def stored_pieces(self, names: list[str], rows: int) -> Pieces:
        """The named columns, all of which are in the file itself."""

    def count_rows(self) -> int | None:
        return None

    @staticmethod
    def batch_rows(rows: int) -> int:
        """The rows of a batch, from the `rows` that a table in memory would have."""
        return rows

    @cached_property
    def _schema(self) -> Frame:
        with self.file.reading(self.format_name):
            return self.schema()

    @cached_property
    def columns(self) -> tuple[str, ...]:
        stored = self._schema.names
        return (*stored, *(key for key in dict(self.file.partitions) if key not in stored))

    @property
    def index_columns(self) -> frozenset[str]:
        return self._schema.index_columns

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        frame = Frame(self.columns, self._schema.size, self._sample_column)
        with self.file.reading(self.format_name):
            return FrameSample(frame, self.name).kinds(names)

    def _sample_column(self, name: str, position: int) -> Column:
        if position < len(self._schema.names):
            return self._schema.column(name, position)
        return self._partitions.column(self.file, name, 1)

    def estimate_rows(self) -> int | None:
        with self.file.reading(self.format_name):
            return self.count_rows()

    def pieces(self, request: Request, kinds: Mapping[str, Kind], rows: int) -> Pieces:
        positions = locate_columns(request.names, self.columns, self.name)
        stored = [name for name, at in positions.items() if at < len(self._schema.names)]
        with self.file.reading(self.format_name), closing(self.stored_pieces(stored, rows)) as own:
            for piece in own:
                yield Piece(piece.size, partial(self._read, piece, request.names), piece.place)

    def _read(self, piece: Piece, names: Sequence[str]) -> Mapping[str, Column]:
        with self.file.reading(self.format_name):
            own = piece.read()
        return {
            name: own[name] if name in own else self._partitions.column(self.file, name, piece.size)
            for name in names
        }


class TypedSource(FileSource):
    def __init__(self, files: Sequence[File], reader_class: type[TypedReader]) -> None:
        super().__init__(files)
        self._reader_class, self._partitions = reader_class, Partitions(files)
        self._first: FileReader | None = None  # its schema is asked for several times

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_first": None}

    def using(self, threads: int | None, progress: bool | None) -> Self:
        configured = super().using(threads, progress)
        configured._first = None
        return configured

    def open(self, file: File) -> FileReader:
        return self._reader_class(file, self._partitions, self.threads)

    def reader(self, position: int, names: Sequence[str]) -> FileReader:
        if position:
            return self.open(self.files[position])
        self._first = self._first or self.open(self.files[0])
        return self._first

    def batch_rows(self) -> int:
        most = self._reader_class.batch_rows(super().batch_rows())
        rows = self.rows or 0
        if rows < 2 or not tuning.worth_threading(rows, tuning.EXACT_COST * self.width, 0):
            return most
        batches = 2 * max(round(rows / (2 * most)), 1)  # an even number, for the threads
        return max(rows // batches, 1)
