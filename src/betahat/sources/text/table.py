"""What delimited files and sheets have in common: a header over cells not yet understood."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import pyarrow as pa

from betahat.sources.text.layout import Header
from betahat.sources.text.strings import among, select

SAMPLE_ROWS = 1000


@dataclass(frozen=True, slots=True)
class Cells:
    """Part of a column."""

    text: pa.Array  # without padding or nulls; None if the parser gave `numbers` instead
    numbers: np.ndarray | None = None  # cells that need no interpreting, and NaN for the others

    def take(self, mask: np.ndarray) -> "Cells":
        return Cells(select(self.text, mask), None if self.numbers is None else self.numbers[mask])

    def written(self) -> pa.Array:
        """The cells that are there as text only."""
        return self.text if self.numbers is None else select(self.text, np.isnan(self.numbers))


class Piece(Protocol):
    """Consecutive rows that any thread can read."""

    def read(self, positions: Collection[int], plain: Mapping[int, str]) -> "Rows":
        """`plain` gives the decimal mark of columns that are wanted as numbers and look simple."""

    def quotes(self, cell: str) -> bool:
        """Whether this cell occurs in quotes."""


@dataclass(frozen=True, slots=True)
class Rows:
    size: int
    columns: Mapping[int, Cells]
    where: Callable[[int], str]
    quotes: Callable[[str], bool]

    def read(self, positions: Collection[int], plain: Mapping[int, str]) -> "Rows":
        return self

    def without(self, unwanted: Iterable[Sequence[str]]) -> "Rows":
        """Leave out the rows that equal any of these. Every column must be here, as text."""
        filler = np.zeros(self.size, bool)
        for row in unwanted:
            filler |= self._equal(row)
        if not filler.any():
            return self
        kept, where = np.flatnonzero(~filler), self.where
        columns = {position: cells.take(~filler) for position, cells in self.columns.items()}
        return Rows(len(kept), columns, lambda row: where(int(kept[row])), self.quotes)

    def _equal(self, row: Sequence[str]) -> np.ndarray:
        equal = np.ones(self.size, bool)
        for cells, cell in zip(self.columns.values(), row, strict=False):
            equal &= among(cells.text, [cell])
            if not equal.any():
                break
        return equal


class Table(ABC):
    """One file or sheet, with its header found."""

    name: str
    header: Header
    sep: str | None = None
    notify: Callable[[str], None]  # warns, once for each message
    whole: bool  # the sample is all there is

    @property
    @abstractmethod
    def sample(self) -> Rows:
        """The first rows, with every column."""

    @abstractmethod
    def pieces(self) -> Iterator[Piece]:
        """All rows, in one piece at least."""

    def preview(self) -> Iterator[Piece]:
        """As many rows as can be looked at without using them up."""
        return self.pieces()

    def estimate_rows(self) -> int | None:
        return self.sample.size
