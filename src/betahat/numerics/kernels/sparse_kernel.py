"""Products with the rows of a sparse matrix, compiled. A constant is the first column of each."""

import math
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from betahat.numerics.arithmetic import accumulate, add, two_sum
from betahat.numerics.compiling import inline, kernel
from betahat.numerics.double import Double
from betahat.numerics.kernels.panel import address_of, times
from betahat.numerics.kernels.simd import fma, load_four, splat_four, store

ROUNDING = 1e-31
GROUP = 4  # vectors that are multiplied at once, side by side in memory


class SparseRows(NamedTuple):
    """Rows of a CSR matrix, with their responses and weights."""

    starts: np.ndarray
    columns: np.ndarray  # sorted and distinct in each row
    values: np.ndarray
    y: np.ndarray  # rows x responses
    weights: np.ndarray

    @staticmethod
    def of(X: Any, y: np.ndarray, weights: np.ndarray | None) -> "SparseRows":
        X = X.tocsr()
        if not X.has_canonical_format:
            X = X.astype(np.float64)  # a copy
            X.sum_duplicates()
        weights = np.ones(len(y)) if weights is None else weights
        arrays = (
            X.indptr,
            X.indices.astype(np.int32, copy=False).view(np.uint32),
            X.data,
            y,
            weights,
        )
        kinds = np.uint64, np.uint32, float, float, float
        return SparseRows(
            *(np.require(a, kind, ("C", "W")) for a, kind in zip(arrays, kinds, strict=True))
        )

    def split(self, count: int) -> list["SparseRows"]:
        """In `count` parts of about equal length, with no copy."""
        edges = np.linspace(0, len(self.y), count + 1).astype(int).tolist()
        return [
            self._replace(starts=self.starts[a : b + 1], y=self.y[a:b], weights=self.weights[a:b])
            for a, b in pairwise(edges)
        ]


@kernel
def _summarise(rows: Any, found: Any) -> None:
    starts, columns, values, _, weights = rows
    for row in range(len(weights)):
        for at in range(starts[row], starts[row + 1]):
            column, value = columns[at], values[at]
            found[column, 0] += weights[row] * value
            found[column, 1] += weights[row] * value * value
            found[column, 2] = max(found[column, 2], abs(value))


def column_summaries(rows: SparseRows, width: int) -> np.ndarray:
    """Three rows: each column's weighted sum, weighted sum of squares and largest size."""
    found = np.zeros((width, 3))
    _summarise(tuple(rows), found)
    return found.T


@kernel
def _gram(rows: Any, scales: Any, buffers: Any, gram: Any) -> None:
    """Row i of the upper triangle starts at firsts[i] + i in `sums`, three words to an entry."""
    (starts, columns, values, y, weights), (places, numbers, firsts, sums) = rows, buffers
    width = len(scales)
    for row in range(len(weights)):
        count = 1
        for at in range(starts[row], starts[row + 1]):
            places[count], numbers[count] = columns[at] + 1, values[at] * scales[columns[at] + 1]
            count += 1
        for column in range(width - y.shape[1], width):
            places[count], numbers[count] = column, y[row, column - width] * scales[column]
            count += 1
        for a in range(np.uint64(count)):
            left, left_low = times(numbers[a], 0.0, weights[row], 0.0)
            first = firsts[places[a]]
            for b in range(a, np.uint64(count)):
                value = left * numbers[b]
                error = fma(left_low, numbers[b], fma(left, numbers[b], -value))
                cell = first + places[b]
                total = accumulate(sums[cell, 0], sums[cell, 1], sums[cell, 2], value, error)
                sums[cell, 0], sums[cell, 1], sums[cell, 2] = total
    for i in range(width):
        for j in range(i, width):
            cell = np.intp(firsts[i]) + j
            if sums[cell, 0] or sums[cell, 1]:
                high, low = two_sum(sums[cell, 0], sums[cell, 1])
                high, low = add(high, low, sums[cell, 2], 0.0)
                gram[0, i, j] = gram[0, j, i] = high
                gram[1, i, j] = gram[1, j, i] = low


def sparse_gram(rows: SparseRows, scales: np.ndarray) -> Double:
    """Z'WZ exactly, for Z = [1 X y] times `scales`. The work is the sum of squared row lengths."""
    width = len(scales)
    order = np.arange(width, dtype=np.uint64)
    firsts, sums = order * (2 * width - 1 - order) // 2, np.zeros((width * (width + 1) // 2, 3))
    gram = np.zeros((2, width, width))
    _gram(tuple(rows), scales, (np.zeros(width, np.uint64), np.ones(width), firsts, sums), gram)
    return Double(gram[0], gram[1])


def _aligned(*shape: int) -> np.ndarray:
    """Zeros in which no GROUP of numbers straddles two cache lines."""
    memory = np.zeros(math.prod(shape) + GROUP)
    return memory[-address_of(memory) // 8 % GROUP :][: math.prod(shape)].reshape(shape)


@inline
def _place(start: int, pitch: int, column: Any) -> Any:
    return start + pitch * (np.intp(column) + 1)


@kernel
def _normal(rows: Any, vectors: int, products: int, pitch: int) -> None:
    starts, columns, values, _, weights = rows
    for group in range(0, pitch, 8 * GROUP):
        source, target, constant = vectors + group, products + group, splat_four(0.0)
        for row in range(len(weights)):
            fitted = load_four(source)
            for at in range(starts[row], starts[row + 1]):
                own = load_four(_place(source, pitch, columns[at]))
                fitted = fma(splat_four(values[at]), own, fitted)
            fitted = fitted * splat_four(weights[row])
            constant = constant + fitted
            for at in range(starts[row], starts[row + 1]):
                place = _place(target, pitch, columns[at])
                store(place, fma(splat_four(values[at]), fitted, load_four(place)))
        store(target, constant)


def normal_product(rows: SparseRows, vectors: np.ndarray) -> np.ndarray:
    """Z'WZ V in float64, for Z = [1 X]. V has a multiple of GROUP columns."""
    both = _aligned(2, *vectors.shape)
    both[0] = vectors
    vectors, products = both
    _normal(tuple(rows), address_of(vectors), address_of(products), vectors.strides[0])
    return products


@inline
def _plus(high: Any, low: Any, a: Any, b: Any, b_low: Any) -> Any:
    """A compensated sum, plus a times (b + b_low)."""
    product = a * b
    high, carry = two_sum(high, product)
    return high, low + (carry + fma(a, b_low, fma(a, b, -product)))


@inline
def _add_at(place: int, lows: int, a: Any, b: Any, b_low: Any) -> None:
    high, low = _plus(load_four(place), load_four(place + lows), a, b, b_low)
    store(place, high)
    store(place + lows, low)


@kernel
def _gradient(rows: Any, vectors: int, sums: int, lows: int, response: Any) -> None:
    starts, columns, values, y, weights = rows
    pitch, zero, one = 8 * len(response), splat_four(0.0), splat_four(1.0)
    for row in range(len(weights)):
        for column in range(y.shape[1]):
            response[column] = y[row, column]
        for group in range(0, pitch, 8 * GROUP):
            source, target = vectors + group, sums + group
            high, low = two_sum(load_four(response.ctypes.data + group), -load_four(source))
            for at in range(starts[row], starts[row + 1]):
                own = load_four(_place(source, pitch, columns[at]))
                high, low = _plus(high, low, splat_four(-values[at]), own, zero)
            residual, low = two_sum(high, low)
            high, low = _plus(zero, zero, splat_four(weights[row]), residual, low)
            _add_at(target, lows, one, high, low)
            for at in range(starts[row], starts[row + 1]):
                _add_at(_place(target, pitch, columns[at]), lows, splat_four(values[at]), high, low)
            _add_at(target + lows - pitch, lows, residual, high, low)


def residual_products(rows: SparseRows, vectors: np.ndarray) -> Double:
    """Z'We with e = y - Z V, and e'We as a last row, to twice the digits of float64.

    V is as in `normal_product`. Its columns beyond those of y have a response of zero.
    """
    memory, response = _aligned(3, len(vectors) + 1, vectors.shape[1]), np.zeros(vectors.shape[1])
    memory[0, :-1], sums = vectors, memory[1:]
    _gradient(tuple(rows), address_of(memory), address_of(sums), sums.strides[0], response)
    return Double(*two_sum(sums[0], sums[1]))
