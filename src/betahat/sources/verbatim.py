"""A source's own columns as Arrow arrays, to be written out again exactly as they were."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betahat.data.batch import Batch, Request
from betahat.data.strings import among, matches, to_flags
from betahat.errors import BetahatError
from betahat.sources.pieces import PiecewiseSource

_MISSING = ("", "NA", "NaN")
_WHOLE = "-?(0|[1-9][0-9]{0,14})"
# Spellings that the type gives back, so that nothing is lost: not 007, 1.50, 1E5 or 03/04/2024.
_LOSSLESS = {
    pa.int64(): _WHOLE,
    pa.float64(): _WHOLE + "(MARK(0|[0-9]{0,19}LAST))?(e[-+][0-9]{2})?",
    pa.date32(): "[12][0-9]{3}-(0[1-9]|1[0-2])-(0[1-9]|[12][0-9]|3[01])",
}


@dataclass(frozen=True)
class Verbatim:
    """The cells of a delimited file are text, unless `typed` has found them a type."""

    source: PiecewiseSource
    names: tuple[str, ...]
    trailing_zeros: bool = False  # whether 1.50 may become a number, as it should for analysis
    types: Sequence[pa.DataType | None] = ()

    def beside(self, request: Request) -> Request:
        return replace(request, verbatim=self.names)

    def columns(self, batch: Batch) -> list[pa.Array | pa.ChunkedArray]:
        if not self.types:
            return list(batch.verbatim)
        pairs = zip(batch.verbatim, self.types, strict=True)
        return [cells if held is None else self._as(held, cells) for cells, held in pairs]

    def typed(self) -> "Verbatim":
        """With a type for each column of text whose every cell allows one. It takes a pass."""
        if not (self.names and self.source.separators and self.source.replayable):
            return self
        found = reduce(
            np.logical_or, self.source.each(self.beside(Request()), self._counterexamples)
        )
        choices = [*_LOSSLESS, None]
        types = [choices[np.append(row[1:], False).argmin()] if row[0] else None for row in found]
        return replace(self, types=types)

    def _counterexamples(self, batch: Batch) -> np.ndarray:
        """For each column, whether it has any value, and then any that each type cannot hold."""
        return np.array(
            [
                [not among(cells, _MISSING).all(), *(self._lossy(t, cells) for t in _LOSSLESS)]
                for cells in batch.verbatim
            ]
        )

    def _lossy(self, held: pa.DataType, cells: pa.Array) -> bool:
        last = "[0-9]" if self.trailing_zeros else "[1-9]"
        pattern = _LOSSLESS[held].replace("MARK", f"[{self._decimal}]").replace("LAST", last)
        try:
            self._as(held, cells)
        except pa.ArrowInvalid:
            return True
        return not (matches(cells, pattern) | among(cells, _MISSING)).all()

    @property
    def _decimal(self) -> str:
        return self.source.separators.decimal if self.source.separators else "."

    def _as(self, held: pa.DataType, cells: pa.Array) -> pa.Array:
        if self._decimal != ".":
            cells = pc.replace_substring(cells, self._decimal, ".")
        missing = to_flags(among(cells, _MISSING))
        return pc.if_else(missing, pa.nulls(len(cells), cells.type), cells).cast(held)


def like(first: pa.Schema, table: pa.Table) -> pa.Table:
    """A later batch in the first one's types, as files or frames may differ in theirs."""
    for position, (field, column) in enumerate(zip(first, table.columns, strict=True)):
        if column.type == field.type:
            continue
        try:
            table = table.set_column(position, field, column.cast(field.type))
        except pa.ArrowException:
            raise BetahatError(
                f"Column {field.name!r} holds {field.type} in its first rows, and {column.type} "
                "later. Give it one type in every part of the data, or leave it out."
            ) from None
    return table
