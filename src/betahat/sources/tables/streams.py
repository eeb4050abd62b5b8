"""Frames that come one after another: lists, generators, Arrow streams and lazy polars queries."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from typing import Any

from betahat.data.batch import Request
from betahat.errors import BetahatError
from betahat.sources.local import already_read
from betahat.sources.names import locate_columns
from betahat.sources.pieces import (
    FrameSample,
    Parts,
    Pieces,
    PiecewiseSource,
    Place,
    Samples,
    cut,
    placed,
    samples_of,
)
from betahat.sources.tables.frames import as_frame
from betahat.sources.tables.iterators import Resumable
from betahat.sources.tables.libraries import check_polars


def numbered(items: Iterable[Any]) -> Parts:
    """Each frame with its place, which messages give by the frame's number."""
    for number, item in enumerate(items):
        frame = as_frame(item)
        if frame is None:
            raise BetahatError(
                f"Item {number:,} of the data is a {type(item).__name__}, not a frame. Each item "
                "must be a pandas, polars or Arrow table, or a dict of arrays. Join Dask or Spark "
                "frames into one first."
            )
        yield frame, Place(f"frame {number:,} (counting from 0)", 0)


def continuous(items: Iterable[Any], name: str) -> Parts:
    """Each frame with its place, which messages give as a row of the one table `name`."""
    return placed((frame for frame, _ in numbered(items)), Place(name))


class FrameList(PiecewiseSource):
    in_memory = True
    checksum = "sample"

    def __init__(self, items: Sequence[Any]) -> None:
        super().__init__()
        if not items:
            raise BetahatError("The data is an empty list. Give it one frame or path at least.")
        parts = list(numbered(items))
        self._parts = [part for part in parts if part[0].size] or parts

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds only the columns that were used."""
        used = sorted(self._found) or self.columns
        return vars(self) | {"_parts": [(frame.only(used), place) for frame, place in self._parts]}

    @property
    def rows(self) -> int:
        return sum(frame.size for frame, _ in self._parts)

    @property
    def index(self) -> Any:
        first, *rest = indexes = [frame.index for frame, _ in self._parts]
        return None if any(index is None for index in indexes) else first.append(rest)

    def samples(self, names: Sequence[str]) -> Samples:
        return samples_of(part for part in self._parts)

    def pieces(self, request: Request, rows: int) -> Pieces:
        return cut((part for part in self._parts), request.names, rows)


class FrameStream(PiecewiseSource):
    """`place` gives each item its frame and its place, as `numbered` does."""

    replayable = False

    def __init__(self, items: Resumable, place: Callable[[Iterable[Any]], Parts]) -> None:
        super().__init__()
        self._items, self._place = items, place

    def samples(self, names: Sequence[str]) -> Samples:
        if self._items.drained:
            raise already_read()
        first = None
        for first in self._place(self._items.preview()):
            if first[0].size:
                break
        if first is None:
            raise BetahatError(
                "The stream gave no rows. It may have been used before, as a generator or an "
                "Arrow reader can be read only once. Make a new one."
            )
        yield FrameSample(first[0], first[1].name)

    def pieces(self, request: Request, rows: int) -> Pieces:
        # The producer may refill its buffers as soon as it is asked for more.
        return cut(self._place(self._items.drain()), request.names, rows, copy=True)


def arrow_stream(data: Any) -> FrameStream:
    # A reader goes on from where it was left. Anything else starts each of its streams afresh.
    owner = data if hasattr(data, "read_next_batch") or isinstance(data, Iterator) else None
    items = Resumable(_record_batches(data), owner)
    return FrameStream(items, partial(continuous, name="the stream"))


def _record_batches(data: Any) -> Iterator[Any]:
    import pyarrow as pa

    try:
        yield from pa.RecordBatchReader.from_stream(data)
    except (pa.ArrowException, OSError) as error:
        raise BetahatError(
            f"The {type(data).__name__} cannot be read as an Arrow stream of named columns: {error}"
        ) from error


class PolarsQuery(PiecewiseSource):
    is_query = True
    checksum = "all"
    _NAME = "the LazyFrame"

    def __init__(self, query: Any) -> None:
        super().__init__()
        check_polars((1, 34), "Reading a LazyFrame")
        self._query = query

    @contextmanager
    def _running(self) -> Iterator[Any]:
        import polars as pl

        try:
            yield pl
        except (pl.exceptions.PolarsError, OSError) as error:
            raise BetahatError(f"polars cannot run the LazyFrame: {error}") from error

    @cached_property
    def _empty(self) -> Any:
        with self._running() as pl:
            return pl.DataFrame(schema=self._query.collect_schema())

    def samples(self, names: Sequence[str]) -> Samples:
        return samples_of(continuous([self._empty], self._NAME))

    def batch_rows(self) -> int:
        return super().batch_rows() // 2  # each batch in flight owns its memory, unlike a view

    def _frames(self, names: Sequence[str], rows: int) -> Iterator[Any]:
        # By position, since polars takes some names for patterns.
        positions = list(locate_columns(names, self.columns).values()) or [0]
        with self._running() as pl:
            yield from self._query.select(pl.nth(positions)).collect_batches(chunk_size=rows)

    def pieces(self, request: Request, rows: int) -> Pieces:
        return cut(continuous(self._frames(request.names, rows), self._NAME), request.names, rows)
