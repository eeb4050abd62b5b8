"""A query in an unknown dialect, which is run once, as it is written, into a temporary file.

It cannot be nested to take a sample, and a cursor left open between the look at its columns and
the pass would block the connection if the formula were then refused.
"""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import cached_property, partial

from betahat.data.batch import Request
from betahat.errors import BetahatError
from betahat.sources.database.drivers import Frames, query_failures
from betahat.sources.pieces import (
    Pieces,
    PiecewiseSource,
    Place,
    Samples,
    cut,
    placed,
    samples_of,
)
from betahat.sources.spool import PickleFile, Span
from betahat.sources.tables.column import Column
from betahat.sources.tables.frames import Frame

RESULT = Place("the query's result")


class StoredResult(PiecewiseSource):
    is_query = True

    def __init__(self, query: str, fetch: Callable[[str], Frames]) -> None:
        super().__init__()
        self._query, self._fetch = query, fetch

    @cached_property
    def _frames(self) -> list[Frame]:
        file, frames = PickleFile(), []
        with query_failures(), closing(self._fetch(self._query)) as fetched:
            for frame in fetched:
                spans = [file.write(_kept(frame, at)) for at in range(len(frame.names))]
                frames.append(Frame(frame.names, frame.size, partial(_read, file, spans)))
        return frames

    @property
    def rows(self) -> int:
        return sum(frame.size for frame in self._frames)

    def kept(self, request: Request) -> "StoredResult":
        return self

    def samples(self, names: Sequence[str]) -> Samples:
        return samples_of(placed(self._frames, RESULT))

    def batch_rows(self) -> int:
        return super().batch_rows() // 4  # a fetched value is often a whole Python object

    def pieces(self, request: Request, rows: int) -> Pieces:
        return cut(placed(self._frames, RESULT), request.names, rows)


def _kept(frame: Frame, position: int) -> Column | BetahatError:
    """A column, or its refusal, which matters only if the model uses the column."""
    try:
        return frame.column(frame.names[position], position)
    except BetahatError as refusal:
        return refusal


def _read(file: PickleFile, spans: list[Span], _name: str, position: int) -> Column:
    column = file.read(spans[position])
    if isinstance(column, BetahatError):
        raise column
    return column
