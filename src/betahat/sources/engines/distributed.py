"""What Dask and Spark share: a partition is folded where it lies, and only its state travels."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Generic

import numpy as np

from betahat.data.batch import Batch, Kind, Request
from betahat.data.fold import Fold, Source, State
from betahat.sources.fingerprint import Fingerprint
from betahat.sources.local import LeftBehind, batch_rows
from betahat.sources.names import locate_columns
from betahat.sources.pieces import Parts, Place, batch_tasks, cut
from betahat.sources.tables.frames import Frame
from betahat.sources.threads import blas_limit

RowFunction = Callable[[Batch], np.ndarray]


@dataclass(frozen=True, slots=True)
class Reader:
    """Runs on a worker, and cuts a partition into batches of `rows` rows however it arrives."""

    request: Request
    kinds: dict[str, Kind]
    rows: int

    def map(
        self, function: Callable[[Batch], State], frames: Iterable[Frame], partition: int
    ) -> Iterator[State]:
        """Nothing for an empty partition. The engine fills the cores, so this takes one."""
        pieces = cut(_placed(frames, partition), self.request.names, self.rows)
        with blas_limit.held():
            for task in batch_tasks(pieces, self.rows, self.request, self.kinds):
                if (batch := task()).size:
                    yield function(batch)

    def empty_batch(self) -> Batch:
        return next(batch_tasks((), self.rows, self.request, self.kinds))()


def _placed(frames: Iterable[Frame], partition: int) -> Parts:
    place = Place(f"partition {partition:,} (both counting from 0)", 0)
    for frame in frames:
        yield frame, place
        place = place.after(frame.size)


Summary = tuple[State, Fingerprint]


@dataclass(frozen=True, slots=True)
class PartitionFold(Generic[State]):
    """A fold over whole partitions. The summary of no rows is None."""

    reader: Reader
    fold: Fold[Batch, State]

    def start(self, frames: Iterable[Frame], partition: int) -> Summary[State] | None:
        start = partial(fingerprinted, self.fold.start)
        return merge_summaries(self.fold.merge, self.reader.map(start, frames, partition))


def fingerprinted(function: Callable[[Batch], State], batch: Batch) -> Summary[State]:
    return function(batch), Fingerprint.of(batch)


def merge_summaries(
    merge: Callable[[State, State], State], summaries: Iterable[Summary[State] | None]
) -> Summary[State] | None:
    present = filter(None, summaries)
    with blas_limit.held():
        first = next(present, None)
        return first and reduce(lambda a, b: (merge(a[0], b[0]), a[1] + b[1]), present, first)


class DistributedSource(Source):
    distributed = True
    advice: str  # how to make this engine give the same rows each time

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = tuple(columns)
        self._kinds: dict[str, Kind] = {}
        self._seen: list[Fingerprint] = []  # of all passes so far; shared with sorted copies

    def __reduce_ex__(self, protocol: Any) -> Any:
        # A fit that is sent to a worker must not drag the whole frame's plan along.
        return LeftBehind, ()

    @abstractmethod
    def _kind(self, name: str, position: int) -> Kind: ...

    @abstractmethod
    def _fold(self, fold: PartitionFold[State]) -> Summary[State] | None:
        """Merge neighbours in a tree that the number of partitions alone decides."""

    @abstractmethod
    def _stream(self, reader: Reader, function: Callable[[Batch], State]) -> Iterator[State]:
        """The result of each batch, with few partitions' results on the driver at a time."""

    @abstractmethod
    def _lazy(self, reader: Reader, function: RowFunction, names: tuple[str, ...]) -> Any:
        """The engine's own column or frame of results."""

    @property
    def columns(self) -> tuple[str, ...]:
        return self._columns

    def find(self, names: Sequence[str]) -> Source:
        locate_columns(names, self._columns)
        return self

    def kinds(self, names: Sequence[str]) -> dict[str, Kind]:
        for name, position in locate_columns(names, self._columns).items():
            if name not in self._kinds:
                self._kinds[name] = self._kind(name, position)
        return {name: self._kinds[name] for name in names}

    def _width(self, request: Request) -> int:
        return len(request.names)

    def _reader(self, request: Request) -> Reader:
        rows = batch_rows(max(self._width(request), 1))
        return Reader(request, self.kinds(request.names), min(rows, request.most_rows or rows))

    def _compare(self, now: Fingerprint) -> None:
        self._seen[:] = [self._seen[0].confirmed_by(now, self.advice) if self._seen else now]

    def run(self, request: Request, fold: Fold[Batch, State]) -> State:
        reader = self._reader(request)
        summary = self._fold(PartitionFold(reader, fold))
        state, fingerprint = summary or fingerprinted(fold.start, reader.empty_batch())
        self._compare(fingerprint)
        return state

    def each(self, request: Request, function: Callable[[Batch], State]) -> Iterator[State]:
        reader = self._reader(request)
        total = Fingerprint.of(reader.empty_batch())
        for result, fingerprint in self._stream(reader, partial(fingerprinted, function)):
            total += fingerprint
            yield result
        self._compare(total)
        if not total.rows:
            yield function(reader.empty_batch())

    def per_row(self, request: Request, function: RowFunction, names: tuple[str, ...]) -> Any:
        if self._seen:  # no single task of a lazy result can tell whether the whole has changed
            self.run(request, Fold(lambda _: None, lambda *_: None))
        return self._lazy(self._reader(request), function, names)
