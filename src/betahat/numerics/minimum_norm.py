"""The shortest of the solutions, where columns are aliased.

With the aliased columns X_a = X_k B, every solution has [I B] beta = beta_k. The shortest is
[I B]' (I + BB')^-1 beta_k, a linear map that carries the covariance along with it.
"""

from dataclasses import replace

import numpy as np

from betahat.numerics.double import Double
from betahat.numerics.elimination import eliminate
from betahat.numerics.solve import (
    coefficients,
    exact_variances,
    residual_combinations,
    spectral_norm,
)
from betahat.numerics.system import Solution, System


def minimum_norm(
    system: System, solution: Solution, exponents: np.ndarray, intercept: bool
) -> Solution:
    """Least norm in the original units, in which column j is 2 ** exponents_j times as large.

    An intercept, in column 0, is left out of the norm.
    """
    if not solution.aliased:
        return solution
    aliased = np.array([relation.column for relation in solution.aliased])
    kept = np.setdiff1d(np.arange(int(intercept), system.terms), aliased)
    relations = Double.join([relation.combination[None] for relation in solution.aliased])
    original = system.unshifted(relations)
    loadings = -original[:, kept]
    # Rounding noise on a column in tiny units would otherwise count as part of the relation.
    tolerances = np.array([relation.tolerance for relation in solution.aliased])
    loadings[np.abs(loadings.high) * system.norms()[0][kept] <= tolerances[:, None]] = 0.0
    loadings = loadings.ldexp(exponents[aliased, None] - exponents[kept])

    # Scaling the rows of [I B] to unit length keeps the products in range.
    balance = np.frexp(np.maximum(np.abs(loadings.high).max(0), 1))[1]
    loadings = loadings.ldexp(-balance)
    inner = loadings.T @ loadings + np.diag(np.ldexp(1.0, -2 * balance))
    root = eliminate(inner, len(kept), lambda _: 0.0).whitened

    responses = len(solution.rss)
    rows = Double.join([solution.slopes, solution.whitener])
    betas = -system.unshifted(residual_combinations(system, solution.slopes))[:, : system.terms]
    targets = Double.join([betas, system.unshifted(solution.whitener)])
    targets = targets[:, kept].ldexp(-exponents[kept] - balance)
    moves = ((targets @ root.T) @ (root @ loadings.T)).ldexp(exponents[aliased])
    rows = rows + _balanced_product(moves, relations)

    slopes, whitener = rows[:responses], rows[responses:]
    return replace(
        solution,
        slopes=slopes,
        whitener=whitener,
        coef=coefficients(system, slopes),
        variances=exact_variances(system, whitener),
        error=solution.error + 1e-30 * spectral_norm(root.high) ** 2,
    )


def _balanced_product(left: Double, right: Double) -> Double:
    exponents = np.frexp(np.abs(left.high).max(0))[1]
    return left.ldexp(-exponents) @ right.ldexp(exponents[:, None])
