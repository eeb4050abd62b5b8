"""The refusal of rows inside a table that are not observations: totals, means and titles.

A word alone proves little, since a shop can be called Total Wine, and neither does 1 + 2 = 3. So a
row is compared with the sum or mean of each run of rows beside it. One that is labelled as a
summary, or that starts or ends the table, needs fewer digits of agreement than any other.
"""

import re
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.data.labels import Labels
from betahat.errors import BetahatError
from betahat.sources.text.agreement import (
    LONGEST_RUN,
    ColumnTotals,
    best_run,
    describes,
    digits_of_agreement,
    may_be_sum,
    sums_of_rows_above,
)
from betahat.sources.text.footer import SHORT_STATISTIC, STATISTIC, TOTAL, first_filled
from betahat.sources.text.table import REPEATED_HEADER, CellRows

_WORDS = ("total", "sum", "mean", "average")
_COMMON = 10  # rows of the sample with one of the words, which make it part of a name
_SURELY_TOTAL = r"(?i)(grand |sub-? ?)totals?\W*"
_SUM_LABEL = r"(?i)(.{0,40}\W)?((sub-?)?totals?|sum)\W*|((sub-?)?totals?|sum)\W.{0,40}"
_MEAN_LABEL = r"(?i)(.{0,40}\W)?(mean|average)\W*|(mean|average)\W.{0,40}"

COMPARED_COLUMNS = 6  # of those in use, since each costs time in every piece
_MOST_EXAMINED = 12  # rows of each sort, in a piece
_AROUND = 100  # rows on each side that show how often labels are missing
_DIGITS_IF_LABELLED, _DIGITS_AT_AN_END, _DIGITS_ELSEWHERE = 2.0, 3.0, 4.0
_DIGITS_OF_A_GROUP = 1.5  # at least, for a column that sums the rows between two labelled ones


def _some(rows: np.ndarray) -> list[int]:
    """The first and last few."""
    half = _MOST_EXAMINED // 2
    return np.union1d(rows[:half], rows[-half:]).tolist()


@dataclass(frozen=True, slots=True)
class _NumberRows:
    """A piece of a table, with the numbers that a fit reads from it."""

    rows: CellRows
    columns: Sequence[np.ndarray]
    labels: Sequence[Labels]
    totals: ColumnTotals
    mentions: np.ndarray  # the rows that have a word such as "total"
    sums: list[int]  # rows that equal the sum of some just above them

    def block(self, start: int, stop: int) -> np.ndarray:
        return np.column_stack([column[max(start, 0) : stop] for column in self.columns])

    def row(self, row: int) -> np.ndarray:
        return np.array([column[row] for column in self.columns])

    def above(self, row: int, first: int = 0) -> np.ndarray:
        return self.block(max(row - LONGEST_RUN, first), row)[::-1]

    def below(self, row: int, stop: float = np.inf) -> np.ndarray:
        return self.block(row + 1, int(min(row + 1 + LONGEST_RUN, stop)))

    def refusal(self, row: int, finding: str) -> BetahatError:
        return self.rows.written.lines.doubt(self.rows.line(row), finding)

    def gaps_among_labels(self, row: int) -> list[bool]:
        """For each cell that has a word in the row beside this one, whether it is empty here."""
        cells, beside = self.rows.cells(row), self.rows.cells(row - 1 if row else 1)
        return [not cell for cell, other in zip(cells, beside, strict=False) if other[:1].isalpha()]

    def is_lone_text(self, row: int) -> bool:
        filled = list(filter(None, self.rows.cells(row))) if np.isnan(self.row(row)).all() else []
        return len(filled) == 1 and any(map(str.isalpha, filled[0]))

    def title_refusal(self, row: int) -> BetahatError:
        title = first_filled(self.rows.cells(row))
        finding = f"{title[:60]!r} looks like the title of another table"
        return self.rows.written.lines.doubt(self.rows.line(row), finding, to_end=True)


def _check_titles(piece: _NumberRows) -> None:
    """Refuse the title of another table.

    That is a lone text beside a gap, or any incomplete row between a gap and a repeated header.
    """
    rows, missing = piece.rows, [np.isnan(column) for column in piece.columns]
    if 2 * len(gaps := rows.after_gaps()) > rows.size + 2:
        return  # some files have a blank line under every row
    bare = np.logical_and.reduce([*missing, *(each.codes < 0 for each in piece.labels)])
    beside = np.unique(np.r_[gaps, gaps - 1, np.flatnonzero(bare[:-1]) + 1])
    beside = beside[(beside > 0) & np.any([each[beside] for each in missing], axis=0)]
    for row in _some(beside):
        gap_above, gap_below = row in gaps or not any(rows.cells(row - 1)), row + 1 in gaps
        above_header = gap_below and REPEATED_HEADER in rows.left_out and any(rows.cells(row))
        if (gap_above and above_header) or ((gap_above or gap_below) and piece.is_lone_text(row)):
            raise piece.title_refusal(row)


def _check_titles_between(earlier: _NumberRows, later: _NumberRows) -> None:
    last = earlier.rows.size - 1
    for piece, row in ((earlier, last), (later, 0)):
        if piece.is_lone_text(row) and (
            later.rows.line(0) > earlier.rows.line(last) + 1 or not any(earlier.rows.cells(last))
        ):
            raise piece.title_refusal(row)


class SummaryCheck:
    """One pass over one table. Its pieces arrive from any thread, and are examined in order."""

    def __init__(self, sample: CellRows, on_passing: Callable[[], None]) -> None:
        self._sample, self._on_passing = sample, on_passing
        self._lock = threading.Lock()
        self._waiting: dict[int, _NumberRows] = {}
        self._examined = 0
        self._first: _NumberRows | None = None
        self._latest: _NumberRows | None = None
        self._totals = ColumnTotals(np.zeros(1), np.zeros(1))  # of the pieces examined

    @cached_property
    def _rare_words(self) -> list[str]:
        """The words that are sought in every piece. Others are examined in the first only."""
        return [word for word in _WORDS if len(self._sample.mentioning([word])) < _COMMON]

    def add(
        self, number: int, rows: CellRows, columns: Sequence[np.ndarray], labels: Sequence[Labels]
    ) -> None:
        with np.errstate(all="ignore"):
            mentions = rows.mentioning(self._rare_words if number else _WORDS)
            totals, sums = ColumnTotals.of(columns), sums_of_rows_above(columns)
        with self._lock, np.errstate(all="ignore"):
            self._waiting[number] = _NumberRows(rows, columns, labels, totals, mentions, sums)
            while piece := self._waiting.pop(self._examined, None):
                if piece.rows.size:
                    if (piece.totals.counts < piece.rows.size).any():
                        _check_titles(piece)
                    if self._latest:
                        _check_titles_between(self._latest, piece)
                    self._check_labelled(piece)
                    self._check_largest(piece)
                    self._check_unlabelled(piece)
                    self._first, self._latest = self._first or piece, piece
                    self._totals = self._totals.plus(piece.totals)
                if piece.rows.last and self._first and self._latest:
                    self._check_end(self._latest, self._latest.rows.size - 1)
                    self._check_end(self._first, 0)
                    self._on_passing()
                self._examined += 1

    def _check_labelled(self, piece: _NumberRows) -> None:
        """Rows such as "North Total" and "Average of 2020"."""
        mentions, is_inside = piece.mentions, self._examined and not piece.rows.last
        if not len(mentions):
            return
        sizes = np.fmax(abs(piece.columns[0]), 0)
        largest_other = np.delete(sizes, mentions).max(initial=0)
        found: list[tuple[float, int, str]] = []
        # A word that is common in this piece is part of a name.
        some = [] if is_inside and len(mentions) > 100 else _some(mentions)
        for row in sorted({*some, int(mentions[sizes[mentions].argmax()])}):
            for cell in piece.rows.cells(row):
                if re.fullmatch(_SURELY_TOTAL, cell):
                    raise piece.refusal(row, f"{cell!r} marks a row of totals")
                mean = not re.fullmatch(_SUM_LABEL, cell)
                if not mean or re.fullmatch(_MEAN_LABEL, cell):
                    digits = self._beside(piece, row, mean)
                    # A total's parts may lie in another piece, or not all be listed.
                    if not mean and piece.rows.size > 20 and sizes[row] > 5 * largest_other > 0:
                        digits = np.inf
                    finding = f"the numbers beside {cell!r} look like "
                    finding += f"{'means' if mean else 'totals'} of other rows"
                    found.append((digits, row, finding))
                    break
        # Either the labelled rows agree as a rule, or one does so beyond any luck.
        needed = _DIGITS_IF_LABELLED + (len(found) - 1) * 0.75 + np.log10(self._examined + 1) * 2
        if sum(digits for digits, _, _ in found) >= needed:
            raise piece.refusal(*next(each[1:] for each in found if each[0]))
        for digits, row, finding in found:
            if digits >= _DIGITS_ELSEWHERE + np.log10(self._examined + 1):
                raise piece.refusal(row, finding)

    def _beside(self, piece: _NumberRows, row: int, mean: bool) -> float:
        """A row's agreement with those up to the next labelled row either way, or with all."""
        labelled = piece.mentions
        first = int(labelled[labelled < row].max(initial=-1)) + 1
        stop = int(labelled[labelled > row].min(initial=piece.rows.size))
        above = ColumnTotals.of(piece.columns, slice(first, row))
        others = piece.totals.plus(ColumnTotals.of(piece.columns, slice(row, row + 1)), -1)
        sides = (
            (piece.above(row, first), above if first else above.plus(self._totals)),
            (piece.below(row, stop), ColumnTotals.of(piece.columns, slice(row + 1, stop))),
        )
        best = 0.0
        for near, group in sides:
            if len(near):
                agreement = digits_of_agreement(piece.row(row), near, [group, others], mean)
                if not mean:
                    agreement[0] = np.maximum(agreement[0], _DIGITS_OF_A_GROUP * (agreement[0] > 0))
                best = max(best, best_run(agreement))
        return best

    def _check_largest(self, piece: _NumberRows) -> None:
        """Subtotals under any label or none. If there are some, the largest row inside is one."""
        inside = piece.columns[0][1:-1]
        if len(piece.columns) < 2 or not len(inside):
            return
        sizes = abs(inside)
        if np.isnan(sizes[row := int(sizes.argmax())]):
            row = int(np.fmax(sizes, 0).argmax())
        row += 1
        values = piece.row(row)
        above = self._totals.plus(ColumnTotals.of(piece.columns, slice(row)))
        for near, fixed in ((piece.above(row), [above]), (piece.below(row), [])):
            sums = np.vstack([np.nancumsum(near, axis=0), above.sums])
            if np.count_nonzero(abs(sums - values) < 1e-3 * abs(values), axis=1).max() < 2:
                continue  # as nearly always, and at little cost
            digits = best_run(digits_of_agreement(values, near, fixed), fewest_columns=2)
            if digits >= _DIGITS_ELSEWHERE + np.log10(self._examined + 1):
                raise piece.refusal(row, "the numbers are the sums of the rows beside them")

    def _check_unlabelled(self, piece: _NumberRows) -> None:
        """Subtotals of any size, which lack a label that the rows around them have."""
        for row in piece.sums:
            digits = best_run(digits_of_agreement(piece.row(row), piece.above(row), []))
            if digits < _DIGITS_AT_AN_END or not any(piece.gaps_among_labels(row)):
                continue
            # Every row of the table that lacks a label has had this chance to agree.
            around = range(max(row - _AROUND, 0), min(row + _AROUND, piece.rows.size))
            share = np.mean([any(piece.gaps_among_labels(other)) for other in around])
            tried = share * (self._totals.counts.max() + piece.rows.size)
            if digits >= _DIGITS_AT_AN_END + np.log10(tried):
                raise piece.refusal(row, "the numbers are the sums of the rows above them")

    def _check_end(self, piece: _NumberRows, row: int) -> None:
        """The table's first or last row, against all the others."""
        near = piece.above(row) if row else piece.below(row)
        if len(near) < 3:
            return
        cells = piece.rows.cells(row)
        label = first_filled(cells)
        named = re.fullmatch(TOTAL, label) or re.fullmatch(STATISTIC, label)
        if named and len(near) > 4 and len(piece.rows.mentioning([label])) <= 1:
            raise piece.refusal(row, f"{label[:60]!r} may name a summary of the other rows")
        if re.fullmatch(SHORT_STATISTIC, label) and describes(piece.row(row), near):
            raise piece.refusal(row, f"the numbers beside {label[:60]!r} describe the other rows")
        gaps = [] if all(cells) else piece.gaps_among_labels(row)
        others = self._totals.plus(ColumnTotals.of(piece.columns, slice(row, row + 1)), -1)
        # An observation whose gaps were filled with means keeps some of its labels.
        for mean in (False, True) if gaps and all(gaps) else (False,):
            if not mean and not may_be_sum(piece.row(row), others):
                continue
            needed = _DIGITS_IF_LABELLED if any(gaps) and not mean else _DIGITS_AT_AN_END
            if best_run(digits_of_agreement(piece.row(row), near, [others], mean)[:1]) >= needed:
                what = "means" if mean else "sums"
                raise piece.refusal(row, f"the numbers are the {what} of all the other rows")
