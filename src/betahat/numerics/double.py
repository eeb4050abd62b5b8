"""Arrays of double-double numbers, with NumPy's operators."""

import mmap
from collections.abc import Sequence
from typing import Any, TypeAlias

import numpy as np

from betahat.numerics import arithmetic
from betahat.numerics.sliced import row_products, row_sums

Operand: TypeAlias = "Double | np.ndarray | float"


def _parts(value: Operand) -> arithmetic.Pair:
    return (value.high, value.low) if isinstance(value, Double) else (value, 0.0)


class Double:
    """Each entry is high + low, and `high` is that sum rounded to float64."""

    __slots__ = ("high", "low")
    __array_ufunc__ = None  # so that `array * double` comes here

    def __init__(self, high: np.ndarray, low: np.ndarray | None = None) -> None:
        self.high = high
        self.low = np.zeros(np.shape(high)) if low is None else low

    @staticmethod
    def zeros(*shape: int) -> "Double":
        return Double(np.zeros(shape), np.zeros(shape))

    @staticmethod
    def mostly_zeros(rows: int, columns: int) -> "Double":
        """A matrix that takes memory only where it is written, as for thousands of levels.

        NumPy asks for huge pages, so that writing a diagonal would commit the whole matrix.
        """
        if rows * columns < 1_000_000:
            return Double.zeros(rows, columns)
        try:
            memory = mmap.mmap(-1, 16 * rows * columns, access=mmap.ACCESS_COPY)
        except OSError as error:
            raise MemoryError(f"No room for a matrix of {rows:,} x {columns:,}.") from error
        return Double(*np.frombuffer(memory).reshape(2, rows, columns))

    @staticmethod
    def join(pieces: Sequence["Double"], axis: int = 0) -> "Double":
        highs, lows = [piece.high for piece in pieces], [piece.low for piece in pieces]
        return Double(np.concatenate(highs, axis), np.concatenate(lows, axis))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.high.shape

    @property
    def T(self) -> "Double":
        return Double(self.high.T, self.low.T)

    def __len__(self) -> int:
        return len(self.high)

    def __getitem__(self, index: Any) -> "Double":
        return Double(self.high[index], self.low[index])

    def __setitem__(self, index: Any, value: Operand) -> None:
        self.high[index], self.low[index] = _parts(value)

    def __neg__(self) -> "Double":
        return Double(-self.high, -self.low)

    def __add__(self, other: Operand) -> "Double":
        return Double(*arithmetic.add(self.high, self.low, *_parts(other)))

    def __sub__(self, other: Operand) -> "Double":
        return self + -other

    def __rsub__(self, other: Operand) -> "Double":
        return -self + other

    def __mul__(self, other: Operand) -> "Double":
        return Double(*arithmetic.multiply(self.high, self.low, *_parts(other)))

    def __truediv__(self, other: Operand) -> "Double":
        return Double(*arithmetic.divide(self.high, self.low, *_parts(other)))

    __radd__, __rmul__ = __add__, __mul__

    def __matmul__(self, other: "Double") -> "Double":
        """Accurate against the rows' and columns' norms, so balance the inner axis first."""
        if self.high.ndim == 1:
            return (self[None] @ other)[0]
        if other.high.ndim == 1:
            return (self @ other[:, None])[:, 0]
        if not self.shape[1]:
            return Double.zeros(self.shape[0], other.shape[1])
        return Double(*row_products((self.high, self.low), (other.high.T, other.low.T)))

    def balanced_product(self, other: "Double", balance: np.ndarray) -> "Double":
        """self @ other, where row i of `other` is about 2 ** balance[i] in size."""
        return self.ldexp(balance) @ other.ldexp(-balance[:, None])

    def balance(self) -> np.ndarray:
        """Of a matrix of cross-products: the binary exponent of each column's norm."""
        return np.frexp(np.sqrt(self.high.diagonal().clip(0)))[1]

    def plus_in_bands(self, other: "Double") -> "Double":
        """The sum of two matrices, with temporaries that stay in the cache."""
        total, band = Double.zeros(*self.shape), max(1, 16_384 // self.shape[1])
        for start in range(0, len(self), band):
            rows = slice(start, start + band)
            total[rows] = self[rows] + other[rows]
        return total

    def copy(self) -> "Double":
        return Double(self.high.copy(), self.low.copy())

    def diagonal(self) -> "Double":
        return Double(self.high.diagonal(), self.low.diagonal())

    def sqrt(self) -> "Double":
        return Double(*arithmetic.square_root(self.high, self.low))

    def ldexp(self, exponents: np.ndarray | int) -> "Double":
        """Times 2 ** exponents, exactly."""
        return Double(np.ldexp(self.high, exponents), np.ldexp(self.low, exponents))

    def sum(self) -> "Double":
        """The sum along the first axis, added in pairs."""
        rest = self if len(self) else Double.zeros(1, *self.shape[1:])
        while len(rest) > 1:
            half = len(rest) // 2
            paired = rest[:half] + rest[half : 2 * half]
            rest = Double.join([paired, rest[-1:]]) if len(rest) % 2 else paired
        return rest[0]

    def dots(self, other: "Double") -> "Double":
        """The sum of the products along the last axis, to about 1e-32 of the largest of them."""
        products = self * other
        return Double(*row_sums(products.high, products.low))

    def sum_by(self, codes: np.ndarray, count: int) -> "Double":
        """For each of `count` codes, the sum of the rows that have it, added in pairs."""
        order = np.argsort(codes, kind="stable")
        codes, rows = codes[order], self[order]
        while (odd := (np.arange(len(codes)) - np.searchsorted(codes, codes)) % 2 == 1).any():
            later = np.flatnonzero(odd)
            rows[later - 1] += rows[later]
            codes, rows = codes[~odd], rows[~odd]
        sums = Double.zeros(count, *self.shape[1:])
        sums[codes] = rows
        return sums
