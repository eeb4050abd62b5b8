"""Files of any one format as one table, their columns combined by name."""

from abc import abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Protocol

from betahat.data.batch import Kind, Request
from betahat.sources.files.listing import File
from betahat.sources.local import Task
from betahat.sources.pieces import PartSample, Piece, PiecewiseSource, Samples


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

    def pieces(self, request: Request, rows: int) -> Generator[Piece | Task, None, None]:
        kinds = self.kinds(request.interpreted)
        self._check_unchanged()
        for position in range(len(self.files)):
            yield from self.reader(position, request.interpreted).pieces(request, kinds, rows)
        self._check_unchanged()

    def _check_unchanged(self) -> None:
        for file in self.files:
            file.check_unchanged()
