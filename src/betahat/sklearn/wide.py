"""Far more columns than rows, through XX'.

The shortest solution and every ridge solution lie in the span of the rows, or of their differences
where there is an intercept. Eliminating XX' gives an orthonormal basis Q = WX of that span. With
beta = Q'gamma the norms of beta and gamma agree, so the usual fit on the few columns XQ' serves.
"""

from typing import Any

import numpy as np

from betahat.data.block import Block
from betahat.estimators.digits import warn_of_few_digits
from betahat.numerics.double import Double
from betahat.numerics.elimination import eliminate
from betahat.numerics.normal_equations import ALIAS_TOLERANCE
from betahat.numerics.products import combine
from betahat.numerics.solve import spectral_norm
from betahat.numerics.strip import Strip
from betahat.numerics.tuning import worth_compiling
from betahat.numerics.unit import Unit
from betahat.numerics.working_rows import WorkingRows
from betahat.sklearn.training_data import TrainingData
from betahat.sums.cross_products import CrossProducts
from betahat.sums.moments import Scaling

_PIECE_CELLS = 2_000_000


class RowSpace:
    """`moments` are those of the regression on XQ'."""

    def __init__(self, training: TrainingData) -> None:
        self.training, (rows, columns) = training, training.X.shape
        self.X, self.offsets = _without_offsets(training)
        measured = TrainingData(self.X.T, np.zeros((columns, 1)), None, False).exact_moments()
        exponent = int(measured.scaling.scales[1:-1].max())
        self.exponents = np.array([0, *[exponent] * rows], np.intc)
        plain = Scaling(np.zeros(rows + 2), np.append(self.exponents, self.exponents[:1]))
        kernel = measured.rescaled(plain).gram[1:-1, 1:-1]
        norms = np.sqrt(kernel.high.diagonal().clip(0))
        if training.intercept:
            kernel, norms = kernel - kernel[:1], norms + norms[0]
            kernel = kernel - kernel[:, :1]

        units, rounding = Unit.near(norms), measured.relative_rounding
        balanced = units[:, None].times(units) ** -1 * kernel
        tolerance = max(ALIAS_TOLERANCE, (2 * rounding) ** 0.5)
        whitener = eliminate(balanced, rows, lambda row: tolerance * np.abs(row).sum()).whitened
        warn_of_few_digits(rounding * spectral_norm(whitener.high) ** 2)
        if not len(whitener):  # the rows span nothing
            whitener = Double.zeros(1, rows)
        self.whitener, self.row_units = whitener, units
        scores = units[:, None].times(Unit(exponent)) * (balanced @ whitener.T)
        strips = (Strip(scores.high, scores.low), Strip(training.y))
        block = Block(rows, strips, (), "row {}".format, training.weights)
        self.moments = CrossProducts(training.design(len(whitener)), True, rows).of_block(block)

    def coefficients(self, gamma: np.ndarray) -> np.ndarray:
        """From those of XQ' to those of X, each after any intercept."""
        (rows, columns), first = self.X.shape, int(self.training.intercept)
        duals = Double.zeros(len(gamma), 1 + rows)
        duals[:, 1:] = self.row_units**-1 * (Double(gamma[:, first:]) @ self.whitener)
        if first:
            duals[:, 1] = -duals[:, 2:].T.sum()
        coef, step = np.empty((len(gamma), columns)), max(_PIECE_CELLS // rows, 1)
        shift, compiled = np.zeros(1 + rows), worth_compiling(columns, columns, rows)
        for start in range(0, columns, step):
            piece = _dense(self.X[:, start : start + step]).T
            strip = WorkingRows(
                (Strip(piece),), len(piece), None, None, shift, self.exponents, compiled
            )
            for target in range(len(gamma)):
                coef[target, start : start + step] = combine(strip, duals[target], True).high
        if not first:
            return coef
        origin = _dense(self.X[:1])[0] + self.offsets
        return np.column_stack([gamma[:, 0] - coef @ origin, coef])


def _without_offsets(training: TrainingData) -> tuple[Any, np.ndarray | float]:
    """X less each large offset, such as an epoch's. Within a factor of two, that is exact."""
    X = training.X
    if training.is_sparse:
        return X.tocsc(), 0.0
    if not training.intercept:
        return X, 0.0
    least, most = X.min(0).astype(np.float64), X.max(0).astype(np.float64)
    offsets = np.where(most - least < np.minimum(np.abs(least), np.abs(most)), least, 0.0)
    return (X - offsets, offsets) if offsets.any() else (X, 0.0)


def _dense(X: Any) -> np.ndarray:
    return X if isinstance(X, np.ndarray) else X.toarray()
