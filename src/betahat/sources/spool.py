"""The batches of a first pass, kept so that a stream or a query is read only once."""

import pickle
import tempfile
import threading
import weakref
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import IO, Any, cast

import numpy as np

from betahat.data.batch import Batch, Kind, Request
from betahat.data.fold import Source, State
from betahat.errors import BetahatError
from betahat.numerics import tuning
from betahat.sources.local import LocalSource, Task, UnpicklableSource

Span = tuple[int, int]  # an offset and a length, in bytes
Contents = tuple[Any, ...]  # a batch's values, labels, `left_out` and `verbatim`
Extent = tuple[int, Callable[[], Contents]]  # a batch's rows, and what gives its contents


@contextmanager
def _writing() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BetahatError(
            "This fit reads the rows more than once, so it keeps them in a temporary file, but "
            f"that cannot be written in {tempfile.tempdir}: {error.strerror}. Free some space, or "
            "set the environment variable TMPDIR to a folder that has room."
        ) from error


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # closing flushes, which a full disk refuses again
        file.close()


class PickleFile:
    """A file with no name, so that nothing is left however the process ends."""

    def __init__(self) -> None:
        with _writing():
            self._file = tempfile.TemporaryFile(prefix="betahat-")  # noqa: SIM115
        self._lock = threading.Lock()
        self.close = weakref.finalize(self, _discard, self._file)

    def write(self, value: Any) -> Span:
        with self._lock, _writing():
            offset = self._file.tell()
            pickle.dump(value, self._file, protocol=5)
            self._file.flush()
            return offset, self._file.tell() - offset

    def read(self, span: Span) -> Any:
        return pickle.loads(np.memmap(self._file, np.uint8, "r", *span).data)


class _Store:
    """Keeps batches in memory while there is `room` for their values, and the rest in a file."""

    def __init__(self, room: int) -> None:
        self._room, self._lock = room, threading.Lock()
        self._file: PickleFile | None = None

    def keep(self, batch: Batch) -> Extent:
        contents = dict(batch.values), dict(batch.labels), batch.left_out, batch.verbatim
        with self._lock:
            self._room -= batch.cells
            if self._room >= 0:
                return batch.size, lambda: contents
            self._file = self._file or PickleFile()
        return batch.size, partial(self._file.read, self._file.write(contents))

    def close(self) -> None:
        if self._file:
            self._file.close()


def _read_batch(extent: Extent, first_row: int, request: Request) -> Batch:
    values, labels, left_out, verbatim = extent[1]()
    where = partial(place_in_data, first_row)
    batch = Batch(extent[0], values, labels, where, left_out=left_out, verbatim=verbatim)
    return _narrow(batch, request)


def place_in_data(first_row: int, row: int) -> str:
    return f"row {first_row + row + 1:,} of the data"


def _narrow(batch: Batch, request: Request) -> Batch:
    values = {name: batch.values[name] for name in request.values}
    labels = {name: batch.labels[name] for name in request.labels}
    return replace(batch, values=values, labels=labels)


class Spool(LocalSource):
    def __init__(self, origin: LocalSource, request: Request) -> None:
        self.threads, self.progress = origin.threads, origin.progress
        self._origin = origin
        self._request = request | Request()
        self._extents: list[Extent] = []  # one at least, after a whole pass

    def __reduce_ex__(self, protocol: Any) -> Any:
        return UnpicklableSource, ()

    def find(self, names: Sequence[str]) -> Source:
        if not set(names) <= set(self._request.names):
            self._origin = cast(LocalSource, self._origin.find(names))
        return self

    @property
    def columns(self) -> tuple[str, ...]:
        return self._origin.columns

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        return self._origin.kinds(names)

    @property
    def rows(self) -> int | None:
        return sum(size for size, _ in self._extents) if self._extents else self._origin.rows

    def each_uncut(
        self, request: Request, function: Callable[[Batch], State]
    ) -> Generator[State, None, None]:
        if not self._extents:
            return self._record(request, function)
        if self._request | request == self._request:
            return super().each_uncut(request, function)
        return self._origin.each_uncut(request, function)

    def _record(
        self, request: Request, function: Callable[[Batch], State]
    ) -> Generator[State, None, None]:
        # A stream's batch may be a view of far more than its columns. A query selects only those.
        store = _Store(tuning.HELD_QUERY_CELLS if self._origin.is_query else 0)
        extents, kept = [], self._request | request

        def work(batch: Batch) -> tuple[State, Extent]:
            return function(_narrow(batch, request)), store.keep(batch)

        try:
            for result, extent in self._origin.each_uncut(kept, work):
                extents.append(extent)
                yield result
        except BaseException:
            store.close()
            raise
        self._extents, self._request = extents, kept

    def tasks(self, request: Request) -> Iterable[Task]:
        first_row = 0
        for extent in self._extents:
            yield partial(_read_batch, extent, first_row, request)
            first_row += extent[0]
