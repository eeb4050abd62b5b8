"""Data that comes in parts of any size, such as frames or files, gathered into even batches."""

from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import accumulate
from typing import Any, Protocol

import numpy as np

from betahat.data.batch import Batch, Kind, Request
from betahat.data.fold import Source
from betahat.data.labels import Labels
from betahat.data.spelling import Separators
from betahat.data.zones import join_with_zones
from betahat.numerics import tuning
from betahat.sources.local import LocalSource, Task, batch_rows
from betahat.sources.names import locate_columns
from betahat.sources.spool import Spool
from betahat.sources.tables.column import Column, PlainColumn, join_labels, make_batch
from betahat.sources.tables.frames import Frame


@dataclass(frozen=True, slots=True)
class Place:
    """Where some rows come from, in the user's terms."""

    name: str
    first_row: int = 1  # 0 in a frame, as Python counts, and 1 in a file or a query

    def after(self, rows: int) -> "Place":
        return Place(self.name, self.first_row + rows)

    def where(self, row: int) -> str:
        return f"row {self.first_row + row:,} of {self.name}"


@dataclass(frozen=True, slots=True)
class Piece:
    """Consecutive rows, read in a task and joined with their neighbours into a batch."""

    size: int
    read: Callable[[], Mapping[str, Column]]
    place: Place


Parts = Generator[tuple[Frame, Place], None, None]
Pieces = Generator[Piece, None, None]


class PartSample(Protocol):
    """Enough of one frame or file to tell its columns and what they hold."""

    @property
    def name(self) -> str:
        """The frame or file, as messages call it."""

    @property
    def columns(self) -> tuple[str, ...]: ...

    @property
    def index_columns(self) -> frozenset[str]:
        """Those of the columns that name the rows, and are read only if they are asked for."""

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        """The kind of each named column that has a value here."""


@dataclass(frozen=True, slots=True)
class FrameSample:
    frame: Frame
    name: str

    @property
    def columns(self) -> tuple[str, ...]:
        return self.frame.names

    @property
    def index_columns(self) -> frozenset[str]:
        return self.frame.index_columns

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        columns = self.frame.select(names, self.name)
        return {name: column.kind for name, column in columns.items() if not column.is_blank()}


Samples = Generator[PartSample, None, None]


def placed(frames: Iterable[Frame], place: Place) -> Parts:
    """Consecutive frames of one table, each with its place."""
    for frame in frames:
        yield frame, place
        place = place.after(frame.size)


def samples_of(parts: Parts) -> Samples:
    with closing(parts):
        for frame, place in parts:
            yield FrameSample(frame, place.name)


class PiecewiseSource(LocalSource):
    """The first sample names the columns, and the first with a value in one decides its kind."""

    def __init__(self) -> None:
        self._found: set[str] = set()
        self._kinds: dict[str, Kind] = {}

    @abstractmethod
    def samples(self, names: Sequence[str]) -> Samples:
        """One sample at least, then any that may show what the named columns hold."""

    @abstractmethod
    def pieces(self, request: Request, rows: int) -> Generator[Piece | Task, None, None]:
        """The requested columns, in pieces of not many more than `rows` rows.

        Text, whose rows are counted only as they are parsed, gives tasks for whole batches.
        """

    @cached_property
    def _header(self) -> tuple[tuple[str, ...], str, frozenset[str]]:
        with closing(self.samples(())) as samples:
            first = next(samples)
        return first.columns, first.name, first.index_columns

    @property
    def columns(self) -> tuple[str, ...]:
        columns, _, index = self._header
        return tuple(name for name in columns if name not in index or name in self._found)

    @property
    def headings(self) -> tuple[str, ...]:
        """Every column as the data names it, though a name be empty or repeated."""
        return self._header[0]

    @property
    def separators(self) -> Separators | None:
        """Of a delimited file, whose verbatim cells are all text."""
        return None

    def find(self, names: Sequence[str]) -> Source:
        self._found.update(locate_columns(names, *self._header[:2]))
        return self

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        unsettled = [name for name in names if name not in self._kinds]
        if unsettled:
            self._found.update(unsettled)
            with closing(self.samples(tuple(unsettled))) as samples:
                for sample in samples:
                    self._kinds.update(sample.kinds(unsettled))
                    unsettled = [name for name in unsettled if name not in self._kinds]
                    if not unsettled:
                        break
        return {name: self._kinds.setdefault(name, "number") for name in names}

    def kept(self, request: Request) -> Source:
        return self if self.replayable and not self.is_query else Spool(self, request)

    @property
    def width(self) -> int:
        """The number of columns by which batches are sized."""
        return self.history.fix_width(len(self._found))

    def batch_rows(self) -> int:
        return batch_rows(self.width)

    def tasks(self, request: Request) -> Iterator[Task]:
        self._found.update(request.verbatim)
        kinds, rows = self.kinds(request.interpreted), self.batch_rows()
        with closing(self.pieces(request, rows)) as pieces:
            yield from batch_tasks(pieces, rows, request, kinds)


def aligned(rows: int) -> int:
    """The most rows, up to `rows`, that divide the record batches of Feather and of DuckDB.

    A batch that lies within one of those needs no copy.
    """
    return min(1 << (rows.bit_length() - 1), 2**16)


def batch_tasks(
    pieces: Iterable[Piece | Task], rows: int, request: Request, kinds: Mapping[str, Kind]
) -> Iterator[Task]:
    """One task at least, each of which joins pieces into a batch of about `rows` rows."""
    group: list[Piece] = []
    size, any_given = 0, False
    for piece in pieces:
        if not isinstance(piece, Piece):
            yield piece
            any_given = True
            continue
        group.append(piece)
        size += piece.size
        if size >= rows or len(group) == tuning.MOST_PIECES:
            yield partial(_batch, group, request, kinds)
            group, size, any_given = [], 0, True
    if group or not any_given:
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


def _batch(pieces: list[Piece], request: Request, kinds: Mapping[str, Kind]) -> Batch:
    if not pieces:
        nothing = dict.fromkeys(request.names, PlainColumn("number", np.empty(0)))
        return make_batch(nothing, 0, request, kinds, Place("the data").where)
    batches = [
        make_batch(piece.read(), piece.size, request, kinds, piece.place.where) for piece in pieces
    ]
    if len(batches) == 1:
        return batches[0]
    starts = list(accumulate((piece.size for piece in pieces), initial=0))
    values = {
        name: join_columns([batch.values[name] for batch in batches]) for name in request.values
    }
    labels = {
        name: join_labels([batch.labels[name] for batch in batches]) for name in request.labels
    }
    where = partial(_where, starts, [piece.place for piece in pieces])
    verbatim = [
        _join_verbatim(*parts)
        for parts in zip(request.verbatim, *(batch.verbatim for batch in batches), strict=True)
    ]
    return Batch(starts[-1], values, labels, where, verbatim=verbatim)


def _join_verbatim(name: str, *parts: Any) -> Any:
    import pyarrow as pa

    from betahat.sources.tables.arrow import stacked

    return stacked([pa.table([part], [name]) for part in parts]).column(0)


def join_columns(parts: list) -> np.ndarray | Labels:
    """Consecutive batches' values of one column, end to end."""
    if isinstance(parts[0], Labels):
        return join_labels(parts)
    return join_with_zones(parts)


def _where(starts: list[int], places: list[Place], row: int) -> str:
    position = bisect_right(starts, row) - 1
    return places[position].where(row - starts[position])
