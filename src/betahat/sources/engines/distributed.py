"""What Dask and Spark share: a partition is folded where it lies, and only its state travels."""

from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any, Generic, NamedTuple

import numpy as np

from betahat.data.batch import Batch, Kind, Request
from betahat.data.fold import Fold, Source, State
from betahat.data.lags import Shifted
from betahat.sources.blas import one_blas_thread
from betahat.sources.fingerprint import Fingerprint, History
from betahat.sources.local import UnpicklableSource, batch_rows
from betahat.sources.names import locate_columns
from betahat.sources.pieces import Place, batch_tasks, cut, placed
from betahat.sources.tables.frames import Frame

RowFunction = Callable[[Batch], np.ndarray]
PLACE = ("unit", "period")


class Placing(NamedTuple):
    """How to find each row's `PLACE`: two whole numbers, or two NaN."""

    request: Request
    function: RowFunction


@dataclass(frozen=True, slots=True)
class PartitionReader:
    """Runs on a worker, and cuts a partition into batches of `rows` rows however it arrives."""

    request: Request
    kinds: dict[str, Kind]
    rows: int

    def map(
        self, function: Callable[[Batch], State], frames: Iterable[Frame], partition: int
    ) -> Iterator[State]:
        """The function's result on each batch, on one thread: the engine fills the cores."""
        place = Place(f"partition {partition:,} (both counting from 0)", 0)
        pieces = cut(placed(frames, place), self.request.names, self.rows)
        with one_blas_thread():
            for task in batch_tasks(pieces, self.rows, self.request, self.kinds):
                if (batch := task()).size:
                    yield function(batch)

    def empty_batch(self) -> Batch:
        return next(batch_tasks((), self.rows, self.request, self.kinds))()


Summary = tuple[State, Fingerprint]


@dataclass(frozen=True, slots=True)
class PartitionFold(Generic[State]):
    """A fold over whole partitions. The summary of no rows is None."""

    reader: PartitionReader
    fold: Fold[Batch, State]

    def start(self, frames: Iterable[Frame], partition: int) -> Summary[State] | None:
        start = partial(fingerprinted, self.fold.start)
        return merge_summaries(self.fold.merge, self.reader.map(start, frames, partition))


def fingerprinted(function: Callable[[Batch], State], batch: Batch) -> Summary[State]:
    return function(batch), Fingerprint.in_any_order(batch)


def merge_summaries(
    merge: Callable[[State, State], State], summaries: Iterable[Summary[State] | None]
) -> Summary[State] | None:
    present = filter(None, summaries)
    with one_blas_thread():
        first = next(present, None)
        return first and reduce(lambda a, b: (merge(a[0], b[0]), a[1] + b[1]), present, first)


class DistributedSource(Source):
    distributed = True
    advice: str  # how to make this engine give the same rows each time

    def __init__(self, columns: Sequence[str]) -> None:
        self._columns = tuple(columns)
        self._kinds: dict[str, Kind] = {}
        self._history = History(  # shared with sorted copies
            "Each pass computes it afresh, so if it is random or its files are being written, "
            f"{self.advice} and fit again."
        )

    def __reduce_ex__(self, protocol: Any) -> Any:
        # A fit that is sent to a worker must not carry the frame's whole query plan.
        return UnpicklableSource, ()

    @abstractmethod
    def _kind(self, name: str, position: int) -> Kind: ...

    @abstractmethod
    def _fold(self, fold: PartitionFold[State]) -> Summary[State] | None:
        """Merge neighbours in a tree that the number of partitions alone decides."""

    @abstractmethod
    def _stream(
        self, reader: PartitionReader, function: Callable[[Batch], State]
    ) -> Iterator[State]:
        """The result of each batch, with few partitions' results on the driver at a time."""

    @abstractmethod
    def _lazy(self, reader: PartitionReader, function: RowFunction, names: tuple[str, ...]) -> Any:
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

    def _reader(self, request: Request) -> PartitionReader:
        rows = batch_rows(max(self._width(request), 1))
        return PartitionReader(
            request, self.kinds(request.names), min(rows, request.most_rows or rows)
        )

    def _compare(self, now: Fingerprint) -> None:
        self._history.begun = True
        self._history.check_pass(now)

    def run(self, request: Request, fold: Fold[Batch, State]) -> State:
        reader = self._reader(request)
        summary = self._fold(PartitionFold(reader, fold))
        state, fingerprint = summary or fingerprinted(fold.start, reader.empty_batch())
        self._compare(fingerprint)
        return state

    def each(self, request: Request, function: Callable[[Batch], State]) -> Iterator[State]:
        reader = self._reader(request)
        total = Fingerprint.in_any_order(reader.empty_batch())
        for result, fingerprint in self._stream(reader, partial(fingerprinted, function)):
            total += fingerprint
            yield result
        self._compare(total)
        if not total.rows:
            yield function(reader.empty_batch())

    def per_row(self, request: Request, function: RowFunction, names: tuple[str, ...]) -> Any:
        if self._history.begun:  # no one task of a lazy result can tell that the data has changed
            self.run(request, Fold(lambda _: None, lambda *_: None))
        return self._lazy(self._reader(request), function, names)


class JoiningSource(DistributedSource):
    """A frame whose engine can join its rows to each other, as lags need."""

    @abstractmethod
    def repeated(self, placing: Placing) -> tuple[float, float] | None:
        """A unit and period that more than one row has, if there is any."""

    @abstractmethod
    def with_shifted(
        self, names: Sequence[Shifted], stored: Request, placing: Placing, per_row: bool
    ) -> Source:
        """The `stored` columns and the shifted ones, for a fold or else for `per_row`."""

    def _handed_over(self, joined: "JoiningSource", names: Sequence[Shifted]) -> Source:
        """`joined`, knowing what this source does of its columns and of earlier passes."""
        joined._kinds, joined._history = dict(self._kinds), self._history
        for name in names:
            if name.column is not None:
                joined._kinds[name] = self.kinds([name.column])[name.column]
        return joined
