"""What the typed file formats share: many files as one table, with their folders' partitions."""

import re
from abc import abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing, suppress
from functools import cached_property, partial

import numpy as np

from betahat.data.batch import Kind
from betahat.data.labels import Labels
from betahat.sources.files.listing import File
from betahat.sources.names import locate_columns
from betahat.sources.pieces import Parts, Piece, Pieces, PiecewiseSource, Place
from betahat.sources.tables.column import CodedColumn, Column
from betahat.sources.tables.frames import Frame
from betahat.sources.tables.objects import label_objects

Choose = Callable[[Sequence[str]], list[str]]

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

# Only spellings that lose nothing: 007 stays text.
_PARTITION_TYPES: list[tuple[Kind, str, Callable[[str], object]]] = [
    ("number", r"0|-?[1-9]\d{0,37}", int),
    ("number", r"-?(0|[1-9]\d{0,14})(\.(0|\d*[1-9]))?", float),
    ("boolean", r"true|false|True|False", lambda text: text.lower() == "true"),
    ("date", r"\d{4}-\d\d-\d\d( \d\d:\d\d:\d\d(\.\d{1,9})?)?", np.datetime64),
]


class StoredSource(PiecewiseSource):
    format_name: str

    def __init__(self, files: Sequence[File]) -> None:
        super().__init__()
        self._files = files

    @abstractmethod
    def sample_of(self, file: File) -> Frame:
        """A frame with the file's columns and types. It needs no rows."""

    @abstractmethod
    def pieces_of(self, file: File, choose: Choose, rows: int) -> Pieces:
        """The file's rows. Given its columns, `choose` says which to read."""

    def rows_of(self, file: File) -> int | None:
        return None

    @cached_property
    def _estimated_rows(self) -> int | None:
        largest = max(self._files, key=lambda file: file.size)
        with largest.reading(self.format_name):
            rows = self.rows_of(largest)
        return rows and rows * sum(file.size for file in self._files) // largest.size

    @property
    def rows(self) -> int | None:
        return self._estimated_rows

    @cached_property
    def _partitions(self) -> dict[str, tuple[Kind, dict[str, int], Labels]]:
        """For each key: its kind, the position of each spelling, and the labels there."""
        spellings: dict[str, dict[str, int]] = {}
        for file in self._files:
            for key, text in file.partitions:
                seen = spellings.setdefault(key, {})
                seen.setdefault(text, len(seen))
        typed = {key: _type_partition(list(seen)) for key, seen in spellings.items()}
        return {key: (kind, spellings[key], labels) for key, (kind, labels) in typed.items()}

    def _partition_column(self, file: File, key: str, size: int) -> Column:
        kind, positions, labels = self._partitions[key]
        return CodedColumn(kind, np.full(size, positions[dict(file.partitions)[key]]), labels)

    def samples(self, names: Sequence[str]) -> Parts:
        for file in self._files:
            with file.reading(self.format_name):
                own = self.sample_of(file)
            column = partial(self._sample_column, file, own)
            yield Frame(_with_partitions(own.names, file), own.size, column), Place(file.name)

    def _sample_column(self, file: File, own: Frame, name: str, position: int) -> Column:
        if position >= len(own.names):
            return self._partition_column(file, name, 1)
        with file.reading(self.format_name):
            return own.column(name, position)

    def pieces(self, names: Sequence[str], rows: int) -> Pieces:
        self._check_unchanged()
        for file in self._files:
            pieces = self.pieces_of(file, partial(_choose, file, names), rows)
            with file.reading(self.format_name), closing(pieces):
                for piece in pieces:
                    yield Piece(piece.size, partial(self._read, file, piece, names), piece.place)
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        for file in self._files:
            file.check_unchanged()

    def _read(self, file: File, piece: Piece, names: Sequence[str]) -> Mapping[str, Column]:
        with file.reading(self.format_name):
            own = piece.read()
        return {
            name: own[name] if name in own else self._partition_column(file, name, piece.size)
            for name in names
        }


def _with_partitions(own: Sequence[str], file: File) -> tuple[str, ...]:
    return (*own, *(key for key in dict(file.partitions) if key not in own))


def _choose(file: File, names: Sequence[str], own: Sequence[str]) -> list[str]:
    """The wanted columns that are in the file itself, and not only in its folder's name."""
    positions = locate_columns(names, _with_partitions(own, file), file.name)
    return [name for name, position in positions.items() if position < len(own)]


def _type_partition(spellings: list[str]) -> tuple[Kind, Labels]:
    texts = [None if text == _NULL_PARTITION else text for text in spellings]
    for kind, pattern, parse in _PARTITION_TYPES:
        if all(text is None or re.fullmatch(pattern, text) for text in texts):
            with suppress(ValueError):  # shaped like a date, but not one
                return kind, label_objects([text and parse(text) for text in texts], kind)
    return "text", label_objects(texts, "text")
