"""What the kernels take and give. Column 0 is always the constant, and responses come last."""

from typing import NamedTuple

import numpy as np

from betahat.numerics.double import Double


class Matrix(NamedTuple):
    """Rows x columns in C order, each value being high + low."""

    high: np.ndarray
    low: np.ndarray  # has no rows where all would be zero
    weights: np.ndarray  # empty where all would be one

    def take(self, rows: np.ndarray | slice) -> "Matrix":
        if isinstance(rows, slice):
            return Matrix(*(part[rows] for part in self))
        return Matrix(*(part.take(rows, 0) if len(part) else part for part in self))

    def exact(self) -> Double:
        return Double(self.high, self.low if len(self.low) else None)

    @staticmethod
    def join(pieces: "list[Matrix]") -> "Matrix":
        if len(pieces) == 1:
            return pieces[0]
        highs, lows, weights = map(list, zip(*pieces, strict=True))
        if any(map(len, lows)):
            lows = [piece.exact().low for piece in pieces]
        if any(map(len, weights)):
            weights = [w if len(w) else np.ones(len(high)) for high, _, w in pieces]
        return Matrix(*map(np.concatenate, (highs, lows, weights)))


class Sums(NamedTuple):
    """For each regression, the lower triangle of Z'WZ by rows, for Z its rows less `shift`."""

    high: np.ndarray
    low: np.ndarray
    shift: np.ndarray

    @staticmethod
    def zeros(count: int, width: int) -> "Sums":
        entries = width * (width + 1) // 2
        return Sums(*(np.zeros((count, size)) for size in (entries, entries, width)))

    def take(self, systems: slice) -> "Sums":
        return Sums(*(part[systems] for part in self))


class Shape(NamedTuple):
    """The terms are the columns first:stop. With no intercept, `first` is 1."""

    first: int
    stop: int
    width: int

    @property
    def report(self) -> tuple[int, int]:
        """A row for each response: the statistics below, then coefficients, then their errors."""
        return self.width - self.stop, COEFFICIENTS + 2 * (self.stop - self.first)


RSS, EXPLAINED, RANK, CENTRED, ERROR, DUPLICATES, PREDICTION, COEFFICIENTS = range(8)
