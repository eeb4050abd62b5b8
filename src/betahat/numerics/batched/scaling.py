"""Powers of two that keep each regression's squares within float64's range.

A column's exponent is a multiple of 200, so it is zero for all values from 1e-30 to 1e30. Arrays of
exponents have the weight's in column 0, where the constant needs none.
"""

import numpy as np

from betahat.numerics.batched.records import Matrix, Sums

_PIECE = 65_536
_STEP = 200
NO_SCALE = -10 * _STEP  # of a column of zeros, which suits any scale


def is_ordinary(matrix: Matrix) -> bool:
    for values in (matrix.high.ravel(), matrix.weights):
        for start in range(0, len(values), _PIECE):
            exponents = np.frexp(values[start : start + _PIECE])[1]
            if exponents.min() < -_STEP // 2 or exponents.max() >= _STEP // 2:
                return False
    return True


@np.errstate(all="ignore")
def surely_ordinary(sums: Sums) -> bool:
    """Whether sums show by themselves that they need no scale. A zero could be an underflow."""
    left, right = np.tril_indices(sums.shift.shape[1])
    squares = sums.high[:, left == right] + sums.shift**2 * sums.high[:, :1]
    return bool(squares.min() > 2.0**-_STEP and squares.max() < 2.0**_STEP)


def exponents_of(matrix: Matrix) -> np.ndarray:
    """The exponent that each value would choose. A regression takes the largest of its rows'."""
    values = matrix.high.copy()
    values[:, 0] = matrix.weights if len(matrix.weights) else 1
    exponents = (np.frexp(values)[1] + _STEP // 2) // _STEP * _STEP
    return np.where(values == 0, NO_SCALE, exponents).astype(np.int16)


@np.errstate(over="ignore")
def scaled(matrix: Matrix, exponents: np.ndarray) -> Matrix:
    """Each row in its own units."""
    by = -exponents * (np.arange(exponents.shape[1]) > 0)
    low, weights = matrix.low, matrix.weights
    return Matrix(
        np.ldexp(matrix.high, by),
        np.ldexp(low, by) if len(low) else low,
        np.ldexp(weights, -exponents[:, 0]) if len(weights) else weights,
    )


def ordinary_exponents(sums: Sums) -> np.ndarray:
    """Those of sums that were not scaled."""
    left, right = np.tril_indices(sums.shift.shape[1])
    zero = (sums.high[:, left == right] == 0) & (sums.shift == 0)
    return np.where(zero, NO_SCALE, 0).astype(np.int16)


def rescaled(sums: Sums, by: np.ndarray) -> Sums:
    """The same sums with each column, and the weights, times 2 ** by."""
    left, right = np.tril_indices(by.shape[1])
    columns = by * (np.arange(by.shape[1]) > 0)
    entries = columns[:, left] + columns[:, right] + by[:, :1]
    return Sums(*map(np.ldexp, sums, (entries, entries, columns)))
