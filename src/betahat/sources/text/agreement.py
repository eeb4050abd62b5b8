"""How closely a row agrees with a statistic of other rows.

Agreement is in digits, log10(spread / error): about -log10 of the chance that it is a coincidence.
The error counts as no less than the step in which the column's numbers are written.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

LONGEST_RUN = 1000  # of the rows near another that are tried
_EXACT = 1e-13  # of a running total: what rounding can add to it
_MOST_SUMS = 2


@dataclass(frozen=True, slots=True)
class ColumnTotals:
    """Each column's sum and number of values, over some rows."""

    sums: np.ndarray
    counts: np.ndarray

    @classmethod
    def of(cls, columns: Sequence[np.ndarray], rows: slice = slice(None)) -> "ColumnTotals":
        sums, counts = np.zeros((2, len(columns)))
        for at, column in enumerate(columns):
            values = column[rows]
            sums[at] = values.sum()
            if np.isnan(sums[at]):
                values = values[values == values]
                sums[at] = values.sum()
            counts[at] = len(values)
        return cls(sums, counts)

    def plus(self, other: "ColumnTotals", sign: int = 1) -> "ColumnTotals":
        return ColumnTotals(self.sums + sign * other.sums, self.counts + sign * other.counts)


def digits_of_agreement(
    row: np.ndarray, near: np.ndarray, fixed: Sequence[ColumnTotals], mean: bool = False
) -> np.ndarray:
    """The digits in which a row agrees with the sums or means of runs of rows: runs x columns.

    The runs are the `fixed` ones, then the first k of the `near` rows for every k. Trying so many
    costs each of those log10(k) digits.
    """
    present = np.isfinite(near)
    values = np.where(present, near, 0)
    sums = np.vstack([*(run.sums for run in fixed), values.cumsum(0)])
    counts = np.vstack([*(run.counts for run in fixed), present.cumsum(0)])
    reach = np.r_[[len(near) - 1] * len(fixed), : len(near)].astype(int)
    step, last_place = _step(np.vstack([row, values[:30]])), _last_place(row)
    if mean:
        error, allowed = abs(row - sums / counts), last_place / 2
        spread = (np.fmax.accumulate(near) - np.fmin.accumulate(near))[reach]
    else:
        error, spread = abs(row - sums), abs(row - sums / counts)
        ratio = abs(row) / np.maximum.accumulate(abs(values))[reach]
        # Rounded parts need not add up exactly; but small counts do, and 1, 2, 4, 8 is no sum.
        may_be_rounded = (ratio > 2.2) & (abs(row) > 200 * step)
        allowed = np.where(may_be_rounded, last_place / 2 + step * np.sqrt(counts), step / 2)
    digits = np.log10(spread / np.maximum(step, 2 * error))
    digits[len(fixed) :] -= np.log10(counts[len(fixed) :])
    if not mean:
        digits += np.where((ratio > 1) & (counts > 2), 0.5, 0)
    return np.where((error <= allowed) & (counts > 1) & (digits > 0), digits, 0)


def may_be_sum(row: np.ndarray, run: ColumnTotals) -> bool:
    """False where `digits_of_agreement` is sure to find none, as the error outgrows the spread."""
    return bool((abs(row - run.sums) < 2 * abs(row - run.sums / run.counts)).any())


def sums_of_rows_above(columns: Sequence[np.ndarray]) -> list[int]:
    """The few largest rows that equal the sum of a run just above them, in two columns or the one.

    In a column of amounts the running total never falls, so a search finds where each run starts.
    """
    amounts = (each for each in columns if not (each < 0).any() and (each > 1).any())
    if (values := next(amounts, None)) is None:
        return []
    values = np.fmax(values, 0)
    last, before = values[1:-1], values[:-2]
    rows = 2 + np.flatnonzero(((last + before) * (1 - _EXACT) <= values[2:]) & (last < values[2:]))
    running = np.append(0, values.cumsum())
    wanted, slack = running[rows] - values[rows], _EXACT * running[rows]
    starts = np.searchsorted(running, wanted + slack, "right") - 1
    found = (starts >= 0) & (running[starts] >= wanted - slack)
    rows, runs = rows[found], np.column_stack([starts, rows])[found].ravel()
    if not len(rows):
        return []
    sums = [(np.add.reduceat(each, runs)[::2], each[rows]) for each in columns]
    agreeing = np.sum([(abs(total - own) < 1e-9 * abs(own)) for total, own in sums], axis=0)
    rows = rows[agreeing >= min(len(columns), 2)]
    return rows[np.argsort(-values[rows])[:_MOST_SUMS]].tolist()


def _step(rows: np.ndarray) -> np.ndarray:
    """Each column's greatest common divisor, down to the ninth digit of its largest value."""
    rows = np.where(np.isfinite(rows), abs(rows), 0)
    unit = 10 ** (np.ceil(np.log10(rows.max(0).clip(1e-290))) - 9)
    return np.gcd.reduce(np.rint(rows / unit).astype(np.int64)).clip(1) * unit


def _last_place(row: np.ndarray) -> np.ndarray:
    """The value of a 1 in each number's last decimal place."""
    decimals = [np.format_float_positional(value).partition(".")[2] for value in row]
    return np.maximum(0.1 ** np.array([len(digits) for digits in decimals]), 1e-9 * abs(row))


def best_run(agreement: np.ndarray, fewest_columns: int = 1) -> float:
    """The digits of the run that agrees best, in its three best columns."""
    runs = agreement[np.count_nonzero(agreement, axis=1) >= fewest_columns]
    return float(np.sort(runs)[:, -3:].sum(1).max(initial=0))


def describes(row: np.ndarray, near: np.ndarray) -> bool:
    """Whether a row holds the others' standard deviations, extremes or counts, in every column."""
    present = np.isfinite(near)
    if (counts := present.sum(0)).min() < 3:
        return False
    deviation = np.nanstd(near, axis=0, ddof=1)
    statistics = [
        deviation,
        deviation / counts**0.5,
        np.nanmin(near, 0),
        np.nanmax(near, 0),
        counts,
    ]
    # Of a long table only the end is at hand, which has about the same deviation as the whole.
    slack = _last_place(row) / 2 + (len(near) == LONGEST_RUN) * deviation / 10
    return bool((abs(row - statistics) <= slack)[:, np.isfinite(row)].all(1).any())
