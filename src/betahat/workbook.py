"""Writing one sheet as an .xlsx file, whole or not at all. Text stays text, whatever it holds."""

import datetime
import math
from collections.abc import Iterable, Sequence
from decimal import Decimal
from numbers import Integral, Real
from os import PathLike
from typing import Any

from betahat.errors import BetahatError, require
from betahat.files import replacing, scratch_folder

MOST_ROWS, MOST_COLUMNS, MOST_CHARACTERS = 1_048_576, 16_384, 32_767  # Excel's limits
_MOST_DIGITS = 15  # that Excel keeps of a number once it is edited or saved
_FIRST_DAY = datetime.date(1900, 3, 1)  # Excel counts earlier days wrongly
_WIDTHS = 12, 50  # of a column, in characters


def check_size(rows: int, columns: int = 0) -> None:
    """Refuse a table that no sheet can hold. `rows` counts the header."""
    for count, most, what in ((rows, MOST_ROWS, "rows"), (columns, MOST_COLUMNS, "columns")):
        if count > most:
            raise BetahatError(
                f"A sheet holds at most {most:,} {what}, and this output has more. Write a .csv "
                "or .parquet file instead."
            )


def write_sheet(path: str | PathLike[str], rows: Iterable[Sequence[object]], name: str) -> None:
    """Write rows of numbers, text, booleans and dates, the first of them a header.

    None and NaN leave a cell empty. What a cell cannot hold exactly is written as text. Memory
    does not grow with the rows.
    """
    xlsxwriter = require("xlsxwriter", "excel", "Writing a workbook")
    with replacing(path) as file, scratch_folder() as folder:
        options = {"constant_memory": True, "tmpdir": folder, "use_zip64": True}
        book = xlsxwriter.Workbook(file, options)
        sheet = _Sheet(book, name)
        try:
            for number, row in enumerate(rows):
                check_size(number + 1, len(row))
                sheet.add(number, row)
            sheet.fit_columns()
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None  # the OSError, which `replacing` words
        finally:
            sheet.cells.row_data_fh.close()


class _AllDigits(float):
    """XlsxWriter formats a number to 16 digits, and some need 17."""

    def __format__(self, _: str) -> str:
        return float.__repr__(self)


class _Sheet:
    def __init__(self, book: Any, name: str) -> None:
        self.cells = book.add_worksheet(name)
        self.cells.freeze_panes(1, 0)
        self._bold = book.add_format({"bold": True})
        self._day = book.add_format({"num_format": "yyyy-mm-dd"})
        self._moment = book.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"})
        self._widths: dict[int, int] = {}

    def add(self, row: int, values: Sequence[object]) -> None:
        for column, value in enumerate(values):
            if isinstance(value, bool):
                self.cells.write_boolean(row, column, value)
            elif _is_number(value):
                self.cells.write_number(row, column, _AllDigits(value))  # type: ignore[arg-type]
            elif _is_date(value):
                timed = isinstance(value, datetime.datetime) and value.time() != datetime.time()
                self.cells.write_datetime(row, column, value, self._moment if timed else self._day)
                self._widen(column, 19 if timed else 10)
            elif value is not None and value == value:
                self._add_text(row, column, str(value))

    def _add_text(self, row: int, column: int, text: str) -> None:
        if len(text) > MOST_CHARACTERS:
            raise BetahatError(
                f"A cell holds at most {MOST_CHARACTERS:,} characters, and the text in row "
                f"{row + 1:,}, column {column + 1:,} has {len(text):,}. Write a .csv file instead."
            )
        if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for markup
            self.cells.write_rich_string(row, column, text[0], text[1], text[2:])
        elif text:
            self.cells.write_string(row, column, text, None if row else self._bold)
        self._widen(column, len(text))

    def _widen(self, column: int, characters: int) -> None:
        self._widths[column] = max(self._widths.get(column, _WIDTHS[0]), characters + 2)

    def fit_columns(self) -> None:
        for column, width in self._widths.items():
            self.cells.set_column(column, column, min(width, _WIDTHS[1]))


def _is_number(value: object) -> bool:
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, Integral):
        return abs(int(value)) < 10**_MOST_DIGITS
    if isinstance(value, Decimal):
        return value.is_finite() and Decimal(f"{float(value):.{_MOST_DIGITS}g}") == value
    return isinstance(value, Real) and math.isfinite(value)


def _is_date(value: object) -> bool:
    """Whether it is a date that a cell can hold. A cell has no time zone."""
    if isinstance(value, datetime.datetime):
        return value == value and value.tzinfo is None and value.date() >= _FIRST_DAY
    return isinstance(value, datetime.date) and value >= _FIRST_DAY
