"""What a column says about itself.

A sample says what kind of column it is. A question that a batch cannot answer (is 1.234 a
thousand? is 03/04 in March?) is put to the whole column once, and only when it arises. An answer
of None means that the file does not tell.
"""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa

from betahat.data import dates
from betahat.data.batch import Kind
from betahat.data.strings import among, characters, first_proof, matches, select
from betahat.numerics.strip import has_long_integers
from betahat.sources.tables.arrow import to_array
from betahat.sources.text import numbers
from betahat.sources.text.missing import DASHES, SHEET_ERROR, STAND_IN, missing_cells
from betahat.sources.text.options import TextOptions
from betahat.sources.text.table import CellRows, Cells, TextTable

Answer = TypeVar("Answer")

SAMPLE_ROWS = 1000
_NEIGHBOURS, _NEIGHBOUR_CELLS = 200, 100


def cell_kind(cell: str) -> Kind:
    if cell.lower() in ("true", "false"):
        return "boolean"
    if numbers.looks_numeric(cell) or (cell[0] == "#" and re.fullmatch(SHEET_ERROR, cell)):
        return "number"
    return "date" if dates.looks_like_date(cell) else "text"


class TableEvidence:
    """A table with the user's options, and what its columns together say about decimal marks."""

    def __init__(self, table: TextTable, options: TextOptions) -> None:
        self.table, self.options = table, options
        self.missing = missing_cells(options)

    @cached_property
    def _columns(self) -> list[pa.Array]:
        columns = list(self.table.sample.columns.values())[:_NEIGHBOURS]
        return [cells.written()[:_NEIGHBOUR_CELLS] for cells in columns]

    @cached_property
    def point_is_usual(self) -> bool:
        """Whether 1.234 is a fraction, unless its own column shows otherwise."""
        if self.table.sep == ";":
            return False
        cells = pa.concat_arrays(self._columns)
        may_be_comma = b"," in characters(cells) and matches(cells, numbers.MARK_PROOFS[","]).any()
        return not may_be_comma or "," not in self.marks

    @cached_property
    def marks(self) -> dict[str, bool]:
        return self.marks_beside(None)

    def marks_beside(self, position: int | None) -> dict[str, bool]:
        """The marks that the other number columns prove, each with whether digits are grouped."""
        proven: dict[str, bool] = {}
        for at, column in enumerate(self._columns):
            sample = set(column.to_pylist()).difference(self.missing)
            if at != position and all(map(numbers.looks_numeric, sample)):
                for mark, proof in numbers.MARK_PROOFS.items():
                    if any(re.fullmatch(proof, cell) for cell in sample):
                        grouped = numbers.OTHER_MARK[mark] in "".join(sample)
                        proven[mark] = proven.get(mark, False) or grouped
        return proven


class ColumnEvidence:
    def __init__(self, context: TableEvidence, position: int) -> None:
        self._context, self._position = context, position
        self._table, self._options, self.missing = context.table, context.options, context.missing
        self._lock = threading.RLock()
        self._answers: dict[str, Any] = {}

    def _once(self, question: str, answer: Callable[[], Answer]) -> Answer:
        with self._lock:
            if question not in self._answers:
                self._answers[question] = answer()
            return self._answers[question]

    def _scan(self) -> Iterator[tuple[CellRows, Cells]]:
        yield self._table.sample, self._table.sample.columns[self._position]
        if not self._table.whole:
            for piece in self._table.preview():
                rows = piece.read([self._position], {})
                yield rows, rows.columns[self._position]

    def _written(self) -> Iterator[pa.Array]:
        return (cells.written() for _, cells in self._scan())

    @cached_property
    def bare_numbers(self) -> np.ndarray | None:
        """The column in the table's sample, read with a decimal point, if all of it is numbers.

        Most columns are, and need no search for missing values, units or stand-ins.
        """
        cells = self._table.sample.columns[self._position]
        if self._options.na_values or not len(cells.text):
            return None
        if cells.numbers is not None:
            return None if np.isnan(cells.numbers).any() else cells.numbers
        parsed = numbers.parse_plain(cells.text, ".")
        return None if parsed is None or np.isnan(values := to_array(parsed)).any() else values

    @cached_property
    def _sample(self) -> Cells:
        """The first cells that show the column's kind, or failing those, any that are there."""
        if self.bare_numbers is not None:
            return self._table.sample.columns[self._position][:SAMPLE_ROWS]
        found = None
        for _, cells in self._scan():
            present = ~among(cells.text, self.missing)
            if present.any():
                found = cells, present
                is_plain = not characters(cells.text).translate(None, b"0123456789.,-")
                if (
                    told := present if is_plain else present & ~matches(cells.text, STAND_IN)
                ).any():
                    found = cells, told
                    break
        cells, present = found or (cells, present)
        return cells.take(present & (present.cumsum() <= SAMPLE_ROWS))

    @cached_property
    def sample(self) -> list[str]:
        """The first cells that are not missing."""
        return self._sample.text.to_pylist()

    @cached_property
    def kind(self) -> Kind | None:
        """What most of the sample's cells are, or most of its distinct ones. None if it is empty.

        Months are categories of dates, so that they serve both as a factor and as a time.
        """
        if not len(self._sample.text):
            return None
        if self._is_plain("."):
            return "number"
        counts = Counter(self.sample)
        kinds = {cell: cell_kind(cell) for cell in counts}
        kind, votes = Counter(map(kinds.__getitem__, self.sample)).most_common(1)[0]
        if kind != "text" and 2 * votes > len(self.sample):
            return kind
        if 2 * list(kinds.values()).count("number") > max(len(kinds), 4):
            return "number"
        if dates.are_months(counts):
            return "category"
        return "number" if numbers.are_measurements(self.sample) else "text"

    def _is_plain(self, mark: str) -> bool:
        if mark == "." and self.bare_numbers is not None:
            return True
        written = self._sample.written()
        return self._once(mark, lambda: numbers.parse_plain(written, mark) is not None)

    @cached_property
    def unit(self) -> str:
        if self._is_plain("."):
            return ""
        return numbers.usual_unit(self._sample.written().to_pylist())

    @cached_property
    def has_long_integers(self) -> bool:
        """Whether it starts with integers that float64 would round, such as nanosecond times."""
        whole = numbers.parse_integers(self._sample.text)
        return whole is not None and has_long_integers(to_array(whole))

    def plain_mark(self) -> str | None:
        """The decimal mark with which the parser may be left to read this column by itself.

        It is "" while the column has shown only whole numbers, or a later 1.000 would pass for 1.
        """
        if self.has_long_integers:
            return None
        if numbers.looks_numeric(self._table.header.cells[self._position]):
            return None  # a repeated header would pass for data
        if self._sample_marks:
            mark = self._once("plain", lambda: self.decimal(self._sample.written()))
        else:
            mark = self._options.decimal or self._answers.get("decimal") or ""
        return mark if mark is not None and self._is_plain(mark or ".") else None

    @cached_property
    def _sample_marks(self) -> str:
        return numbers.marks_in(self._sample.written())

    def decimal(self, text: pa.Array) -> str | None:
        """The decimal mark for these cells of the column."""
        marks = numbers.marks_in(text)
        if self._options.decimal or not marks:
            return self._options.decimal or "."
        if marks == "." and self._is_plain(".") and self._context.point_is_usual:
            if not self._sample_marks and self._proven_mark() == ".":
                return "."
            return "." if not self._mixes_thousands(text) or self._proven_mark() == "." else None
        if marks == "," and self._may_list_choices(text):
            return None
        if proven := self._proven_mark():
            return proven
        doubtful = numbers.marks_in(select(text, matches(text, numbers.DOUBTFUL)))
        if not doubtful:
            return marks[0]
        if doubtful == "." and self._context.point_is_usual and not self._mixes_thousands(text):
            return "."
        # Other columns count where they show what this very character is used for.
        if len(self._context.marks) == 1 and not (doubtful == "." and self._context.point_is_usual):
            ((mark, grouped),) = self._context.marks.items()
            if doubtful == mark or grouped or self._table.sep == ",":
                return mark
        return None

    def _proven_mark(self) -> str | None:
        return self._once("decimal", lambda: first_proof(self._written(), numbers.MARK_PROOFS))

    @cached_property
    def _sample_proves_point(self) -> bool:
        first = (cell.as_py() for cell in self._sample.written()[:_NEIGHBOUR_CELLS])
        return any("." in cell and re.fullmatch(numbers.MARK_PROOFS["."], cell) for cell in first)

    def _mixes_thousands(self, text: pa.Array) -> bool:
        if self._sample_proves_point or matches(text, numbers.MARK_PROOFS["."]).any():
            return False
        return numbers.mixes_thousands(self.sample + text.unique().to_pylist())

    def needs_text(self, values: np.ndarray) -> bool:
        """Whether numbers that the parser read could be 950 beside 1.200, unlike the sample."""
        if self._options.decimal or self._sample_marks != "." or self._sample_proves_point:
            return False
        whole = values[np.floor(values) == values]
        return len(whole) > 0 and (
            len(whole) > len(values) / 100 or abs(whole).max() > self._largest
        )

    @cached_property
    def _largest(self) -> float:
        return max(abs(float(cell)) for cell in self.sample)

    def _may_list_choices(self, text: pa.Array) -> bool:
        """Whether every cell with a comma is like "1,2", and the table has no decimal commas."""

        def ascend(cells: pa.Array) -> bool:
            with_comma = select(cells, matches(cells, ".*,.*"))
            if not matches(with_comma, numbers.CHOICES).all():
                return False
            pairs = (cell.split(",") for cell in with_comma.unique().to_pylist())
            return all(int(first) < int(second) for first, second in pairs)

        def anywhere() -> bool:
            others = self._context.marks_beside(self._position)
            if "," in others or (self._table.sep == ";" and "." not in others):
                return False
            return all(
                ascend(cells) and "." not in numbers.marks_in(cells) for cells in self._written()
            )

        return ascend(text) and self._once("choices", anywhere)

    def dash_may_be_zero(self, rows: CellRows) -> bool:
        """Whether a dash among these numbers is in an accounting format, which writes 0 so."""
        if any(dash in (self._options.na_values or ()) for dash in DASHES):
            return False
        formatted = self.unit or not (self._is_plain(".") or self._is_plain(","))
        return bool(formatted) or rows.written.pads("-")

    def dayfirst(self) -> bool | None:
        if self._options.dayfirst is not None:
            return self._options.dayfirst
        return self._once("order", lambda: dates.day_comes_first(self._written()))

    def blanks_may_repeat(self, labels: pa.Array) -> bool:
        """Whether each label stands once above empty cells, as merged cells and pivot tables do."""
        filled = ~among(labels, [""])
        count = int(filled.sum())
        if self._options.na_values or count < 2 or 2 * count > len(labels) or not filled[0]:
            return False
        apart = not (filled[:-1] & filled[1:]).any() and not filled[-1]
        distinct = len(labels.unique()) - 1
        return (apart and distinct > 1) or distinct == count > 3

    def na_is_missing(self) -> bool | None:
        return self._once("NA", self._settle_na)

    def _settle_na(self) -> bool | None:
        """Among codes like EU, NA is a gap if it alone is bare, and a code if gaps are empty."""
        labels = set(self.sample)
        codes = [label for label in labels if re.fullmatch("[A-Z]{2,5}", label)]
        regional = any(len(code) == 2 or code in ("EMEA", "APAC", "LATAM") for code in codes)
        if not regional or "YES" in codes or 2 * len(codes) <= len(labels):
            return True
        for rows, cells in self._scan():
            has_na = among(cells.text, ["NA"]).any()
            if has_na and rows.written.quotes(self.sample[0]) and not rows.written.quotes("NA"):
                return True
            if among(cells.text, [""]).any():
                return False
        return None
