"""The one solver of the normal equations, with an estimate of its own error.

Well-conditioned equations are solved in float64, and refined where the coefficients need it. All
others are eliminated in double-double. An error E in the unit-diagonal matrix moves a coefficient
by c'Ev and RSS by v'Ev, where c is a row of its inverse and v = (-beta, 1). Their norms, times
the size of E's entries, give the estimate.
"""

import math

import numpy as np

from betahat.numerics.arithmetic import UNIT
from betahat.numerics.double import Double
from betahat.numerics.elimination import eliminate
from betahat.numerics.system import (
    ALIAS_TOLERANCE,
    EXACT_ROUNDING,
    PROMISE,
    Relation,
    Solution,
    System,
)

_FLOAT_ROUNDING = 6 * UNIT
_DOUBLE_ROUNDING = 2e-31
_JITTER_ERROR = 6e-14  # what the fast kernels' row jitter can do, in standard errors
NEAR_DUPLICATE = 1e-7
_SMALL = 64


def solve(system: System) -> Solution:
    """Solve as accurately as the system's matrix allows."""
    return solve_if_accurate(system) or solve_exactly(system)


def solve_if_accurate(system: System) -> Solution | None:
    """The solution, if float64 factors are enough to keep the promise."""
    terms, gram = system.terms, system.gram.high
    norms = np.sqrt(gram.diagonal())
    if system.diagonal is not None or not 0 < terms < system.nobs or not norms.all():
        return None
    try:
        factor = np.linalg.cholesky(gram[:terms, :terms])
    except np.linalg.LinAlgError:
        return None
    factor /= norms[:terms, None]
    if not factor.diagonal().min() > 1e-3:
        return None
    whitener = _invert_lower(factor)
    magnification = spectral_norm(whitener)
    rounding = system.rounding + _FLOAT_ROUNDING
    if not rounding * magnification**2 < PROMISE or _near_noise(system, norms, magnification):
        return None
    whitener /= norms[:terms]
    effects = gram[terms:, :terms] @ whitener.T
    slopes = Double(effects @ whitener)
    rss = gram.diagonal()[terms:] - np.vecdot(effects, effects)
    variances, coef = _variances(system, whitener), slopes.high
    if system.lift is not None:
        lift, coef = system.lift.high, coef.copy()
        coef[:, system.anchor] += lift[terms:] - coef @ lift[:terms]
    solution = Solution(slopes, Double(whitener), coef, variances, rss, rss, magnification)
    solution.error = error_of(system, solution, norms, rounding, rounding)
    if not solution.error.max() < PROMISE and rss.min() > 1e-10 * gram.diagonal()[terms:].max():
        refine(system, solution, norms)
        solution.error = error_of(system, solution, norms, system.rounding + 1e-28, rounding)
    return solution if solution.error.max() < PROMISE and solution.rss.min() > 0 else None


def _near_noise(system: System, norms: np.ndarray, magnification: float) -> bool:
    """Whether some combination could be as small as the rounding of its large offsets."""
    noise = 0.0 if system.noise is None else float((system.noise / norms).max())
    if system.stored:
        noise += ALIAS_TOLERANCE * float((system.stored[0] / norms).max())
    elif system.lift is not None:
        noise += ALIAS_TOLERANCE * norms[system.anchor] * np.abs(system.lift.high / norms).max()
    return noise * system.terms * magnification > 0.1


def _invert_lower(lower: np.ndarray) -> np.ndarray:
    """In place where the matrix is large. NumPy has no triangular inverse of its own."""
    if len(lower) <= _SMALL:
        return np.linalg.inv(lower.T).T
    half = len(lower) // 2
    first, second = _invert_lower(lower[:half, :half]), _invert_lower(lower[half:, half:])
    lower[half:, :half] = second @ -(lower[half:, :half] @ first)
    lower[:half, :half], lower[half:, half:] = first, second
    return lower


def spectral_norm(matrix: np.ndarray, scales: np.ndarray | None = None) -> float:
    """The largest singular value, with the columns times `scales`.

    It is exact for a small matrix, and else a little low.
    """
    if min(matrix.shape) <= _SMALL:
        matrix = matrix if scales is None else matrix * scales
        return float(np.linalg.svd(matrix, compute_uv=False)[0]) if matrix.size else 0.0
    scales = np.ones(matrix.shape[1]) if scales is None else scales
    vector = np.sqrt(np.einsum("ij,ij->j", matrix, matrix)) * scales
    vector *= np.cos(np.arange(len(vector)) ** 2)
    for _ in range(6):
        vector = (matrix @ (vector * scales / np.linalg.norm(vector))) @ matrix * scales
    return math.sqrt(np.linalg.norm(vector))


def _variances(system: System, whitener: np.ndarray) -> np.ndarray:
    variances = np.einsum("ij,ij->j", whitener, whitener)
    if system.lift is not None:
        anchor = whitener[:, system.anchor] - whitener @ system.lift.high[: system.terms]
        variances[system.anchor] = anchor @ anchor
    return variances


def residual_combinations(slopes: Double) -> Double:
    """Rows (-beta, 1): the residuals as combinations of all the system's columns."""
    return Double.join([-slopes, Double(np.eye(len(slopes)))], 1)


def coefficients(system: System, slopes: Double) -> np.ndarray:
    """The coefficients of the original columns."""
    return 0.0 - system.unshifted(residual_combinations(slopes)).high[:, : system.terms]


def refine(system: System, solution: Solution, norms: np.ndarray) -> None:
    """One Newton step from the exact gradient, which also gives an exact RSS."""
    whitener, residuals = solution.whitener.high, residual_combinations(solution.slopes)
    exponents = np.frexp(norms)[1]
    balanced, gradient = residuals.ldexp(exponents), Double.zeros(*residuals.shape)
    for start in range(0, len(norms), _SMALL):  # a few rows at a time stay in the cache
        band = slice(start, start + _SMALL)
        gradient[:, band] = balanced @ system.gram[band].ldexp(-exponents).T
    step = gradient.high[:, : system.terms] @ whitener.T
    solution.rss = (gradient * residuals).T.sum().high - np.vecdot(step, step)
    solution.slopes = solution.slopes + step @ whitener
    solution.coef = coefficients(system, solution.slopes)


def error_of(
    system: System, solution: Solution, norms: np.ndarray, rounding: float, factor_rounding: float
) -> np.ndarray:
    """For each response, given the errors of the matrix's entries and of its factor."""
    terms, magnification = system.terms, solution.magnification
    kept = slice(None) if not solution.aliased else solution.variances > 0
    floor = _JITTER_ERROR if system.rounding > EXACT_ROUNDING else 8 * UNIT
    deviations, errors = np.sqrt(solution.variances[kept]), []
    for index, rss in enumerate(solution.rss.tolist()):
        scaled = solution.slopes.high[index] * norms[:terms]
        length = math.sqrt(scaled @ scaled + norms[terms + index] ** 2)
        sizes = np.abs(solution.coef[index, kept]) / deviations
        if rss > 0:
            sigma = math.sqrt(rss / max(system.nobs - solution.rank, 1))
            smallest, of_sigma = sizes.min(initial=np.inf) + sigma, rounding * length**2 / rss
        else:
            smallest, of_sigma = sizes[sizes > 0].min(initial=np.inf), 0.0
        of_errors = (factor_rounding * magnification**2 + of_sigma) / 2
        errors.append(floor + max(rounding * magnification * length / smallest, of_errors))
    return np.array(errors)


class _ZeroTest:
    """When a combination of the shifted columns cannot be told from zero."""

    def __init__(self, system: System, rounding: float) -> None:
        self.system, self.shifted = system, np.sqrt(system.gram.high.diagonal())
        self.uncentred, self.centred = system.stored or system.norms()
        self.noise = np.zeros(len(self.shifted)) if system.noise is None else system.noise
        self.resolution = math.sqrt(2 * rounding)

    def original(self, combination: np.ndarray) -> np.ndarray:
        if self.system.lift is not None:
            combination = combination.copy()
            combination[self.system.anchor] -= combination @ self.system.lift.high
        return combination

    def bound(self, combination: np.ndarray, norms: np.ndarray) -> float:
        stored = np.abs(self.original(combination)) @ (ALIAS_TOLERANCE * norms + self.noise)
        return float(max(stored, self.resolution * (np.abs(combination) @ self.shifted)))


def solve_exactly(system: System) -> Solution:
    """By elimination in double-double, whatever the condition."""
    terms, rounding = system.terms, system.rounding + _DOUBLE_ROUNDING
    test = _ZeroTest(system, rounding)
    result = eliminate(
        system.gram,
        terms,
        lambda combination: test.bound(combination, test.uncentred),
        system.diagonal or slice(0),
    )
    whitener, left_over, remainders = (
        result.whitened[:, :terms],
        result.left_over,
        result.remainders,
    )
    magnification = spectral_norm(whitener.high, test.shifted[:terms])

    leak = 0.0
    if system.anchor in result.others:
        own = result.others.tolist().index(system.anchor)
        leak = _leak_of_anchor(system, left_over[own], test.shifted)
        _avoid_anchor(system, whitener, left_over, own)

    count = len(result.others) - (len(remainders) - terms)
    slopes, rss = -left_over[count:, :terms], remainders[terms:].copy()
    coef, variances = coefficients(system, slopes), exact_variances(system, whitener)
    for index, residual in enumerate(left_over.high[count:]):
        if rss[index] <= test.bound(residual, test.centred) ** 2 or len(whitener) >= system.nobs:
            rss[index] = 0
            # With no residual to measure against, rounding noise would pass for an effect.
            noise = 4 * rounding * magnification * np.linalg.norm(residual * test.shifted)
            coef[index, np.abs(coef[index]) <= noise * np.sqrt(variances)] = 0

    def relation(column: int, combination: Double, tolerance: float) -> Relation:
        sizes = np.abs(test.original(combination.high)[:column])
        involves = np.flatnonzero(sizes > tolerance * np.sqrt(variances[:column]))
        if not len(involves):  # the columns that it needs are themselves nearly collinear
            involves = np.flatnonzero(sizes * test.uncentred[:column] > tolerance)
        return Relation(column, combination[:terms], involves, tolerance)

    aliased = tuple(
        relation(int(column), left_over[row], test.bound(left_over.high[row], test.uncentred))
        for row, column in enumerate(result.others[:count])
    )
    near = []
    limits = (NEAR_DUPLICATE * test.centred[result.kept]) ** 2
    for row in np.flatnonzero(remainders[result.kept] <= limits):
        column = int(result.kept[row])
        combination = Double.join([whitener[row] / whitener[row, column], Double.zeros(len(rss))])
        shares = np.abs(test.original(combination.high) * test.centred)[:column]
        involves = np.flatnonzero(shares > 1e-4 * test.centred[column])
        near.append(Relation(column, combination[:terms], involves, math.sqrt(limits[row])))
    solution = Solution(
        slopes, whitener, coef, variances, rss, rss, magnification, aliased, tuple(near)
    )
    solution.error = error_of(system, solution, test.shifted, rounding + leak, rounding + leak)
    return solution


def _leak_of_anchor(system: System, relation: Double, norms: np.ndarray) -> float:
    """The error in the matrix from shifting by an anchor that is aliased only up to rounding."""
    assert system.lift is not None and system.anchor is not None
    shifted = np.flatnonzero((np.arange(len(norms)) > system.anchor) & (norms > 0))
    products = (system.gram[:, shifted] * relation[:, None]).sum().high / norms[shifted]
    noise = (system.rounding + _DOUBLE_ROUNDING) * (np.abs(relation.high) @ norms)
    lifts = np.abs(system.lift.high[shifted]) / norms[shifted]
    return float(2 * (np.abs(products) - noise).max(initial=0) * lifts.max(initial=0))


def _avoid_anchor(system: System, whitener: Double, left_over: Double, own: int) -> None:
    """Move what the shifts put on an aliased anchor to the earlier columns that it duplicates."""
    relation = left_over[own].copy()
    for rows in (whitener, left_over):
        rows[:] = rows - system.unshifted_anchor(rows)[:, None] * relation[: rows.shape[1]]
    left_over[own] = relation


def exact_variances(system: System, whitener: Double) -> np.ndarray:
    """The diagonal of (X'X)^-1 for the original columns."""
    variances = np.einsum("ij,ij->j", whitener.high, whitener.high)
    if system.lift is not None:
        anchor = system.unshifted_anchor(whitener).high
        variances[system.anchor] = anchor @ anchor
    return variances
