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


def _by_groups(product: Any, rows: SparseRows, vectors: np.ndarray, results: int) -> np.ndarray:
    """The matrices that a kernel writes, each with a row more than `vectors`, a GROUP at a time."""
    shape = (1 + results, len(vectors) + 1, GROUP)
    memory = np.empty(math.prod(shape) + GROUP)
    # Aligned, so that no row straddles two cache lines.
    work = memory[-address_of(memory) // 8 % GROUP :][: math.prod(shape)].reshape(shape)
    found = np.empty((results, shape[1], vectors.shape[1]))
    for first in range(0, vectors.shape[1], GROUP):
        work[0, :-1], work[1:] = vectors[:, first : first + GROUP], 0
        product(tuple(rows), address_of(work), work.strides[0], first, np.zeros(GROUP))
        found[:, :, first : first + GROUP] = work[1:]
    return found


@inline
def _place(start: int, column: Any) -> Any:
    return start + 8 * GROUP * (np.intp(column) + 1)


@kernel
def _normal(rows: Any, source: int, apart: int, _first: int, _response: Any) -> None:
    starts, columns, values, _, weights = rows
    target, constant = source + apart, splat_four(0.0)
    for row in range(len(weights)):
        fitted = load_four(source)
        for at in range(starts[row], starts[row + 1]):
            fitted = fma(splat_four(values[at]), load_four(_place(source, columns[at])), fitted)
        fitted = fitted * splat_four(weights[row])
        constant = constant + fitted
        for at in range(starts[row], starts[row + 1]):
            place = _place(target, columns[at])
            store(place, fma(splat_four(values[at]), fitted, load_four(place)))
    store(target, constant)


def normal_product(rows: SparseRows, vectors: np.ndarray) -> np.ndarray:
    """Z'WZ V in float64, for Z = [1 X]. V has a multiple of GROUP columns."""
    return _by_groups(_normal, rows, vectors, 1)[0, :-1]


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
def _gradient(rows: Any, source: int, apart: int, first: int, response: Any) -> None:
    starts, columns, values, y, weights = rows
    target, zero, one = source + apart, splat_four(0.0), splat_four(1.0)
    for row in range(len(weights)):
        for lane in range(GROUP):
            if first + lane < y.shape[1]:
                response[lane] = y[row, first + lane]
        high, low = two_sum(load_four(np.intp(response.ctypes.data)), -load_four(source))
        for at in range(starts[row], starts[row + 1]):
            own = load_four(_place(source, columns[at]))
            high, low = _plus(high, low, splat_four(-values[at]), own, zero)
        residual, low = two_sum(high, low)
        high, low = _plus(zero, zero, splat_four(weights[row]), residual, low)
        _add_at(target, apart, one, high, low)
        for at in range(starts[row], starts[row + 1]):
            _add_at(_place(target, columns[at]), apart, splat_four(values[at]), high, low)
        _add_at(target + apart - 8 * GROUP, apart, residual, high, low)


def residual_products(rows: SparseRows, vectors: np.ndarray) -> Double:
    """Z'We with e = y - Z V, and e'We as a last row, to twice the digits of float64.

    V is as in `normal_product`. Its columns beyond those of y have a response of zero.
    """
    return Double(*two_sum(*_by_groups(_gradient, rows, vectors, 2)))
