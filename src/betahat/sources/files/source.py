"""Files of any one format as one table, their columns combined by name."""

from abc import abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cached_property, partial
from itertools import islice
from typing import Protocol

from betahat.data.batch import Batch, Kind, Request
from betahat.data.fold import State
from betahat.data.labels import Labels
from betahat.numerics import tuning
from betahat.sources.files.listing import File
from betahat.sources.local import Task
from betahat.sources.pieces import PartSample, Piece, PiecewiseSource, Samples

_CELLS_IN_A_TEXT = 8  # a short Python string takes the memory of so many numbers


class FileReader(PartSample, Protocol):
    """One file. A format supplies this and nothing else."""

    def estimate_rows(self) -> int | None:
        """The number of rows or an estimate, where one is cheap."""

    def pieces(
        self, request: Request, kinds: Mapping[str, Kind], rows: int
    ) -> Iterator[Piece | Task]:
        """The requested columns, as `PiecewiseSource.pieces` gives them."""


class FileSource(PiecewiseSource):
    def __init__(self, files: Sequence[File]) -> None:
        super().__init__()
        self.files = files
        self.replayable = all(file.regular for file in files)
        self._held: dict[Request, list[Batch]] = {}

    @abstractmethod
    def reader(self, position: int, names: Sequence[str]) -> FileReader:
        """The reader of one of `files`, which is to have the named columns."""

    def samples(self, names: Sequence[str]) -> Samples:
        return (self.reader(position, names) for position in range(len(self.files)))

    @cached_property
    def _estimated_rows(self) -> int | None:
        sizes = [file.size for file in self.files]
        rows = self.reader(sizes.index(max(sizes)), ()).estimate_rows()
        return rows * sum(sizes) // max(sizes) if rows and max(sizes) else rows

    @property
    def rows(self) -> int | None:
        return self._estimated_rows

    @contextmanager
    def holding(self, request: Request) -> Iterator[None]:
        if (self.rows or 0) * len(request.names) <= tuning.HELD_FILE_CELLS:
            self._held[request] = []
        try:
            yield
        finally:
            self._held.clear()

    def tasks(self, request: Request) -> Iterator[Task]:
        if held := self._held.get(request):
            return (partial(replace, batch) for batch in held)
        return super().tasks(request)

    def each_uncut(
        self, request: Request, function: Callable[[Batch], State]
    ) -> Generator[State, None, None]:
        if self._held.get(request) == []:
            return self._hold(request, function)
        return super().each_uncut(request, function)

    def _hold(
        self, request: Request, function: Callable[[Batch], State]
    ) -> Generator[State, None, None]:
        """A first pass, whose batches are kept unless they turn out to be too many."""
        batches: list[Batch] = []
        cells = 0
        with closing(super().each_uncut(request, lambda each: (each, function(each)))) as results:
            for batch, result in results:
                cells += _cells_in(batch, request)
                if cells <= tuning.HELD_FILE_CELLS:
                    # The batch's own `where` holds its text, with every unused column.
                    where = partial(self._where, request, len(batches))
                    batches.append(replace(batch, where=where))
                else:
                    batches.clear()
                yield result
        if request in self._held:
            self._held[request] = batches

    def _where(self, request: Request, number: int, row: int) -> str:
        return next(islice(super().tasks(request), number, None))().where(row)

    def pieces(self, request: Request, rows: int) -> Generator[Piece | Task, None, None]:
        kinds = self.kinds(request.interpreted)
        self._check_unchanged()
        for position in range(len(self.files)):
            yield from self.reader(position, request.interpreted).pieces(request, kinds, rows)
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        for file in self.files:
            file.check_unchanged()


def _cells_in(batch: Batch, request: Request) -> int:
    """The values that a held batch keeps. Each has its own copy of all of a column's categories."""
    columns = (*batch.values.values(), *batch.labels.values())
    counts = (len(column.levels) for column in columns if isinstance(column, Labels))
    unused = sum(max(count - batch.size, 0) for count in counts)
    return batch.size * len(request.names) + _CELLS_IN_A_TEXT * unused
