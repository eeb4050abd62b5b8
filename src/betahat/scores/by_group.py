"""Scores summed by group. Whitening is linear, so it can wait until the rows have been summed."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.data.labels import Labels
from betahat.numerics import sparse_products
from betahat.numerics.by_level import add_rows, subtract
from betahat.numerics.products import cell_sums
from betahat.numerics.working_rows import WorkingRows
from betahat.scores.whitening import Whitening
from betahat.sums.basis import DesignRows
from betahat.sums.group_sums import LabelledSums

_FEW_ROWS = 4  # in the average group


@dataclass(frozen=True, slots=True)
class ScoreSums:
    """A row for each group. With many levels it stays sparse, and is whitened by `pending`."""

    groups: LabelledSums
    pending: np.ndarray | None = None

    @staticmethod
    def of(total: LabelledSums, whitening: Whitening) -> "ScoreSums":
        """From the total of `sums_by_code`."""
        whitener = whitening.whitener
        stacked = whitener.dense.high
        if whitening.basis.layout.slots:
            stacked = np.vstack([stacked, whitener.raw.high])
        if whitening.many_levels:
            return ScoreSums(total, stacked)
        return ScoreSums(total if whitener.exact else total._replace(sums=total.sums @ stacked))

    @property
    def labels(self) -> tuple[Labels, ...]:
        return self.groups.labels

    def by(self, *columns: int) -> "ScoreSums":
        """The sums over the wider groups that some of the columns of labels make."""
        if len(columns) == len(self.labels):
            return self
        return ScoreSums(self.groups.by(*columns), self.pending)

    def matrix(self) -> np.ndarray:
        """Groups x rank."""
        sums = self.groups.sums
        return np.asarray(sums if self.pending is None else sums @ self.pending)

    def outer(self) -> np.ndarray:
        """The sum of s_g s_g'."""
        products = self.groups.sums.T @ self.groups.sums
        if self.pending is None:
            return np.asarray(products)
        return sparse_products.sandwich(self.pending.T, products.toarray())


def sums_by_code(
    whitening: Whitening, rows: DesignRows, sizes: np.ndarray, codes: np.ndarray, count: int
) -> Any:
    """The sums of size_i x_i for each code: of the numeric columns, and then of the raw ones.

    Where whitening needs exact products, it is done row by row, and the sums are whitened.
    """
    whitener = whitening.whitener
    if whitener.exact and not whitening.many_levels:
        sums = np.zeros((count, whitening.rank))
        for piece, whitened in rows.times(whitener):
            np.add.at(sums, codes[piece], whitened * sizes[piece, None])
        return sums
    numeric = _numeric_sums(rows.working, sizes, codes, count)
    entries = [
        (columns, sizes * rows.values(at).high if at else sizes) for columns, at in rows.indicators
    ]
    if whitening.many_levels:
        # Groups times levels is too large to store, but each group meets few of the levels.
        from scipy import sparse

        shape = (count, len(whitener.raw))
        raw = sum(sparse.csr_array((values, (codes, at)), shape=shape) for at, values in entries)
        return sparse.hstack([sparse.csr_array(numeric), raw], "csr")
    if not entries:
        return numeric
    width = numeric.shape[1]
    sums = np.zeros((count, width + len(whitener.raw)))
    sums[:, :width], starts = numeric, codes * np.intp(sums.shape[1]) + width
    for columns, values in entries:
        np.add.at(sums.ravel(), starts + columns, values)
    return sums


def _numeric_sums(
    rows: WorkingRows, sizes: np.ndarray, codes: np.ndarray, count: int
) -> np.ndarray:
    if not (rows.compiled and rows.width > 1 and count * _FEW_ROWS > len(codes)):
        columns = np.arange(rows.width)
        return cell_sums(rows.weighted(sizes), codes, count, 0 * columns, columns, False).high
    # Sums of a few rows each need no double-double, which would cost more than the rows do.
    levels = codes.astype(np.int32)[None]
    values = subtract(rows, levels, [], False).high
    values *= sizes[:, None]
    sums = np.zeros((count, values.shape[1]))
    add_rows(values, levels, sums, True)
    return np.column_stack([np.bincount(codes, sizes, count), sums[:, : rows.width - 1]])
