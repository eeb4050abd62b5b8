"""Wide equations whose aliased columns are plain to see: solved in float64, and then refined.

Elimination in double-double takes twenty times as long. Here float64 only proposes which columns
are aliased and what they equal. One Newton step from the exact cross-products G makes each such
combination v exact, and v'Gv is then put to the same test as in elimination. In any doubt, as with
a perfect fit or a near duplicate, there is no result.
"""

from dataclasses import replace

import numpy as np

from betahat.numerics import tuning
from betahat.numerics.double import Double
from betahat.numerics.exact_solution import ZeroTest, exact_variances
from betahat.numerics.normal_equations import EXACT_ROUNDING, PROMISE, NormalEquations, Solution
from betahat.numerics.pivots import seem_independent
from betahat.numerics.sliced import rough_row_products
from betahat.numerics.solve import (
    DOUBLE_ROUNDING,
    FLOAT_ROUNDING,
    coefficients,
    error_of,
    inverse_root,
    times_gram,
)

_ROUGHEST = 1e-8  # error of the float64 factor, which one step squares


def solve_refined(equations: NormalEquations, covariance: bool = True) -> Solution | None:
    """Without `covariance`, the whitener and the variances have only about eight digits."""
    terms, size = equations.terms, len(equations.gram)
    if terms < tuning.REFINED_TERMS or equations.diagonal or equations.rounding > EXACT_ROUNDING:
        return None
    test = ZeroTest(equations, equations.rounding + DOUBLE_ROUNDING)
    kept = np.flatnonzero(seem_independent(equations.xx))
    others = np.delete(np.arange(size), kept)
    if not len(kept) or equations.constant_column in others or not test.shifted[terms:].all():
        return None
    independent = equations.subset(kept, np.arange(terms, size)) if others[0] < terms else equations
    if (root := inverse_root(independent, _ROUGHEST)) is None:
        return None
    magnification = root.magnification
    factor_rounding = FLOAT_ROUNDING if covariance else 0.0
    whitener = np.zeros((len(kept), terms))
    if factor_rounding * magnification**2 > PROMISE / 16:
        whitener[:, kept] = _polished(root.matrix, independent.gram[: len(kept), : len(kept)])
        factor_rounding /= magnification
    else:
        whitener[:, kept] = root.matrix

    left_over, remainders = _less_projections(equations, whitener, others, kept < others[:, None])
    count = terms - len(kept)
    bounds = [test.alias_bound(row) for row in left_over.high[:count]]
    bounds += [test.bound(row, test.centred) for row in left_over.high[count:]]
    if ((remainders <= np.square(bounds)) != (others < terms)).any():
        return None
    beta, rss, root_of_all = -left_over[count:, :terms], remainders[count:], Double(whitener)
    coef, variances = coefficients(equations, beta), exact_variances(equations, root_of_all)
    aliased = tuple(
        test.relation(int(others[row]), left_over[row], variances) for row in range(count)
    )
    solution = Solution(beta, root_of_all, coef, variances, rss, rss, magnification, aliased)
    rounding = test.rounding + (FLOAT_ROUNDING * magnification) ** 2
    error = error_of(equations, solution, test.shifted, rounding, rounding + factor_rounding)
    return replace(solution, error=error) if error.max() < PROMISE else None


def _less_projections(
    equations: NormalEquations, whitener: np.ndarray, columns: np.ndarray, earlier: np.ndarray
) -> tuple[Double, np.ndarray]:
    """Each column less its projection on the `earlier` whitened ones, and its squared norm."""
    terms, gram = equations.terms, equations.gram
    guess = Double.zeros(len(columns), len(gram))
    guess.high[:, :terms] = -(gram.high[columns, :terms] @ whitener.T * earlier) @ whitener
    guess.high[np.arange(len(columns)), columns] = 1
    gradient, live = Double.zeros(*guess.shape), gram.high.diagonal()[columns] > 0
    gradient[live] = times_gram(equations, guess[live])
    along = gradient.high[:, :terms] @ whitener.T * earlier
    remainders = (gradient * guess.high).T.sum().high - np.vecdot(along, along)
    guess[:, :terms] -= along @ whitener
    return guess, remainders


def _polished(root: np.ndarray, gram: Double) -> np.ndarray:
    """The triangular R, with R G R' = I + E made the identity up to the rounding of R itself.

    Only R G cancels enough to need more than float64.
    """
    balance = gram.balance()
    root, gram = np.ldexp(root, balance), gram.ldexp(-balance - balance[:, None])
    products = rough_row_products((root, 0.0), (gram.high, gram.low))[0]
    excess = np.tril(products @ root.T)
    np.fill_diagonal(excess, (excess.diagonal() - 1) / 2)
    return np.ldexp(root - excess @ root, -balance)
