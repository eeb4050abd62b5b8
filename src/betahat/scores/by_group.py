"""Scores summed by group. Whitening is linear, so it can wait until the rows have been summed."""

import operator
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from betahat.data.labels import Labels
from betahat.numerics import sparse_products
from betahat.numerics.by_level import Entries, Tables, add_rows, padded, words_for
from betahat.numerics.products import entries_of
from betahat.scores.whitening import Whitening
from betahat.sums.basis import DesignRows
from betahat.sums.group_sums import LabelledSums


@dataclass(frozen=True, slots=True)
class ScoreSums:
    """A row for each group. With many levels it stays sparse, and is whitened by `pending`."""

    groups: LabelledSums
    pending: np.ndarray | None = None

    @staticmethod
    def of(total: LabelledSums, whitening: Whitening) -> "ScoreSums":
        """From the total of `sums_by_code`."""
        whitener, (numeric, raw) = whitening.whitener, _summed_columns(whitening)
        levels = whitener.raw.high[raw] if whitening.table is None else -np.eye(whitening.rank)
        stacked = np.vstack([whitener.dense.high[numeric], levels])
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

    Where whitening needs exact products, it is done row by row, and the sums are whitened. So are
    those of raw columns that have a `table`.
    """
    whitener = whitening.whitener
    if whitener.exact and not whitening.many_levels:
        sums = np.zeros((count, whitening.rank))
        for piece, whitened in rows.times(whitener):
            np.add.at(sums, codes[piece], whitened * sizes[piece, None])
        return sums
    (numeric, raw), working = _summed_columns(whitening), rows.working
    longest = len(codes) if count < len(codes) // 256 else np.bincount(codes).max(initial=0)
    words, width = words_for(longest, False), numeric.stop - numeric.start

    def sums_of(tables: Tables, first: int, width: int) -> np.ndarray:
        sums = np.zeros((count, words, padded(width)))
        add_rows(working, tables, [(Entries(codes, sizes), sums)], False, first)
        return (sums[:, 0] + sums[:, 1] if words > 1 else sums[:, 0])[:, :width]

    numbers = sums_of((), numeric.start, width)
    indicators = [entries_of(working, *each) for each in rows.indicators]
    if not indicators:
        return numbers
    if whitening.table is not None:
        tables = [(each, whitening.table) for each in indicators]
        return np.hstack([numbers, sums_of(tables, working.width, whitening.rank)])
    entries: list[Any] = [each.weighted(sizes, False)[:2] for each in indicators]
    if whitening.many_levels:
        # Groups times levels is too large to store, but each group meets few of the levels.
        from scipy import sparse

        shape = count, raw.stop - raw.start
        parts = (sparse.csr_array((v, (codes, at - raw.start)), shape=shape) for at, v in entries)
        return sparse.hstack([sparse.csr_array(numbers), sum(parts)], "csr")
    pitch = width + raw.stop - raw.start
    starts = codes * np.intp(pitch)
    starts += width - raw.start
    parts = (np.bincount(starts + at, values, count * pitch) for at, values in entries)
    sums = reduce(operator.iadd, parts).reshape(count, pitch).astype(np.float64, copy=False)
    sums[:, :width] = numbers
    return sums


def _summed_columns(whitening: Whitening) -> tuple[slice, slice]:
    """The run of numeric columns that whitening reads, and that of the factors' raw ones."""
    read = np.flatnonzero(whitening.whitener.dense.high.any(1)).tolist() or [0]
    slots = [slot.columns for slot in whitening.basis.layout.slots]
    raw = slice(min(map(np.min, slots), default=0), max(map(np.max, slots), default=-1) + 1)
    return slice(read[0], read[-1] + 1), raw
