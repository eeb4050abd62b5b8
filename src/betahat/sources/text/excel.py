"""The sheet of a workbook that holds the columns, read whole by fastexcel."""

import operator
import re
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa

from betahat.data.strings import strings, to_indices
from betahat.errors import BetahatError, Option, listing, require, suggestion
from betahat.sources.files.listing import File
from betahat.sources.text.header import HEADER_ROWS, HeaderMatch, find_header
from betahat.sources.text.lines import Lines
from betahat.sources.text.missing import UNCALCULATED
from betahat.sources.text.options import TextOptions
from betahat.sources.text.sheet import Sheet, rows_of
from betahat.sources.text.table import Cells, TextTable
from betahat.sources.text.xlsx import UnstoredCells, check_extent, unstored_cells
from betahat.sources.threads import ordered_map

if TYPE_CHECKING:
    from betahat.sources.text.sheet_cells import SheetCells


class _Candidate(NamedTuple):
    name: str
    match: HeaderMatch
    cells: "SheetCells"
    unstored: UnstoredCells


class Workbook:
    def __init__(self, file: File, options: TextOptions) -> None:
        self.file, self.options = file, options

    def open(
        self, names: Sequence[str], notify: Callable[[str], None], threads: int | None
    ) -> TextTable:
        fastexcel = require("fastexcel", "excel", f"Reading {self.file.name}")
        self.file.check_unchanged()
        with self.file.reading("a workbook"):
            with self.file.open() as stored:
                content = stored.read()
            check_extent(content, self.file.name)
            choices = self._choices(fastexcel.read_excel(content).sheet_names)
            sheet = self._best(self._read(content, each, names, threads) for each in choices)
            cells, header = sheet.cells.cells(), sheet.match.header
            if sheet.unstored != UnstoredCells():
                first_row = self.options.skip.in_file(header.row + 1)
                cells = _as_shown(cells, sheet.unstored, sheet.cells.first_column, first_row)
        lines = Lines(f"sheet {sheet.name!r} of {self.file.name}", self.options.skip, "row")
        return Sheet(lines, header, cells, notify)

    def _read(
        self, content: bytes, sheet: str, names: Sequence[str], threads: int | None
    ) -> _Candidate:
        from betahat.sources.text.sheet_cells import SheetCells

        readings: list[Callable[[], Any]] = [
            partial(SheetCells, content, sheet, threads),
            partial(unstored_cells, content, sheet),
        ]
        cells, unstored = ordered_map(operator.call, readings, threads)
        height = len(cells.shown[0].text) if cells.shown else 0
        kept = ~self.options.skip.mask(1, height)
        kept &= kept.cumsum() <= HEADER_ROWS
        top = rows_of([column.take(kept) for column in cells.shown], 0, HEADER_ROWS)
        return _Candidate(sheet, find_header(top, names), cells, unstored)

    def _best(self, sheets: Iterable[_Candidate]) -> _Candidate:
        """The one sheet that has all the names."""
        holding, nearest = [], []
        for sheet in sheets:
            if sheet.match.header.names:
                nearest.append((sheet.name, sheet.match))
                if not sheet.match.absent:
                    holding.append(sheet)
        if len(holding) > 1:
            raise BetahatError(
                f"Several sheets of {self.file.name} have these columns: "
                f"{listing(sheet.name for sheet in holding)}. "
                "Choose one, as in ",
                Option("sheet", holding[0].name),
                ".",
            )
        if holding:
            return holding[0]
        if not nearest:
            place = "" if self.options.sheet is None else f"Sheet {self.options.sheet!r} of "
            raise BetahatError(f"{place}{self.file.name} is empty: it has no column names.")
        name, match = max(nearest, key=lambda pair: pair[1].rank)
        raise match.refusal(f"sheet {name!r} of {self.file.name}")

    def _choices(self, sheets: list[str]) -> list[str]:
        wanted = self.options.sheet
        if wanted is None:
            return sheets
        if isinstance(wanted, str) and wanted in sheets:
            return [wanted]
        if re.fullmatch("[0-9]{1,9}", str(wanted)) and int(wanted) < len(sheets):
            return [sheets[int(wanted)]]
        raise BetahatError(
            f"There is no sheet {wanted!r} in {self.file.name}. {suggestion(str(wanted), sheets)}"
        )


def _as_shown(
    columns: list[Cells], unstored: UnstoredCells, first_column: int, first_row: int
) -> list[Cells]:
    """The columns with merged cells filled down from `first_row` on, and bare formulas marked."""
    size = len(columns[0].text)
    height = max([size, *(row + 1 for _, row in unstored.uncalculated)])
    # Each cell is taken from a row of its column, or from one of two cells added below it.
    empty, uncalculated = size, size + 1
    sources = np.tile(np.arange(height).clip(max=empty), (len(columns), 1))
    for column, row in unstored.uncalculated:
        if 0 <= column - first_column < len(columns):
            sources[column - first_column, row] = uncalculated
    for column, first, last in unstored.merged:
        if 0 <= column - first_column < len(columns) and first_row <= first < height:
            sources[column - first_column, first : last + 1] = sources[column - first_column, first]
    added = strings(["", UNCALCULATED])
    return [
        Cells(
            pa.concat_arrays([cells.text, added]).take(to_indices(rows)),
            np.append(np.asarray(cells.numbers), [np.nan, np.nan])[rows],
        )
        for cells, rows in zip(columns, sources, strict=True)
    ]
