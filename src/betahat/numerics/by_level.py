"""Sums and differences by level, by whichever code suits the size of the job.

Effects, their slopes and a factor's indicators are all sparse matrices S with one entry in each
row. So there are two operations: taking S T from some rows, and adding S' times the rows to a
table. Tables have a row for each level, and a multiple of four columns, which kernels take as one
vector.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from betahat.numerics.arithmetic import two_sum
from betahat.numerics.double import Double
from betahat.numerics.kernels import matrix_kernel
from betahat.numerics.strip import Strip
from betahat.numerics.working_rows import WorkingRows

GROUP = 4
_SHORT_SUM = 128  # terms, whose rounding errors add up to a few units in the last place


class Entries(NamedTuple):
    """S: each row's level, and its value there as high + low. With neither, the value is one."""

    codes: np.ndarray
    high: np.ndarray | None = None
    low: np.ndarray | None = None

    def weighted(self, weights: np.ndarray | None, exact: bool) -> "Entries":
        if weights is None or self.high is None:
            return self if weights is None else Entries(self.codes, weights)
        if not exact:
            return Entries(self.codes, self.high * weights)
        product = Double(self.high, self.low) * weights
        return Entries(self.codes, product.high, product.low)

    def times(self, rows: Any, exact: bool) -> Any:
        """Each row times its value: as a Double, if `exact`."""
        if self.high is None:
            return rows
        return (Double(self.high, self.low) if exact else self.high)[:, None] * rows


Tables = Sequence[tuple[Entries, np.ndarray]]  # each S with its table


def padded(columns: int) -> int:
    return -(-columns // GROUP) * GROUP


def words_for(longest: int, exact: bool) -> int:
    """How many float64 a running sum of so many terms needs, to keep the digits that they have."""
    return 1 + exact + (longest > _SHORT_SUM)


def total_of(sums: np.ndarray) -> Double:
    """From levels x words x columns."""
    if sums.shape[1] == 1:
        return Double(sums[:, 0])
    total = Double(*two_sum(sums[:, 0], sums[:, 1]))
    return total if sums.shape[1] == 2 else total + sums[:, 2]


def as_rows(values: Strip, compiled: bool) -> WorkingRows:
    """Numbers that are in working units already."""
    size, width = values.high.shape
    return WorkingRows((values,), size, None, None, np.zeros(1 + width), compiled=compiled)


def subtract(
    rows: WorkingRows, tables: Tables, exact: bool, width: int | None = None, first: int = 1
) -> Strip:
    """`width` columns from `first` on, less each S T. Any past the rows' own start from zero."""
    width = padded(rows.width - first) if width is None else width
    if rows.compiled:
        from betahat.numerics.kernels import level_kernel

        return Strip(*level_kernel.subtract(rows, first, width, tables, exact))
    own = (rows.exact if exact else rows.rounded)(slice(0, rows.size))[first : first + width]
    values: Any = Double.zeros(rows.size, width) if exact else np.zeros((rows.size, width))
    values[:, : len(own)] = own.T
    for entries, table in tables:
        values = values - entries.times(table[:, :width].take(entries.codes, 0), exact)
    return Strip(values.high, values.low) if exact else Strip(values)


def add_rows(rows: WorkingRows, tables: Tables, sums: Tables, exact: bool, first: int = 1) -> None:
    """To each of `sums`, add S' times what `subtract` gives. The rows' weights are not used.

    Each has the shape levels x words x columns, and all have the same columns.
    """
    width = sums[0][1].shape[2]
    if rows.compiled:
        from betahat.numerics.kernels import level_kernel

        level_kernel.add_rows(rows, first, width, tables, sums, exact)
        return
    strip, columns = subtract(rows, tables, exact, width, first), np.arange(1, 1 + width)
    for entries, table in sums:
        values = entries.times(Double(*strip) if exact else strip.high, exact)
        if table.shape[1] == 1:
            bins = entries.codes[:, None] * np.intp(width) + np.arange(width)
            table += np.bincount(bins.ravel(), values.ravel(), table.size).reshape(table.shape)
            continue
        terms = as_rows(Strip(values.high, values.low) if exact else Strip(values), False)
        found = matrix_kernel.cell_sums(
            terms, entries.codes, len(table), 0 * columns, columns, exact
        )
        found += Double(table[:, 0], table[:, 1])
        table[:, 0], table[:, 1] = found.high, found.low
