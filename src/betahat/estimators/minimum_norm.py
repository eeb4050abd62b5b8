"""The shortest of the solutions, where columns are aliased.

With the dependent columns X_a = X_k B, every solution has [I B] beta = c. The shortest is
[I B]' (I + BB')^-1 c, a linear map that carries the covariance along with it. Which columns count
as dependent is chosen afresh, so that B is small however wildly the columns' units differ.
"""

from dataclasses import replace

import numpy as np

from betahat.numerics.double import Double
from betahat.numerics.normal_equations import NormalEquations, Solution
from betahat.numerics.solve import residual_combinations
from betahat.sums.layout import Layout
from betahat.sums.scaling import Scaling

_LARGEST_LOADING = 8  # as a power of two, in the original units
_LIKE_SIZES = 12  # as a power of two: such columns can bear a subtraction in double-double
_CANCELLED = 1e-13  # what is left of a loading, at this share of its former size, is rounding
_CLEARLY_INVOLVED = 1e-3  # share of a relation that no rounding explains


def as_asked(
    singular: str, equations: NormalEquations, solution: Solution, layout: Layout, scaling: Scaling
) -> tuple[Solution, bool]:
    """The solution that the option `singular` asks for, and whether it is the shortest."""
    if singular != "min_norm" or not solution.aliased:
        return solution, False
    exponents = scaling.scales[layout.numerics]
    return minimum_norm(equations, solution, exponents, layout.structure.intercept), True


def minimum_norm(
    equations: NormalEquations, solution: Solution, exponents: np.ndarray, intercept: bool
) -> Solution:
    """Least norm in the original units, in which column j is 2 ** exponents_j times as large.

    An intercept, in column 0, is left out of the norm.
    """
    if not solution.aliased:
        return solution
    terms, responses = equations.terms, len(solution.beta)
    betas = -equations.unshifted(residual_combinations(solution.beta))[:, :terms]
    rows = Double.join([betas, equations.unshifted(solution.whitener)])
    shifted = Double.join([solution.beta, solution.whitener])

    uncentred, centred = equations.norms()
    norms = (centred if intercept else uncentred)[:terms]
    balance = np.frexp(norms)[1]
    relations = _relations(equations, solution, norms, intercept)
    dependent = np.array([relation.column for relation in solution.aliased])
    shortest = _shortest(
        rows.ldexp(balance),
        relations.ldexp(balance - balance[dependent, None]),
        dependent.copy(),
        balance + exponents[:terms],
    ).ldexp(-balance)

    if intercept:
        # The fit at the shifted origin changes only by the constant in each relation.
        constants = Double.join([relation.combination[:1] for relation in solution.aliased])
        origin = shifted[:, 0] + ((shortest - rows)[:, dependent] * constants).T.sum()
        shifted = shortest.copy()
        shifted[:, 0] = origin
        shortest[:responses, 0] = -equations.unshifted_constant(
            residual_combinations(shifted[:responses])
        )
        shortest[responses:, 0] = equations.unshifted_constant(shifted[responses:])
    else:
        shifted = shortest.copy()
        if equations.shift is not None:
            shifted[:, equations.constant_column] += (shortest * equations.shift[:terms]).T.sum()
            shifted[:responses, equations.constant_column] -= equations.shift[terms:]
    factor = shortest.high[responses:]
    return replace(
        solution,
        beta=shifted[:responses],
        whitener=shifted[responses:],
        coef=shortest.high[:responses] + 0.0,
        variances=np.einsum("ij,ij->j", factor, factor),
    )


def _relations(
    equations: NormalEquations, solution: Solution, norms: np.ndarray, intercept: bool
) -> Double:
    """Combinations of the original columns that are zero, or constant where there is an intercept.

    Rounding noise on a column in tiny units would pass for a large part of one, so it is removed.
    """
    relations = equations.unshifted(Double.join([r.combination[None] for r in solution.aliased]))
    own = np.array([relation.column for relation in solution.aliased])
    tolerances = np.array([relation.tolerance for relation in solution.aliased])[:, None]
    sizes = np.abs(relations.high)
    noise = sizes <= tolerances * np.sqrt(solution.variances)
    noise &= sizes * norms <= np.maximum(tolerances, _CLEARLY_INVOLVED * norms[own, None])
    noise[:, 0] |= intercept
    relations[noise] = 0.0
    return relations


def _shortest(rows: Double, relations: Double, dependent: np.ndarray, sizes: np.ndarray) -> Double:
    """For columns of unit length that were 2 ** sizes long. Relation i is one at dependent[i]."""
    _exchange(relations, dependent, sizes)
    free = np.setdiff1d(np.flatnonzero(relations.high.any(0)), dependent)
    result = rows.copy()
    result[:, dependent] = 0.0
    if not len(free):
        return result
    loadings = -relations[:, free]
    targets = rows[:, free] + rows[:, dependent] @ loadings
    shares = loadings.ldexp(2 * (sizes[dependent, None] - sizes[free]))
    alike = np.ptp(sizes[np.append(free, dependent)]) <= _LIKE_SIZES
    if alike and len(dependent) < len(free):  # (I + S'B)^-1 = I - S'(I + BS')^-1 B
        inverse = _inverse(loadings @ shares.T + np.eye(len(dependent)))
        kept = targets - targets @ shares.T @ inverse @ loadings
    else:
        kept = targets @ _inverse(shares.T @ loadings + np.eye(len(free)))
    result[:, free] = kept
    result[:, dependent] = kept @ shares.T
    return result


@np.errstate(divide="ignore")
def _exchange(relations: Double, dependent: np.ndarray, sizes: np.ndarray) -> None:
    """Pivot, in place, until no dependent column is a large multiple of a free one."""
    while True:
        loadings = np.log2(np.abs(relations.high)) + (sizes[dependent, None] - sizes)
        row, column = np.unravel_index(loadings.argmax(), loadings.shape)
        if loadings[row, column] <= _LARGEST_LOADING:
            return
        pivot = relations[row] / relations[row, column]
        others = np.flatnonzero(relations.high[:, column])
        before = relations[others]
        after = before - before[:, column, None] * pivot
        after[np.abs(after.high) <= _CANCELLED * np.abs(before.high)] = 0.0
        relations[others] = after
        relations[row], dependent[row] = pivot, column


def _inverse(matrix: Double) -> Double:
    """Of a well-conditioned matrix, by two Newton steps from the inverse in float64."""
    inverse = Double(np.linalg.inv(matrix.high))
    for _ in range(2):
        inverse = inverse + inverse.high @ (np.eye(len(matrix)) - matrix @ inverse).high
    return inverse
