"""What the batched kernels take and give. Column 0 is the constant, and responses come last."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from betahat.numerics.double import Double


@lru_cache(maxsize=8)
def triangle(width: int) -> tuple[np.ndarray, ...]:
    """The row and the column of each entry of a lower triangle, row by row."""
    return np.tril_indices(width)


@lru_cache(maxsize=8)
def _diagonal(width: int) -> np.ndarray:
    return np.flatnonzero(np.equal(*triangle(width)))


class DenseRows(NamedTuple):
    """Rows x columns in C order, each value being high + low.

    An absent part is empty and not None, so that one compiled kernel serves every case.
    """

    high: np.ndarray
    low: np.ndarray  # has no rows where all would be zero
    weights: np.ndarray  # empty where all would be one

    def take(self, rows: np.ndarray | slice) -> "DenseRows":
        if isinstance(rows, slice):
            return DenseRows(*(part[rows] for part in self))
        return DenseRows(*(part.take(rows, 0) if len(part) else part for part in self))

    def exact(self) -> Double:
        return Double(self.high, self.low if len(self.low) else None)

    @staticmethod
    def join(pieces: "list[DenseRows]") -> "DenseRows":
        if len(pieces) == 1:
            return pieces[0]
        highs, lows, weights = map(list, zip(*pieces, strict=True))
        if any(map(len, lows)):
            lows = [piece.exact().low for piece in pieces]
        if any(map(len, weights)):
            weights = [w if len(w) else np.ones(len(high)) for high, _, w in pieces]
        return DenseRows(*map(np.concatenate, (highs, lows, weights)))


class Columns(NamedTuple):
    """The columns after the constant, each a contiguous float64 vector that may be the user's."""

    high: list[np.ndarray]
    low: list[np.ndarray | None]
    weights: np.ndarray | None


class BatchedMoments(NamedTuple):
    """Z'WZ for each of many regressions, where Z is its rows, scaled, less its `shift`."""

    products: Double  # regressions x the entries of the lower triangle, row by row
    shift: np.ndarray  # regressions x columns
    exponents: np.ndarray | None = None  # as in `scaling`; None where nothing is scaled

    @staticmethod
    def zeros(count: int, width: int) -> "BatchedMoments":
        entries = width * (width + 1) // 2
        return BatchedMoments(Double.zeros(count, entries), np.zeros((count, width)))

    def take(self, systems: slice | np.ndarray) -> "BatchedMoments":
        exponents = None if self.exponents is None else self.exponents[systems]
        return BatchedMoments(self.products[systems], self.shift[systems], exponents)

    @property
    def arrays(self) -> tuple[np.ndarray, ...]:
        """As a kernel takes them."""
        return self.products.high, self.products.low, self.shift

    @property
    def weight(self) -> np.ndarray:
        """Each regression's total weight."""
        return self.products.high[:, 0]

    @property
    def squares(self) -> np.ndarray:
        """The diagonals, regressions x columns."""
        return self.products.high.take(_diagonal(self.shift.shape[1]), 1)

    def gram(self, system: int) -> Double:
        """One regression's whole matrix."""
        width = self.shift.shape[1]
        gram, (left, right) = Double.zeros(width, width), triangle(width)
        gram[left, right] = gram[right, left] = self.products[system]
        return gram


class Shape(NamedTuple):
    """The terms are the columns first:stop. With no intercept, `first` is 1."""

    first: int
    stop: int
    width: int

    @property
    def terms(self) -> slice:
        return slice(self.first, self.stop)

    @property
    def report(self) -> tuple[int, int]:
        """A row for each response: the statistics below, then coefficients, then their errors."""
        return self.width - self.stop, COEFFICIENTS + 2 * (self.stop - self.first)


class Systems(NamedTuple):
    """What the sweep needs beside the sums. The last three have a row for each regression."""

    shape: Shape
    precision: np.ndarray  # as in `NormalEquations`
    nobs: np.ndarray
    lacks_level: np.ndarray
    ahead: DenseRows  # the row that each is to predict; empty where none is


# CENTRED is 1 where some term is a constant. DUPLICATES counts the terms that nearly repeat others.
# SPREAD is the response's root mean square, about its mean if CENTRED.
RSS, EXPLAINED, RANK, CENTRED, ERROR, DUPLICATES, PREDICTION, SPREAD, COEFFICIENTS = range(9)
SOUND_ERROR = 1e-10  # no smaller ERROR calls for a warning
