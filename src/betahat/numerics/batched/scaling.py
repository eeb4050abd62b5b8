"""Powers of two that keep each regression's squares within float64's range.

A column's exponent is a multiple of 200, so it is zero for all values from 1e-30 to 1e30. Arrays of
exponents have the weight's in column 0, where the constant needs none.
"""

import numpy as np

from betahat.numerics.batched.records import BatchedMoments, Columns, DenseRows, Shape, triangle
from betahat.numerics.unit import ONE, Unit

_PIECE = 65_536
_STEP = 200
NO_SCALE = -10 * _STEP  # of a column of zeros, which suits any scale


def is_ordinary(matrix: DenseRows | Columns) -> bool:
    """Whether no value needs scaling."""
    vectors = matrix.high if isinstance(matrix, Columns) else [matrix.high.ravel()]
    for values in vectors if matrix.weights is None else (*vectors, matrix.weights):
        for start in range(0, len(values), _PIECE):
            exponents = np.frexp(values[start : start + _PIECE])[1]
            if exponents.min() < -_STEP // 2 or exponents.max() >= _STEP // 2:
                return False
    return True


@np.errstate(all="ignore")
def surely_ordinary(sums: BatchedMoments) -> bool:
    """Whether sums show by themselves that they need no scale. A zero could be an underflow."""
    squares = sums.squares + sums.shift**2 * sums.weight[:, None]
    return bool(squares.min() > 2.0**-_STEP and squares.max() < 2.0**_STEP)


def exponents_of(matrix: DenseRows) -> np.ndarray:
    """The exponent that each value would choose. A regression takes the largest of its rows'."""
    values = matrix.high.copy()
    values[:, 0] = matrix.weights if len(matrix.weights) else 1
    exponents = (np.frexp(values)[1] + _STEP // 2) // _STEP * _STEP
    return np.where(values == 0, NO_SCALE, exponents).astype(np.int16)


@np.errstate(over="ignore")
def scaled(matrix: DenseRows, exponents: np.ndarray) -> DenseRows:
    """Each row in its own units."""
    by = -of_columns(exponents)
    low, weights = matrix.low, matrix.weights
    return DenseRows(
        np.ldexp(matrix.high, by),
        np.ldexp(low, by) if len(low) else low,
        np.ldexp(weights, -exponents[:, 0]) if len(weights) else weights,
    )


def own_exponents(sums: BatchedMoments) -> np.ndarray:
    """The exponents, also of moments that were not scaled."""
    if sums.exponents is not None:
        return sums.exponents
    return np.where((sums.squares == 0) & (sums.shift == 0), NO_SCALE, 0).astype(np.int16)


def rescaled(sums: BatchedMoments, exponents: np.ndarray) -> BatchedMoments:
    """The same moments with other exponents."""
    by = own_exponents(sums) - exponents
    columns, (left, right) = of_columns(by), triangle(by.shape[1])
    products = sums.products.ldexp(columns[:, left] + columns[:, right] + by[:, :1])
    return BatchedMoments(products, np.ldexp(sums.shift, columns), exponents)


def column_units(exponents: np.ndarray | None, shape: Shape) -> Unit:
    """Regressions x columns, with one row for all where nothing is scaled."""
    return Unit(
        np.zeros((1, shape.width), np.int16) if exponents is None else of_columns(exponents)
    )


def root_weight_unit(exponents: np.ndarray | None) -> Unit:
    """For each regression, the unit of the square root of a weight."""
    return ONE if exponents is None else Unit(exponents[:, 0] // 2)


def of_columns(exponents: np.ndarray) -> np.ndarray:
    """The exponents with the constant's, which is zero, in place of the weight's."""
    return exponents * (np.arange(exponents.shape[-1]) > 0)
