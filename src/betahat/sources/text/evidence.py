"""What a column says about itself.

A sample says what kind of column it is. A question that a batch cannot answer (is 1.234 a
thousand? is 03/04 in March?) is put to the whole column once, and only when it arises. An answer
of None means that the file does not tell.
"""

import re
import threading
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypeVar

import pyarrow as pa

from betahat.data.batch import Kind
from betahat.sources.text import dates, numbers
from betahat.sources.text.options import TextOptions
from betahat.sources.text.strings import among, matches, select
from betahat.sources.text.table import SAMPLE_ROWS, Cells, Piece, Table

Answer = TypeVar("Answer")

# "None", "-" and "?" can be real labels, so among text they are not missing.
MISSING_TEXT = ("", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "<NA>", "\\N")
MISSING = (
    *MISSING_TEXT,
    "na",
    "N.A.",
    "n.a.",
    "NAN",
    "NaT",
    "None",
    ".",
    "..",
    "?",
    *"-\u2013\u2014",
)
SHEET_ERROR = r"#(N/A|NV|NAME\?|[A-Z][A-Z/0_]+!)|#{4,}"

_NEIGHBOURS, _NEIGHBOUR_CELLS = 200, 100


def kind_of(cell: str) -> Kind:
    if cell.lower() in ("true", "false"):
        return "boolean"
    if numbers.looks_numeric(cell) or (cell[0] == "#" and re.fullmatch(SHEET_ERROR, cell)):
        return "number"
    return "date" if dates.looks_like_date(cell) else "text"


def _first_proof(parts: Iterable[pa.Array], proofs: Mapping[Answer, str]) -> Answer | None:
    """The answer with most proofs in the first part that has any. The others are odd cells."""
    for text in parts:
        counts = {answer: matches(text, proof).sum() for answer, proof in proofs.items()}
        if any(counts.values()):
            return max(counts, key=counts.__getitem__)
    return None


class Context:
    """A table with the user's options, and what its columns together say about decimal marks."""

    def __init__(self, table: Table, options: TextOptions) -> None:
        self.table, self.options = table, options
        self.missing = MISSING + (options.na_values or ())

    @cached_property
    def _columns(self) -> list[pa.Array]:
        columns = list(self.table.sample.columns.values())[:_NEIGHBOURS]
        return [cells.written()[:_NEIGHBOUR_CELLS] for cells in columns]

    @cached_property
    def point_is_usual(self) -> bool:
        """Whether 1.234 is a fraction, unless its own column shows otherwise."""
        if self.table.sep == ";":
            return False
        may_be_comma = matches(pa.concat_arrays(self._columns), numbers.MARK_PROOFS[","]).any()
        return not may_be_comma or "," not in self.marks

    @cached_property
    def marks(self) -> dict[str, bool]:
        """The marks that the number columns prove, each with whether the other groups digits."""
        proven: dict[str, bool] = {}
        for column in self._columns:
            sample = set(column.to_pylist()).difference(self.missing)
            if all(map(numbers.looks_numeric, sample)):
                for mark, proof in numbers.MARK_PROOFS.items():
                    if any(re.fullmatch(proof, cell) for cell in sample):
                        grouped = numbers.OTHER_MARK[mark] in "".join(sample)
                        proven[mark] = proven.get(mark, False) or grouped
        return proven


class Evidence:
    def __init__(self, context: Context, position: int) -> None:
        self._context, self._position = context, position
        self._table, self._options, self.missing = context.table, context.options, context.missing
        self._lock = threading.RLock()
        self._answers: dict[str, Any] = {}

    def _once(self, question: str, answer: Callable[[], Answer]) -> Answer:
        with self._lock:
            if question not in self._answers:
                self._answers[question] = answer()
            return self._answers[question]

    def _scan(self) -> Iterator[tuple[Piece, Cells]]:
        yield self._table.sample, self._table.sample.columns[self._position]
        if not self._table.whole:
            for piece in self._table.preview():
                yield piece, piece.read([self._position], {}).columns[self._position]

    def _written(self) -> Iterator[pa.Array]:
        return (cells.written() for _, cells in self._scan())

    @cached_property
    def _sample(self) -> Cells:
        for _, cells in self._scan():
            present = ~among(cells.text, self.missing)
            if present.any():
                break
        return cells.take(present & (present.cumsum() <= SAMPLE_ROWS))

    @cached_property
    def sample(self) -> list[str]:
        """The first cells that are not missing."""
        return self._sample.text.to_pylist()

    @cached_property
    def kind(self) -> Kind | None:
        """What most of the sample is; None for an empty column."""
        if not len(self._sample.text):
            return None
        if self._is_plain("."):
            return "number"
        votes: Counter[Kind] = Counter()
        for cell, count in Counter(self.sample).items():
            votes[kind_of(cell)] += count
        kind = max(votes, key=votes.__getitem__)
        if kind != "text" and 2 * votes[kind] > len(self.sample):
            return kind
        return "number" if numbers.are_measurements(self.sample) else "text"

    def _is_plain(self, mark: str) -> bool:
        written = self._sample.written()
        return self._once(mark, lambda: numbers.parse_plain(written, mark) is not None)

    @cached_property
    def unit(self) -> str:
        if self._is_plain("."):
            return ""
        return numbers.usual_unit(self._sample.written().to_pylist())

    def plain_mark(self) -> str | None:
        """The decimal mark with which the parser may be left to read this column by itself."""
        if numbers.looks_numeric(self._table.header.cells[self._position]):
            return None  # a repeated header would pass for data
        if numbers.marks_in(self._sample.written()):
            mark = self.decimal(self._sample.written())
        else:
            mark = self._options.decimal or ("." if self._context.point_is_usual else None)
        return mark if mark and self._is_plain(mark) else None

    def decimal(self, text: pa.Array) -> str | None:
        """The decimal mark for these cells of the column."""
        marks = numbers.marks_in(text)
        if self._options.decimal or not marks:
            return self._options.decimal or "."
        if marks == "." and self._is_plain(".") and self._context.point_is_usual:
            return "."
        proven = self._once("decimal", lambda: _first_proof(self._written(), numbers.MARK_PROOFS))
        if proven:
            return proven
        doubtful = numbers.marks_in(select(text, matches(text, numbers.DOUBTFUL)))
        if not doubtful:
            return marks[0]
        if doubtful == "." and self._context.point_is_usual:
            return "."
        # Other columns count where they show what this very character is used for.
        if len(self._context.marks) == 1:
            ((mark, grouped),) = self._context.marks.items()
            if doubtful == mark or grouped or self._table.sep == ",":
                return mark
        return None

    def dayfirst(self) -> bool | None:
        if self._options.dayfirst is not None:
            return self._options.dayfirst
        return self._once("order", lambda: _first_proof(self._written(), dates.ORDER_PROOFS))

    def na_is_missing(self) -> bool | None:
        return self._once("NA", self._settle_na)

    def _settle_na(self) -> bool | None:
        """Among codes like EU, NA is a gap if it alone is bare, and a code if gaps are empty."""
        labels = set(self.sample)
        codes = [label for label in labels if re.fullmatch("[A-Z]{2,5}", label)]
        regional = any(len(code) == 2 or code in ("EMEA", "APAC", "LATAM") for code in codes)
        if not regional or "YES" in codes or 2 * len(codes) <= len(labels):
            return True
        for piece, cells in self._scan():
            has_na = among(cells.text, ["NA"]).any()
            if has_na and piece.quotes(self.sample[0]) and not piece.quotes("NA"):
                return True
            if among(cells.text, [""]).any():
                return False
        return None
