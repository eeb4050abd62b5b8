"""Data that comes in parts of any size, such as frames or files, gathered into even batches."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate

import numpy as np

from betahat.data.batch import Batch, Kind, Request
from betahat.data.fold import Source
from betahat.data.labels import Labels
from betahat.sources.local import LocalSource, Task, batch_rows
from betahat.sources.names import locate_columns
from betahat.sources.tables.column import Column, PlainColumn, join_labels, make_batch
from betahat.sources.tables.frames import Frame

_MOST_PIECES = 1_000  # in a batch: a piece takes memory however few rows it has


@dataclass(frozen=True, slots=True)
class Place:
    """Where some rows come from, in the user's terms."""

    name: str
    first_row: int = 1  # Python's users count from 0, and other people from 1

    def after(self, rows: int) -> "Place":
        return Place(self.name, self.first_row + rows)

    def where(self, row: int) -> str:
        return f"row {self.first_row + row:,} of {self.name}"


@dataclass(frozen=True, slots=True)
class Piece:
    size: int
    read: Callable[[], Mapping[str, Column]]  # runs in a task
    place: Place


Parts = Generator[tuple[Frame, Place], None, None]
Pieces = Generator[Piece, None, None]


class PiecewiseSource(LocalSource):
    """The first part names the columns, and the first with a value in one decides its kind."""

    def __init__(self) -> None:
        self._found: set[str] = set()
        self._kinds: dict[str, Kind] = {}

    @abstractmethod
    def samples(self, names: Sequence[str]) -> Parts:
        """One frame at least, then any that may show what the named columns hold."""

    @abstractmethod
    def pieces(self, names: Sequence[str], rows: int) -> Pieces:
        """The named columns, in pieces of not many more than `rows` rows."""

    @cached_property
    def _header(self) -> tuple[tuple[str, ...], str]:
        with closing(self.samples(())) as samples:
            frame, place = next(samples)
        return frame.names, place.name

    @property
    def columns(self) -> tuple[str, ...]:
        return self._header[0]

    def find(self, names: Sequence[str]) -> Source:
        self._found.update(locate_columns(names, *self._header))
        return self

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        self.find(names)
        unsettled = [name for name in names if name not in self._kinds]
        if unsettled:
            with closing(self.samples(tuple(unsettled))) as samples:
                for frame, place in samples:
                    for name, column in frame.select(unsettled, place.name).items():
                        if not column.is_blank():
                            self._kinds[name] = column.kind
                            unsettled.remove(name)
                    if not unsettled:
                        break
        return {name: self._kinds.setdefault(name, "number") for name in names}

    def batch_rows(self) -> int:
        return batch_rows(self.history.fix_width(len(self._found)))

    def tasks(self, request: Request) -> Iterator[Task]:
        kinds, rows = self.kinds(request.names), self.batch_rows()
        with closing(self.pieces(request.names, rows)) as pieces:
            yield from batch_tasks(pieces, rows, request, kinds)


def batch_tasks(
    pieces: Iterable[Piece], rows: int, request: Request, kinds: Mapping[str, Kind]
) -> Iterator[Task]:
    """One task at least, each of which joins pieces into a batch of about `rows` rows."""
    for group in _gather(pieces, rows):
        yield partial(_batch, group, request, kinds)


def cut(parts: Parts, names: Sequence[str], rows: int, copy: bool = False) -> Pieces:
    """Pieces that fill batches exactly, so that the sizes of the parts change no result."""
    room = rows
    with closing(parts):
        for frame, place in parts:
            columns, start = frame.select(names, place.name) if frame.size else {}, 0
            while start < frame.size:
                size = min(room, frame.size - start)
                piece = columns
                if size < frame.size:
                    piece = {name: column[start : start + size] for name, column in piece.items()}
                if copy:
                    piece = {name: column.copy() for name, column in piece.items()}
                yield Piece(size, piece.copy, place.after(start))
                start, room = start + size, room - size or rows


def _gather(pieces: Iterable[Piece], rows: int) -> Iterator[list[Piece]]:
    group: list[Piece] = []
    size = total = 0
    for piece in pieces:
        group.append(piece)
        size, total = size + piece.size, total + piece.size
        if size >= rows or len(group) == _MOST_PIECES:
            yield group
            group, size = [], 0
    if group or not total:
        yield group


def _batch(pieces: list[Piece], request: Request, kinds: Mapping[str, Kind]) -> Batch:
    if not pieces:
        nothing = dict.fromkeys(kinds, PlainColumn("number", np.empty(0)))
        return make_batch(nothing, 0, request, kinds, Place("the data").where)
    batches = [
        make_batch(piece.read(), piece.size, request, kinds, piece.place.where) for piece in pieces
    ]
    if len(batches) == 1:
        return batches[0]
    starts = list(accumulate((piece.size for piece in pieces), initial=0))
    values = {name: _join([batch.values[name] for batch in batches]) for name in request.values}
    labels = {
        name: join_labels([batch.labels[name] for batch in batches]) for name in request.labels
    }
    where = partial(_where, starts, [piece.place for piece in pieces])
    return Batch(starts[-1], values, labels, where)


def _join(parts: list) -> np.ndarray | Labels:
    return join_labels(parts) if isinstance(parts[0], Labels) else np.concatenate(parts)


def _where(starts: list[int], places: list[Place], row: int) -> str:
    position = bisect_right(starts, row) - 1
    return places[position].where(row - starts[position])
