"""The batches of a first pass kept on disk, so that a stream or a query is read only once."""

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
from betahat.sources.local import LocalSource, Task, UnpicklableSource

Span = tuple[int, int]  # an offset and a length, in bytes
Extent = tuple[int, Span]  # a batch's rows, and where it is stored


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


def _read_batch(file: PickleFile, extent: Extent, first_row: int, request: Request) -> Batch:
    values, labels, left_out, verbatim = file.read(extent[1])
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
        self._store: PickleFile | None = None
        self._extents: list[Extent] = []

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
        return sum(size for size, _ in self._extents) if self._store else self._origin.rows

    def each_uncut(
        self, request: Request, function: Callable[[Batch], State]
    ) -> Generator[State, None, None]:
        if self._store is None:
            return self._record(request, function)
        if self._request | request == self._request:
            return super().each_uncut(request, function)
        return self._origin.each_uncut(request, function)

    def _record(
        self, request: Request, function: Callable[[Batch], State]
    ) -> Generator[State, None, None]:
        store, extents, kept = PickleFile(), [], self._request | request

        def work(batch: Batch) -> tuple[State, Extent]:
            result = function(_narrow(batch, request))
            span = store.write(
                (dict(batch.values), dict(batch.labels), batch.left_out, batch.verbatim)
            )
            return result, (batch.size, span)

        try:
            for result, extent in self._origin.each_uncut(kept, work):
                extents.append(extent)
                yield result
        except BaseException:
            store.close()
            raise
        self._store, self._extents, self._request = store, extents, kept

    def tasks(self, request: Request) -> Iterable[Task]:
        assert self._store is not None
        first_row = 0
        for extent in self._extents:
            yield partial(_read_batch, self._store, extent, first_row, request)
            first_row += extent[0]
