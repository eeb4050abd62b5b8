"""Whole rows of a delimited file, as columns.

The quick way converts only the wanted columns. Where that fails, or may have met a repeated
header, the careful way reads every column as text.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv

from betahat.errors import BetahatError
from betahat.sources.tables.arrow import to_array
from betahat.sources.text.layout import Header
from betahat.sources.text.records import (
    Record,
    count_line_ends,
    split_records,
    stray_quote,
    unpad_quotes,
)
from betahat.sources.text.streams import undecodable
from betahat.sources.text.strings import PADDING, among, trim
from betahat.sources.text.table import Cells, Rows

Columns = dict[int, np.ndarray | pa.Array]


@dataclass(frozen=True, slots=True)
class Dialect:
    name: str
    sep: str
    header: Header
    width: int  # cells in a row, with the empty ones that trailing separators make
    padded: bool  # spaces come between separators and quotes
    missing: tuple[str, ...]


def check_utf8(data: bytes | bytearray, name: str, first_line: int) -> None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        raise undecodable(name, None, first_line + count_line_ends(data[: error.start])) from None


def check_quotes(data: bytes | bytearray, sep: str, name: str, first_line: int) -> None:
    if b'"' in data:
        data = unpad_quotes(data, sep)
        position = stray_quote(data, sep)
        if position is not None:
            raise BetahatError(
                f"A quote in line {first_line + count_line_ends(data[:position]):,} of {name} is "
                "never closed. Close or remove it; in the last row, the file may be truncated."
            )


@dataclass(frozen=True, slots=True)
class Chunk:
    data: bytes | bytearray
    dialect: Dialect
    first_line: int
    lines: int
    last: bool
    compiled: bool  # the file is large enough to repay loading the compiled parser

    def quotes(self, cell: str) -> bool:
        return f'"{cell}"'.encode() in self.data

    def read(self, positions: Collection[int], plain: Mapping[int, str]) -> Rows:
        unnamed = range(len(self.dialect.header.cells), self.dialect.width)
        wanted = {*positions, *unnamed} or {0}
        mark = max(".,", key=list(plain.values()).count)  # the parsers take one
        numeric = {position for position in plain if plain[position] == mark}
        try:
            columns = self._scan(wanted, numeric, mark) or self._parse(wanted, numeric, mark)
        except pa.ArrowInvalid:
            return self.read_all()
        rows = self._rows(columns)
        return self.read_all() if self._may_repeat_header(rows) else rows

    def read_all(self) -> Rows:
        check_utf8(self.data, self.dialect.name, self.first_line)
        try:
            columns = self._parse(range(self.dialect.width), (), ".", careful=True)
        except pa.ArrowInvalid as error:
            self._check_quotes()
            raise self._ragged(error) from None
        return self._rows(columns).without(self.dialect.header.repeats)

    def _scan(
        self, positions: Collection[int], numeric: Collection[int], mark: str
    ) -> Columns | None:
        dialect = self.dialect
        if not self.compiled or dialect.padded or dialect.width == 1:
            return None
        from betahat.sources.text.scanner import scan

        return scan(self.data, self.lines, dialect.sep, mark, dialect.width, positions, numeric)

    def _parse(
        self, positions: Collection[int], numeric: Collection[int], mark: str, careful: bool = False
    ) -> Columns:
        dialect = self.dialect

        def skip_blank(row: pyarrow.csv.InvalidRow) -> str:
            return "error" if row.text.strip(PADDING + dialect.sep + '"') else "skip"

        data = unpad_quotes(self.data, dialect.sep) if careful or dialect.padded else self.data
        types = {str(at): pa.float64() if at in numeric else pa.string() for at in positions}
        table = pyarrow.csv.read_csv(
            pa.BufferReader(data or b"\n"),
            pyarrow.csv.ReadOptions(
                use_threads=False,
                block_size=len(data) + 2,
                column_names=[str(position) for position in range(dialect.width)],
            ),
            pyarrow.csv.ParseOptions(
                delimiter=dialect.sep,
                newlines_in_values=True,
                ignore_empty_lines=dialect.width > 1 or not data,
                invalid_row_handler=skip_blank if careful else None,
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=dialect.missing,
                decimal_point=mark,
            ),
        )
        if table.num_rows != self.lines or self.last:
            self._check_quotes()
        return {
            at: to_array(column) if at in numeric else column.combine_chunks()
            for at, column in zip(positions, table.columns, strict=True)
        }

    def _rows(self, columns: Columns) -> Rows:
        cells = {
            at: Cells(None, column) if isinstance(column, np.ndarray) else Cells(trim(column))
            for at, column in columns.items()
        }
        for unnamed in range(len(self.dialect.header.cells), self.dialect.width):
            if not among(cells[unnamed].text, [""]).all():
                raise self._ragged("a cell lies beyond the header")
        return Rows(len(next(iter(columns.values()))), cells, self._where, self.quotes)

    def _may_repeat_header(self, rows: Rows) -> bool:
        names = self.dialect.header.cells
        return all(
            cells.numbers is None and among(cells.text, names[at : at + 1] or [""]).any()
            for at, cells in rows.columns.items()
        )

    def _place(self, line: int) -> str:
        return f"line {self.first_line + line:,} of {self.dialect.name}"

    def _records(self) -> Iterator[Record]:
        for record in split_records(self.data, self.dialect.sep):
            if self.dialect.width == 1 or self.data[record.start] not in b"\r\n":
                yield record

    def _where(self, row: int) -> str:
        parsed = (record for record in self._records() if len(record.cells) == self.dialect.width)
        record = next(itertools.islice(parsed, row, None), None)
        return self._place(record.line if record else 0)

    def _check_quotes(self) -> None:
        check_quotes(self.data, self.dialect.sep, self.dialect.name, self.first_line)

    def _ragged(self, cause: object) -> BetahatError:
        sep, width, named = self.dialect.sep, self.dialect.width, len(self.dialect.header.cells)
        for record in self._records():
            count = len(record.cells)
            if not any(record.cells) or (count == width and not any(record.cells[named:])):
                continue
            expected = named if count == width else width
            if count > expected:
                remedy = f"Put quotes around any cell that contains {sep!r}, and name every column."
            elif record.end == len(self.data):
                remedy = "The file may be truncated; if this is a note under the table, delete it."
            else:
                remedy = "Add the missing cells (they may be empty), or delete the line."
            return BetahatError(
                f"There {'is 1 cell' if count == 1 else f'are {count} cells'} in "
                f"{self._place(record.line)} where {expected} are expected: "
                f"{sep.join(record.cells)[:80]!r}. {remedy}"
            )
        return BetahatError(f"The rows from {self._place(0)} on cannot be parsed: {str(cause)!r}.")
