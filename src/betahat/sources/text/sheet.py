"""A sheet as a table. Its stored numbers are spelled as text only where that is asked for."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betahat.data.strings import among, characters, strings, to_flags, to_mask
from betahat.numerics import tuning
from betahat.sources.text.footer import FOOTER_ROWS, split_footer
from betahat.sources.text.header import Header
from betahat.sources.text.lines import SKIPPED, Lines
from betahat.sources.text.numbers import looks_numeric
from betahat.sources.text.table import CellRows, Cells, TextPiece, TextTable


def spelled(cells: Cells) -> Cells:
    """The cells with each stored number in their text too, with all its digits."""
    if cells.numbers is None or not (stored := ~np.isnan(cells.numbers)).any():
        return cells
    values = cells.numbers[stored]
    text = pa.Array.from_buffers(pa.float64(), len(values), [None, pa.py_buffer(values)])
    text = text.cast(pa.string())
    # Arrow spells large whole numbers with an exponent, which would spoil them as labels.
    if (large := (abs(values) >= 1e9) & (values == np.floor(values))).any():
        whole = strings([f"{value:.0f}" for value in values[large].tolist()])
        text = pc.replace_with_mask(text, to_flags(large), whole)
    if not stored.all():
        text = pc.replace_with_mask(cells.text, to_flags(stored), text)
    return Cells(text, cells.numbers)


def rows_of(columns: Sequence[Cells], start: int, stop: int) -> list[Sequence[str]]:
    return list(zip(*(spelled(each[start:stop]).text.to_pylist() for each in columns), strict=True))


class Sheet(TextTable):
    """A table, its one `TextPiece`, and also the `WrittenRows` that it was taken from."""

    def __init__(
        self, lines: Lines, header: Header, columns: list[Cells], notify: Callable[[str], None]
    ) -> None:
        self.lines, self.header, self.notify = lines, header, notify
        columns = [  # a repeated header is told by its text
            spelled(cells) if looks_numeric(name) else cells
            for name, cells in zip(header.written, columns, strict=True)
        ]
        filled = np.logical_or.reduce([_is_filled(cells) for cells in columns])
        kept = ~lines.skip.mask(1, len(filled))
        skipped = Counter({SKIPPED: int(np.count_nonzero(filled & ~kept))})
        columns, filled = [cells.take(kept) for cells in columns], filled[kept]
        self._columns, self.width = columns, len(columns)

        top, end = header.row + 1, int(np.flatnonzero(filled)[-1]) + 1
        start = max(end - FOOTER_ROWS, top)
        tail = rows_of(columns, start, end)
        count, footer = split_footer(tail, lines, lambda row: self.line(start + row), notify)
        body = np.zeros(len(filled), bool)
        body[top : start + count] = True
        if len(header.names) > 1:  # in a single column, an empty row is a missing value
            body &= filled
        rows = CellRows(len(body), dict(enumerate(columns)), self, True, skipped + footer)
        self._rows = rows.take(body).without_repeats(header)
        self.whole = self._rows.size <= tuning.SHEET_SAMPLE_ROWS

    def read(self, positions: Collection[int], plain: Mapping[int, str]) -> CellRows:
        def column(at: int) -> Cells:
            cells = self._rows.columns[at]
            is_bare = at in plain and not characters(cells.written())
            return Cells(None, cells.numbers) if is_bare else spelled(cells)

        return replace(self._rows, columns={at: column(at) for at in positions})

    @cached_property
    def sample(self) -> CellRows:
        rows = self._rows.take(np.arange(self._rows.size) < tuning.SHEET_SAMPLE_ROWS)
        columns = {at: spelled(cells) for at, cells in rows.columns.items()}
        return replace(rows, columns=columns, last=self.whole)

    def pieces(self) -> Iterator[TextPiece]:
        yield self.sample if self.whole else self

    def estimate_rows(self) -> int:
        return self._rows.size

    def line(self, row: int) -> int:
        return row + 1

    def cells(self, row: int) -> Sequence[str]:
        return rows_of(self._columns, row, row + 1)[0]

    def mentioning(self, words: Collection[str]) -> np.ndarray:
        found = np.zeros(len(self._columns[0].text), bool)
        for cells in self._columns:
            letters = characters(cells.text).lower()
            for word in words:
                if word.encode().lower() in letters:
                    found |= to_mask(pc.match_substring(cells.text, word, ignore_case=True))
        return np.flatnonzero(found)

    def after_blank_lines(self) -> np.ndarray:
        return np.empty(0, np.intp)  # an empty row is a row here

    def quotes(self, cell: str) -> bool:
        return False

    def pads(self, cell: str) -> bool:
        return False  # a sheet stores an accounting zero as 0


def _is_filled(cells: Cells) -> np.ndarray:
    return ~among(cells.text, [""]) | ~np.isnan(np.asarray(cells.numbers))
