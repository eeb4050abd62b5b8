"""What delimited files and sheets have in common: a header over cells not yet understood."""

from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import reduce
from typing import Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betahat.data.strings import among, matches, select, to_flags
from betahat.sources.text.header import Header
from betahat.sources.text.lines import Lines

REPEATED_HEADER = "repeated header"  # the reason in `dropped`
# How a sheet's dates and booleans are spelled as text, and the casts that give them back.
_SHEET_TYPES = (
    ((pa.timestamp("ms"), pa.date32()), "[0-9]{4}-[0-9]{2}-[0-9]{2} 00:00:00"),
    ((pa.timestamp("ms"),), "[0-9]{4}-[0-9]{2}-[0-9]{2} [0-9:.]{8,12}"),
    ((pa.bool_(),), "true|false"),
)


@dataclass(frozen=True, slots=True)
class Cells:
    """Part of a column."""

    text: pa.Array  # without padding or nulls; None if the parser gave `numbers` instead
    numbers: np.ndarray | None = None  # cells that need no interpreting, and NaN for the others
    padded: pa.Array | None = None  # the text of a delimited file, with its padding

    def take(self, mask: np.ndarray) -> "Cells":
        numbers = None if self.numbers is None else self.numbers[mask]
        padded = None if self.padded is None else select(self.padded, mask)
        return Cells(select(self.text, mask), numbers, padded)

    def __getitem__(self, rows: slice) -> "Cells":
        return Cells(self.text[rows], None if self.numbers is None else self.numbers[rows])

    def verbatim(self) -> pa.Array:
        """A file's cells as text. A sheet's have a type, if all that are filled share it."""
        if self.numbers is None:
            return self.text if self.padded is None else self.padded
        empty = among(self.text, [""])
        if (empty == np.isnan(self.numbers)).all() and not empty.all():
            whole = matches(self.text, "-?[0-9]{0,15}").all()
            return self._filled(empty).cast(pa.int64() if whole else pa.float64())
        for held, pattern in _SHEET_TYPES:
            if (matches(self.text, pattern) != empty).all() and not empty.all():
                with suppress(pa.ArrowInvalid):
                    return reduce(pa.Array.cast, held, self._filled(empty))
        return self._filled(empty)

    def _filled(self, empty: np.ndarray) -> pa.Array:
        return pc.if_else(to_flags(empty), pa.nulls(len(empty), self.text.type), self.text)

    def written(self) -> pa.Array:
        """The cells that are there as text only."""
        return self.text if self.numbers is None else select(self.text, np.isnan(self.numbers))


class WrittenRows(Protocol):
    """Rows as they stand in a file or sheet, with the cells of every column."""

    @property
    def lines(self) -> Lines: ...

    @property
    def width(self) -> int: ...

    def line(self, row: int) -> int: ...

    def cells(self, row: int) -> Sequence[str]: ...

    def mentioning(self, words: Collection[str]) -> np.ndarray:
        """The rows that hold one of these words, of three letters or more, in any letter case."""

    def after_blank_lines(self) -> np.ndarray:
        """The rows under a line that was too empty to be counted as a row."""

    def quotes(self, cell: str) -> bool:
        """Whether this cell occurs in quotes."""

    def pads(self, cell: str) -> bool:
        """Whether this cell occurs with spaces after it."""


class TextPiece(Protocol):
    """Consecutive rows that any thread can read."""

    def read(self, positions: Collection[int], plain: Mapping[int, str]) -> "CellRows":
        """The columns at `positions`. Those in `plain` may come as numbers, with that mark.

        A mark of "" allows whole numbers only.
        """


@dataclass(frozen=True, slots=True)
class CellRows:
    """Consecutive rows of a table, by column."""

    size: int
    columns: Mapping[int, Cells]
    written: WrittenRows
    last: bool  # they end the table
    left_out: Counter[str] = field(default_factory=Counter)  # other rows, by reason
    kept: np.ndarray | None = None  # the positions of these in `written`; None for all

    def read(self, positions: Collection[int], plain: Mapping[int, str]) -> "CellRows":
        return self

    def line(self, row: int) -> int:
        return self.written.line(row if self.kept is None else int(self.kept[row]))

    def where(self, row: int) -> str:
        return self.written.lines.place(self.line(row))

    def cells(self, row: int) -> Sequence[str]:
        return self.written.cells(row if self.kept is None else int(self.kept[row]))

    def mentioning(self, words: Collection[str]) -> np.ndarray:
        if sum(cells.text is None for cells in self.columns.values()) == self.written.width:
            return np.empty(0, np.intp)  # every cell was parsed as a number
        found = self.written.mentioning(words)
        return found if self.kept is None else np.flatnonzero(np.isin(self.kept, found))

    def after_gaps(self) -> np.ndarray:
        """The rows under a blank line or a repeated header."""
        found = self.written.after_blank_lines()
        if self.kept is None:
            return found
        return np.flatnonzero(np.isin(self.kept, found) | (np.diff(self.kept, prepend=-1) > 1))

    def take(self, mask: np.ndarray) -> "CellRows":
        kept = np.flatnonzero(mask) if self.kept is None else self.kept[mask]
        columns = {position: cells.take(mask) for position, cells in self.columns.items()}
        return replace(self, size=len(kept), columns=columns, kept=kept)

    def without_repeats(self, header: Header) -> "CellRows":
        """These rows but for copies of the header. Every column must be here, as text."""
        repeats = np.full(self.size, header.is_unlike_data)
        for position, name in enumerate(header.written):
            if not repeats.any():
                break
            if (cells := self.columns.get(position + header.row_names)) is not None:
                repeats &= among(cells.text, [name])
        if not repeats.any():
            return self
        left_out = self.left_out + Counter({REPEATED_HEADER: int(repeats.sum())})
        return replace(self.take(~repeats), left_out=left_out)


class TextTable(ABC):
    """One file or sheet, with its header found."""

    lines: Lines
    header: Header
    sep: str | None = None
    notify: Callable[[str], None]  # warns, once for each message
    whole: bool  # the sample is all there is

    @property
    def name(self) -> str:
        return self.lines.name

    @property
    @abstractmethod
    def sample(self) -> CellRows:
        """The first rows, with every column."""

    @abstractmethod
    def pieces(self) -> Iterator[TextPiece]:
        """All rows, in one piece at least."""

    def preview(self) -> Iterator[TextPiece]:
        """As many rows as can be looked at without using them up."""
        return self.pieces()

    def estimate_rows(self) -> int | None:
        return self.sample.size
