"""Whole rows of a delimited file, as columns.

Only the wanted columns are converted. Where that fails, or may have met a repeated header, every
column is read as text.
"""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.csv

from betahat.data.padding import PADDING
from betahat.data.strings import among, trim
from betahat.errors import BetahatError
from betahat.sources.tables.arrow import to_array
from betahat.sources.text.dialect import Dialect
from betahat.sources.text.lines import Lines
from betahat.sources.text.records import (
    Record,
    count_line_ends,
    find_words,
    last_boundary,
    row_starts,
    split_records,
    stray_quote,
    unpad_quotes,
)
from betahat.sources.text.streams import undecodable
from betahat.sources.text.table import CellRows, Cells

ParsedColumns = dict[int, np.ndarray | pa.Array]


def check_utf8(data: bytes | bytearray, lines: Lines, first_line: int) -> None:
    try:
        data.decode()
    except UnicodeDecodeError as error:
        line = lines.skip.in_file(first_line + count_line_ends(data[: error.start]))
        raise undecodable(lines.name, None, line) from None


def check_quotes(data: bytes | bytearray, sep: str, lines: Lines, first_line: int) -> None:
    if b'"' in data:
        data = unpad_quotes(data, sep)
        position = stray_quote(data, sep)
        if position is not None:
            line = first_line + count_line_ends(data[:position])
            raise BetahatError(
                f"A quote in {lines.place(line)} is never closed in its own row, and would swallow "
                "those below. Close or remove it, or leave the line out with ",
                lines.skipping(line),
                ". In the last row, the file may be truncated.",
            )


@dataclass(frozen=True)
class _ChunkRows:
    """The text of a chunk's rows, which is located only when it is asked for."""

    chunk: "Chunk"
    size: int

    @property
    def lines(self) -> Lines:
        return self.chunk.dialect.lines

    @property
    def width(self) -> int:
        return self.chunk.dialect.width

    @cached_property
    def _starts(self) -> np.ndarray:
        chunk, dialect = self.chunk, self.chunk.dialect
        starts = row_starts(chunk.data, dialect.sep, self.size == chunk.line_ends)
        if len(starts) == self.size:
            return starts
        # The parser passed over lines of padding, or read empty lines as missing values.
        return np.array(
            [each.start for each in chunk.records() if len(each.cells) == dialect.width]
        )

    def _start(self, row: int) -> int:
        data = self.chunk.data
        if self.size == self.chunk.line_ends and data.endswith(b"\n") and row in (0, self.size - 1):
            return last_boundary(data, len(data) - 1, self.chunk.dialect.sep) if row else 0
        return int(self._starts[row]) if row < len(self._starts) else 0

    def line(self, row: int) -> int:
        return self.chunk.first_line + count_line_ends(self.chunk.data[: self._start(row)])

    def cells(self, row: int) -> Sequence[str]:
        return next(split_records(self.chunk.data, self.chunk.dialect.sep, self._start(row))).cells

    def mentioning(self, words: Collection[str]) -> np.ndarray:
        if self.chunk.compiled:
            from betahat.sources.text.scanner import may_hold

            words = [word for word in words if may_hold(self.chunk.data, word)]
        found = find_words(self.chunk.data, words)
        if not len(found):
            return found
        counts = np.bincount(np.searchsorted(self._starts, found, "right"))
        return np.flatnonzero(counts[1 : self.size + 1])

    def after_blank_lines(self) -> np.ndarray:
        if self.size >= self.chunk.line_ends:
            return np.empty(0, np.intp)
        codes, starts = np.frombuffer(self.chunk.data, np.uint8), self._starts.clip(3)
        is_pair = (codes[starts - 1] == ord("\n")) & (codes[starts - 2] == ord("\r"))
        return np.flatnonzero(np.isin(codes[starts - 2 - is_pair], list(b"\r\n")))

    def quotes(self, cell: str) -> bool:
        return f'"{cell}"'.encode() in self.chunk.data

    def pads(self, cell: str) -> bool:
        sep = re.escape(self.chunk.dialect.sep)
        padded = rf'(?<![^{sep}"\r\n]) *{re.escape(cell)} +(?![^{sep}"\r\n])'
        return (
            sep != r"\ "
            and f"{cell} ".encode() in self.chunk.data
            and bool(re.search(padded.encode(), self.chunk.data))
        )


@dataclass(frozen=True, slots=True)
class Chunk:
    data: bytes | bytearray
    dialect: Dialect
    first_line: int
    line_ends: int
    compiled: bool  # the file is large enough to repay loading the compiled parser
    last: bool = False
    left_out: Counter[str] = field(default_factory=Counter)

    def read(self, positions: Collection[int], plain: Mapping[int, str]) -> CellRows:
        unnamed = range(len(self.dialect.header.cells), self.dialect.width)
        wanted = {*positions, *unnamed} or {0}
        mark = max(".,", key=list(plain.values()).count)  # the parsers take one
        numeric = {position: given for position, given in plain.items() if given in (mark, "")}
        try:
            columns = self._scan(wanted, numeric, mark) or self._parse(wanted, numeric, mark)
        except pa.ArrowInvalid:
            return self.read_all()
        rows = self._rows(columns)
        return self.read_all() if self._may_repeat_header(rows) else rows

    def read_all(self) -> CellRows:
        check_utf8(self.data, self.dialect.lines, self.first_line)
        try:
            columns = self._parse(range(self.dialect.width), {}, ".", careful=True)
        except pa.ArrowInvalid as error:
            self._check_quotes()
            raise self._ragged(error) from None
        return self._rows(columns).without_repeats(self.dialect.header)

    def _scan(
        self, positions: Collection[int], numeric: Mapping[int, str], mark: str
    ) -> ParsedColumns | None:
        dialect = self.dialect
        if not self.compiled or dialect.padded or dialect.width == 1:
            return None
        from betahat.sources.text.scanner import scan

        return scan(self.data, self.line_ends, dialect.sep, mark, dialect.width, positions, numeric)

    def _parse(
        self,
        positions: Collection[int],
        numeric: Mapping[int, str],
        mark: str,
        careful: bool = False,
    ) -> ParsedColumns:
        dialect = self.dialect

        def skip_blank(row: pyarrow.csv.InvalidRow) -> str:
            return "error" if row.text.strip(PADDING + dialect.sep + '"') else "skip"

        data = unpad_quotes(self.data, dialect.sep) if careful or dialect.padded else self.data
        if "" in numeric.values() and any(x in data and b"0" + x in data for x in (b"x", b"X")):
            numeric = {at: mark for at in numeric if numeric[at]}  # Arrow would read 0x1F as 31
        by_mark = {None: pa.string(), "": pa.int64(), mark: pa.float64()}
        types = {str(at): by_mark[numeric.get(at)] for at in positions}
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
        return {
            at: to_array(column.cast(pa.float64(), safe=False))
            if at in numeric
            else column.combine_chunks()
            for at, column in zip(positions, table.columns, strict=True)
        }

    def _rows(self, columns: ParsedColumns) -> CellRows:
        size = len(next(iter(columns.values())))
        if size != self.line_ends or (self.last and self.dialect.width == 1):
            self._check_quotes()
        cells = {
            at: Cells(None, column)
            if isinstance(column, np.ndarray)
            else Cells(trim(column), padded=column)
            for at, column in columns.items()
        }
        for unnamed in range(len(self.dialect.header.cells), self.dialect.width):
            if not among(cells[unnamed].text, [""]).all():
                raise self._ragged("a cell lies beyond the header")
        return CellRows(size, cells, _ChunkRows(self, size), self.last, self.left_out)

    def _may_repeat_header(self, rows: CellRows) -> bool:
        names = [*[""] * self.dialect.header.row_names, *self.dialect.header.written]
        return all(
            cells.numbers is None and among(cells.text, names[at : at + 1] or [""]).any()
            for at, cells in rows.columns.items()
        )

    def records(self) -> Iterator[Record]:
        for record in split_records(self.data, self.dialect.sep):
            if self.dialect.width == 1 or self.data[record.start] not in b"\r\n":
                yield record

    def _check_quotes(self) -> None:
        check_quotes(self.data, self.dialect.sep, self.dialect.lines, self.first_line)

    def _ragged(self, cause: object) -> BetahatError:
        sep, width, named = self.dialect.sep, self.dialect.width, len(self.dialect.header.cells)
        for record in self.records():
            count = len(record.cells)
            if not any(record.cells) or (count == width and not any(record.cells[named:])):
                continue
            expected = named if count == width else width
            lines, line = self.dialect.lines, self.first_line + record.line
            if count > expected:
                remedy = f"Put quotes around any cell that contains {sep!r}, and name every column."
            elif record.end == len(self.data):
                remedy = "The file may be truncated."
            else:
                remedy = "Add the missing cells."
            return BetahatError(
                f"There {'is 1 cell' if count == 1 else f'are {count} cells'} in "
                f"{lines.place(line)} where {expected} are expected: "
                f"{sep.join(record.cells)[:80]!r}. {remedy} If the line is no part of the table, "
                "leave it out with ",
                lines.skipping(line),
                ", or with all below it: ",
                lines.skipping(line, to_end=True),
                ".",
            )
        place = self.dialect.lines.place(self.first_line)
        return BetahatError(f"The rows from {place} on cannot be parsed: {str(cause)!r}.")
