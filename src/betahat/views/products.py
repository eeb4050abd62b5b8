"""The matrices of the derivation in the user's units, cut down to the entries that are shown."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.inference.model import Model
from betahat.numerics.double import Double


@dataclass(frozen=True, slots=True)
class Scaled:
    """Each entry is value * 2 ** exponent, since the squares of 1e160 are not float64."""

    values: np.ndarray
    exponents: np.ndarray


class Products:
    """For the terms `shown`, unshifted: those of X'X, X'y, the inverse and the gradient."""

    def __init__(self, model: Model, shown: Sequence[int]) -> None:
        fit, terms = model.fit, len(model.names)
        at, response = np.array(shown, np.intp), fit.response_column
        rows = _unshifted_rows(model, np.append(at, response))
        squares, own = 2 * model.fit.residual_unit.exponent, fit.coefficient_unit.exponent[at]
        pairs = squares - own[:, None] - own
        self.gram = Scaled(rows.high[:-1, at], pairs)
        self.cross = Scaled(rows.high[:-1, response], squares - own)
        self.squares = Scaled(rows.high[-1:, response], np.array([squares]))
        factor = fit.root.high[:, at]
        self.inverse = Scaled(factor.T @ factor, -pairs)
        coef = fit.solution.coef[fit.response].copy()
        coef[fit.undefined] = 0
        self.coef = Scaled(coef[at], own)
        # At the coefficients as they are reported, rounded to float64.
        summands = rows[:-1, :terms] * coef
        gradient = 2 * (summands.T.sum() - rows[:-1, response]).high
        self.gradient = Scaled(gradient, squares - own)
        sizes = 2 * (np.abs(summands.high).sum(1) + np.abs(self.cross.values))
        self.relative_gradient = float(
            np.max(np.abs(gradient) / np.where(sizes > 0, sizes, 1), initial=0)
        )


def _unshifted_rows(model: Model, wanted: np.ndarray) -> Double:
    equations = model.fit.equations
    rows, shift, constant_column = (
        equations.gram[wanted],
        equations.shift,
        equations.constant_column,
    )
    if shift is None:
        return rows
    rows = rows + shift[wanted, None] * equations.gram[constant_column]
    return rows + rows[:, constant_column, None] * shift
