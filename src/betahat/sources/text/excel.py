"""The sheet of a workbook that holds the columns, read whole by fastexcel."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betahat.data.strings import among, characters, strings, to_flags, to_indices, to_mask, trim
from betahat.errors import BetahatError, Option, listing, require, suggestion
from betahat.sources.files.listing import File
from betahat.sources.tables.arrow import to_array
from betahat.sources.text.footer import FOOTER_ROWS, split_footer
from betahat.sources.text.header import HEADER_ROWS, Header, find_header
from betahat.sources.text.lines import SKIPPED, Lines
from betahat.sources.text.missing import UNCALCULATED
from betahat.sources.text.options import TextOptions
from betahat.sources.text.table import CellRows, Cells, TextPiece, TextTable
from betahat.sources.text.xlsx import UnstoredCells, check_extent, unstored_cells

_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?"}


class Workbook:
    def __init__(self, file: File, options: TextOptions) -> None:
        self.file, self.options = file, options

    def open(self, names: Sequence[str], notify: Callable[[str], None]) -> TextTable:
        fastexcel = require("fastexcel", "excel", f"Reading {self.file.name}")
        self.file.check_unchanged()
        with self.file.reading("a workbook"):
            with self.file.open() as stored:
                content = stored.read()
            check_extent(content, self.file.name)
            book = fastexcel.read_excel(content)
            sheet, header, text = self._find_sheet(book, names)
            cells = _with_numbers(book, sheet, text)
            if (unstored := unstored_cells(content, sheet)) != UnstoredCells():
                first = _load(book, sheet, "string").available_columns()[0].absolute_index
                cells = _as_shown(cells, unstored, first, self.options.skip.in_file(header.row + 1))
        lines = Lines(f"sheet {sheet!r} of {self.file.name}", self.options.skip, "row")
        return Sheet(lines, header, cells, notify)

    def _find_sheet(self, book: Any, names: Sequence[str]) -> tuple[str, Header, list[pa.Array]]:
        holding, nearest = [], []
        for sheet in self._choices(book.sheet_names):
            text = _read_text(book, sheet)
            kept = np.flatnonzero(~self.options.skip.mask(1, len(text[0]) if text else 0))
            top = [column.take(to_indices(kept[:HEADER_ROWS])) for column in text]
            match = find_header(_rows(top, 0, HEADER_ROWS), names)
            if match.header.names:
                nearest.append((sheet, match))
                if not match.absent:
                    holding.append((sheet, match.header, text))
        if len(holding) > 1:
            raise BetahatError(
                f"Several sheets of {self.file.name} have these columns: "
                f"{listing(sheet for sheet, _, _ in holding)}. "
                "Choose one, as in ",
                Option("sheet", holding[0][0]),
                ".",
            )
        if holding:
            return holding[0]
        if not nearest:
            place = "" if self.options.sheet is None else f"Sheet {self.options.sheet!r} of "
            raise BetahatError(f"{place}{self.file.name} is empty: it has no column names.")
        sheet, match = max(nearest, key=lambda pair: pair[1].rank)
        raise match.refusal(f"sheet {sheet!r} of {self.file.name}")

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


def _load(book: Any, sheet: str, dtype: str) -> Any:
    return book.load_sheet(sheet, header_row=None, skip_rows=0, dtypes=dtype)


def _read_text(book: Any, sheet: str) -> list[pa.Array]:
    """Every column as text, from the sheet's first row. Numbers have lost digits here."""
    batch, errors = _load(book, sheet, "string").to_arrow_with_errors()
    empty = strings([""])[0]
    columns = [trim(pc.coalesce(column, empty)) for column in batch.columns]
    shown: dict[int, dict[int, str]] = {}
    for error in errors.errors if errors else ():
        if found := re.search(r"Error\((\w+)\)", error.detail):
            row, column = error.offset_position
            shown.setdefault(column, {})[row] = _ERRORS.get(found[1], f"#{found[1].upper()}!")
    for column, by_row in shown.items():
        mask = np.isin(np.arange(batch.num_rows), list(by_row))
        spelled = strings([by_row[row] for row in sorted(by_row)])
        columns[column] = pc.replace_with_mask(columns[column], to_flags(mask), spelled)
    return columns


def _with_numbers(book: Any, sheet: str, text: list[pa.Array]) -> list[Cells]:
    """Add the stored numbers, with all their digits.

    fastexcel gives one type at a time. Its floats include text such as 1.234, which may mean a
    thousand; only cells that are not text can also be read as booleans.
    """
    floats, flags = (_load(book, sheet, dtype).to_arrow() for dtype in ("float", "boolean"))
    result = []
    for shown, values, flag in zip(text, floats.columns, flags.columns, strict=True):
        stored = to_mask(flag.is_valid()) & to_mask(values.is_valid())
        stored &= ~among(shown, ["true", "false"])
        # Arrow spells large whole numbers with an exponent, which would spoil them as labels.
        numbers = np.where(stored, to_array(values), np.nan)
        fractional = stored & (numbers != np.floor(numbers))
        exact = pc.if_else(to_flags(fractional), values.cast(pa.string()), shown)
        result.append(Cells(exact, numbers))
    return result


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


def _rows(columns: Sequence[pa.Array], start: int, count: int) -> list[Sequence[str]]:
    return list(
        zip(*(column[start : start + count].to_pylist() for column in columns), strict=True)
    )


class Sheet(TextTable):
    """A table, and also the `WrittenRows` that it was taken from."""

    whole = True

    def __init__(
        self, lines: Lines, header: Header, columns: list[Cells], notify: Callable[[str], None]
    ) -> None:
        self.lines, self.header, self.notify = lines, header, notify
        filled = np.logical_or.reduce([~among(cells.text, [""]) for cells in columns])
        kept = ~lines.skip.mask(1, len(filled))
        skipped = Counter({SKIPPED: int(np.count_nonzero(filled & ~kept))})
        columns, filled = [cells.take(kept) for cells in columns], filled[kept]
        self._text, self.width = [cells.text for cells in columns], len(columns)

        top, end = header.row + 1, int(np.flatnonzero(filled)[-1]) + 1
        start = max(end - FOOTER_ROWS, top)
        tail = _rows(self._text, start, end - start)
        count, footer = split_footer(tail, lines, lambda row: self.line(start + row), notify)
        body = np.zeros(len(filled), bool)
        body[top : start + count] = True
        if len(header.names) > 1:  # in a single column, an empty row is a missing value
            body &= filled
        rows = CellRows(len(body), dict(enumerate(columns)), self, True, skipped + footer)
        self._rows = rows.take(body).without_repeats(header)

    def line(self, row: int) -> int:
        return row + 1

    def cells(self, row: int) -> Sequence[str]:
        return _rows(self._text, row, 1)[0]

    def mentioning(self, words: Collection[str]) -> np.ndarray:
        found = np.zeros(len(self._text[0]), bool)
        for column in self._text:
            for word in words:
                if word.encode().lower() in characters(column).lower():
                    found |= to_mask(pc.match_substring(column, word, ignore_case=True))
        return np.flatnonzero(found)

    def after_blank_lines(self) -> np.ndarray:
        return np.empty(0, np.intp)  # an empty row is a row here

    def quotes(self, cell: str) -> bool:
        return False

    def pads(self, cell: str) -> bool:
        return False  # a sheet stores an accounting zero as 0

    @property
    def sample(self) -> CellRows:
        return self._rows

    def pieces(self) -> Iterator[TextPiece]:
        yield self._rows
