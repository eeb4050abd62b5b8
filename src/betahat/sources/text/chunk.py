"""Whole rows of a delimited file, parsed by Arrow.

The quick way converts only the wanted columns. Where that fails, or may have met a blank row or a
repeated header, the careful way reads every column as text.
"""

import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.csv

from betahat.errors import BetahatError
from betahat.sources.arrow import to_array
from betahat.sources.text.layout import Header
from betahat.sources.text.records import (
    Record,
    count_line_ends,
    split_records,
    stray_quote,
    unpad_quotes,
)
from betahat.sources.text.streams import undecodable
from betahat.sources.text.strings import PADDING, among, joined, matches, trim
from betahat.sources.text.table import Cells, Rows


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


@dataclass(frozen=True, slots=True)
class Chunk:
    data: bytes | bytearray
    dialect: Dialect
    first_line: int
    lines: int

    def quotes(self, cell: str) -> bool:
        return f'"{cell}"'.encode() in self.data

    def read(self, positions: Collection[int], plain: Mapping[int, str]) -> Rows:
        unnamed = range(len(self.dialect.header.cells), self.dialect.width)
        marks = list(plain.values())
        mark = max(".,", key=marks.count)  # the parser takes one
        numeric = {position for position in plain if plain[position] == mark}
        try:
            rows = self._parse({*positions, *unnamed} or {0}, numeric, mark, careful=False)
        except pa.ArrowInvalid:
            return self.read_all()
        return self.read_all() if self._may_have_filler(rows) else rows

    def read_all(self) -> Rows:
        check_utf8(self.data, self.dialect.name, self.first_line)
        try:
            rows = self._parse(range(self.dialect.width), (), ".", careful=True)
        except pa.ArrowInvalid as error:
            self._check_quotes()
            raise self._ragged(error) from None
        return rows.without_filler(self.dialect.header)

    def _parse(
        self, positions: Collection[int], numeric: Collection[int], mark: str, careful: bool
    ) -> Rows:
        dialect, filler = self.dialect, PADDING + self.dialect.sep + '"'
        data = unpad_quotes(self.data, dialect.sep) if careful or dialect.padded else self.data
        types = {str(p): pa.float64() if p in numeric else pa.string() for p in sorted(positions)}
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
                invalid_row_handler=(
                    (lambda row: "error" if row.text.strip(filler) else "skip") if careful else None
                ),
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=dialect.missing,
                decimal_point=mark,
            ),
        )
        if table.num_rows != self.lines or b'"' in data[-1024:]:
            self._check_quotes()
        columns = {}
        for name, parts in zip(types, table.columns, strict=True):
            array = parts.chunk(0) if parts.num_chunks == 1 else parts.combine_chunks()
            is_numeric = int(name) in numeric
            columns[int(name)] = Cells(None, to_array(array)) if is_numeric else Cells(trim(array))
        for position in range(len(dialect.header.cells), dialect.width):
            if not among(columns[position].text, [""]).all():
                raise self._ragged("a cell lies beyond the header")
        return Rows(table.num_rows, columns, self._where, self.quotes)

    def _may_have_filler(self, rows: Rows) -> bool:
        names = self.dialect.header.cells
        suspect = np.ones(rows.size, bool)
        for position, cells in sorted(rows.columns.items(), key=lambda c: c[1].numbers is None):
            if cells.numbers is None:
                suspect &= among(cells.text, ["", *names[position : position + 1]])
            else:
                suspect &= np.isnan(cells.numbers)
            if not suspect.any():
                return False
        filler = "[" + _escaped(PADDING.replace("\r\n", "") + self.dialect.sep + '"') + "]"
        header = f"{filler}+".join(map(_escaped, [name for name in names if name][:2]))
        pattern = rf"(?s:.*[\r\n])?(?:{filler}+(?:[\r\n]|$)|{filler}*{header})(?s:.*)"
        return bool(matches(joined(self.data, np.array([0, len(self.data)])), pattern)[0])

    def _place(self, line: int) -> str:
        return f"line {self.first_line + line:,} of {self.dialect.name}"

    def _records(self) -> Iterator[Record]:
        for record in split_records(self.data, self.dialect.sep):
            if self.data[record.start] not in b"\r\n":
                yield record

    def _where(self, row: int) -> str:
        parsed = (record for record in self._records() if len(record.cells) == self.dialect.width)
        record = next(itertools.islice(parsed, row, None), None)
        return self._place(record.line if record else 0)

    def _check_quotes(self) -> None:
        if b'"' in self.data:
            data = unpad_quotes(self.data, self.dialect.sep)
            position = stray_quote(data, self.dialect.sep)
            if position is not None:
                raise BetahatError(
                    f"A quote in {self._place(count_line_ends(data[:position]))} is never closed. "
                    "Close or remove it; if this is the last row, the file may be truncated."
                )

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


def _escaped(text: str) -> str:
    return "".join(rf"\x{{{ord(character):x}}}" for character in text[:100])
