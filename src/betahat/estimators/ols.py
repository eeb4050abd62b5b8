"""Ordinary least squares.

    beta = (X'WX)^-1 X'Wy

The rows matter only through their cross-products [X y]'W[X y]. Those add, so one pass forms them
from any source. Forming X'WX squares the condition number, and so each step measures its own
error: where float64 would lose digits that the data has, it is done again in double-double.
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from betahat.data.dataset import Dataset
from betahat.data.on_demand import OnDemand
from betahat.estimators.attempts import attempts
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.minimum_norm import as_asked
from betahat.estimators.variables import Variables
from betahat.numerics.exact_solution import solve_exactly
from betahat.numerics.normal_equations import NormalEquations, Solution
from betahat.numerics.refined import solve_refined
from betahat.numerics.solve import if_accurate, inverse_root
from betahat.sources.blas import same_bits


def least_squares(data: Dataset, singular: str) -> Sequence[LinearFit]:
    """A fit for each response, from the cheapest cross-products that are accurate enough."""
    for cross_products in attempts(data, solve_in_float64):
        variables = Variables.from_rows(data, cross_products)
        with same_bits(variables.layout.size):
            solution = (solve if cross_products.exact else solve_in_float64)(variables.equations)
        if solution is not None and solution.accurate:
            break
    assert solution is not None
    return fits_of(variables, solution, singular)


def solve(equations: NormalEquations) -> Solution:
    """beta, as accurately as the cross-products allow. Collinear terms are aliased."""
    return solve_in_float64(equations) or solve_refined(equations) or solve_exactly(equations)


def solve_in_float64(equations: NormalEquations) -> Solution | None:
    """beta = (X'WX)^-1 X'Wy, or None where that would be short of 12 digits."""
    root = inverse_root(equations)  # R, with R'R = (X'WX)^-1
    if root is None:
        return None
    qty = root.matrix @ equations.xy  # y along the orthonormal columns X R'
    beta = root.matrix.T @ qty
    rss = equations.yy - np.vecdot(qty.T, qty.T)
    return if_accurate(equations, root, beta.T, rss)


def fits_of(variables: Variables, solution: Solution, singular: str) -> Sequence[LinearFit]:
    equations = variables.equations
    solution, shortest = as_asked(
        singular, equations, solution, variables.layout, variables.scaling
    )
    fit = partial(LinearFit, variables, equations, solution, minimum_norm=shortest)
    return OnDemand(count, fit) if (count := len(solution.rss)) > 1 else [fit(0)]
