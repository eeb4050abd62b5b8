"""The sheet of a workbook that holds the columns, read whole by fastexcel."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from betahat.errors import BetahatError, listing, require, suggestion
from betahat.sources.files.listing import File
from betahat.sources.tables.arrow import to_array
from betahat.sources.text.extent import check_extent
from betahat.sources.text.layout import FOOTER_ROWS, HEADER_ROWS, Header, count_body, find_header
from betahat.sources.text.options import TextOptions
from betahat.sources.text.strings import among, strings, to_flags, to_mask, trim
from betahat.sources.text.table import Cells, Piece, Rows, Table

_ERRORS = {"Div0": "#DIV/0!", "NA": "#N/A", "Name": "#NAME?"}


class Workbook:
    def __init__(self, file: File, options: TextOptions) -> None:
        self.file, self._wanted = file, options.sheet

    def open(self, names: Sequence[str], notify: Callable[[str], None]) -> Table:
        fastexcel = require("fastexcel", "excel", f"Reading {self.file.name}")
        self.file.check_unchanged()
        with self.file.reading("a workbook"):
            with self.file.open() as stored:
                content = stored.read()
            check_extent(content, self.file.name)
            book = fastexcel.read_excel(content)
            sheet, header, text = self._find_sheet(book, names)
            cells = _with_numbers(book, sheet, text)
        return Sheet(f"sheet {sheet!r} of {self.file.name}", header, cells, notify)

    def _find_sheet(self, book: Any, names: Sequence[str]) -> tuple[str, Header, list[pa.Array]]:
        holding, nearest = [], []
        for sheet in self._choices(book.sheet_names):
            text = _read_text(book, sheet)
            match = find_header(_rows(text, 0, HEADER_ROWS), names)
            if match.header.names:
                nearest.append((sheet, match))
                if not match.absent:
                    holding.append((sheet, match.header, text))
        if len(holding) > 1:
            raise BetahatError(
                f"Several sheets of {self.file.name} have these columns: "
                f"{listing(sheet for sheet, _, _ in holding)}. "
                f"Choose one, as in sheet={holding[0][0]!r}."
            )
        if holding:
            return holding[0]
        if not nearest:
            place = "" if self._wanted is None else f"Sheet {self._wanted!r} of "
            raise BetahatError(f"{place}{self.file.name} is empty: it has no column names.")
        sheet, match = max(nearest, key=lambda pair: pair[1].rank)
        raise match.refusal(f"sheet {sheet!r} of {self.file.name}")

    def _choices(self, sheets: list[str]) -> list[str]:
        wanted = self._wanted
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


def _rows(columns: Sequence[pa.Array], start: int, count: int) -> list[Sequence[str]]:
    return list(
        zip(*(column[start : start + count].to_pylist() for column in columns), strict=True)
    )


class Sheet(Table):
    whole = True

    def __init__(
        self, name: str, header: Header, columns: list[Cells], notify: Callable[[str], None]
    ) -> None:
        self.name, self.header, self.notify = name, header, notify
        text, top = [cells.text for cells in columns], header.row + 1
        filled = np.logical_or.reduce([~among(column, [""]) for column in text])
        end = int(np.flatnonzero(filled)[-1]) + 1
        start = max(end - FOOTER_ROWS, top)
        tail = _rows(text, start, end - start)
        end = start + count_body(tail, lambda row: self._place(start + row), notify)
        body = np.zeros(len(filled), bool)
        body[top:end] = True
        cells = {position: column.take(body) for position, column in enumerate(columns)}
        rows = Rows(end - top, cells, lambda row: self._place(top + row), lambda cell: False)
        blank = [[""] * len(columns)] if len(header.names) > 1 else []
        self._rows = rows.without([*blank, *header.repeats])

    def _place(self, row: int) -> str:
        return f"row {row + 1:,} of {self.name}"

    @property
    def sample(self) -> Rows:
        return self._rows

    def pieces(self) -> Iterator[Piece]:
        yield self._rows
