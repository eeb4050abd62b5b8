"""The textbook's matrices of a fit, for the columns as the user gave them: X'WX, X'Wy and so on."""

from collections.abc import Sequence

import numpy as np

from betahat.estimators.linear_fit import LinearFit
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import NormalEquations
from betahat.numerics.unit import Scaled


class Products:
    """Their entries for some of the terms. An aliased term has zeros in `inverse` and `beta`."""

    def __init__(self, fit: LinearFit, terms: Sequence[int]) -> None:
        at, response = np.array(terms, np.intp), fit.response_column
        rows = _unshifted_rows(fit.equations, np.append(at, response))
        yy_unit, beta_unit = fit.residual_unit**2, fit.coefficient_unit[at]
        xy_unit = yy_unit / beta_unit
        xx_unit = xy_unit[:, None] / beta_unit
        self.xx = Scaled(rows.high[:-1, at], xx_unit)
        self.xy = Scaled(rows.high[:-1, response], xy_unit)
        self.yy = Scaled(rows.high[-1, response], yy_unit)
        self.residual_squares = Scaled(fit.residual_squares, yy_unit)
        self.residual_variance = Scaled(fit.residual_variance, yy_unit)
        self.total_squares = Scaled(fit.total_squares, yy_unit)
        self.within_squares = Scaled(fit.within_squares + fit.residual_squares, yy_unit)
        root = fit.root.high[:, at]
        self.inverse = Scaled(root.T @ root, xx_unit**-1)
        beta = fit.solution.coef[fit.response].copy()
        beta[fit.undefined] = 0
        self.beta = Scaled(beta[at], beta_unit)

        # 2 (X'WX beta - X'Wy), at the coefficients as they are reported, rounded to float64.
        summands = rows[:-1, : len(beta)] * beta
        gradient = 2 * (summands.T.sum() - rows[:-1, response]).high
        self.gradient = Scaled(gradient, xy_unit)
        sizes = 2 * (np.abs(summands.high).sum(1) + np.abs(self.xy.values))
        self.relative_gradient = float(
            np.max(np.abs(gradient) / np.where(sizes > 0, sizes, 1), initial=0)
        )


def _unshifted_rows(equations: NormalEquations, wanted: np.ndarray) -> Double:
    """Some rows of [X y]'W[X y], for the original columns."""
    rows, shift, constant = equations.gram[wanted], equations.shift, equations.constant_column
    if shift is None:
        return rows
    rows = rows + shift[wanted, None] * equations.gram[constant]
    return rows + rows[:, constant, None] * shift
