"""What guards the digits of beta: factors of X'WX, and an estimate of the solution's error.

Well-conditioned equations are solved in float64, and refined where the coefficients need it. All
others are eliminated in double-double. An error E in the unit-diagonal matrix moves a coefficient
by c'Ev and RSS by v'Ev, where c is a row of its inverse and v = (-beta, 1). Their norms, times
the size of E's entries, give the estimate.
"""

import math
from typing import NamedTuple

import numpy as np

from betahat.numerics.arithmetic import UNIT
from betahat.numerics.double import Double
from betahat.numerics.elimination import eliminate
from betahat.numerics.normal_equations import (
    ALIAS_TOLERANCE,
    EXACT_ROUNDING,
    PROMISE,
    NormalEquations,
    Relation,
    Solution,
)
from betahat.numerics.sliced import rough_row_products, row_products
from betahat.numerics.tolerances import (
    LEAST_ERROR,
    NEARLY_COLLINEAR,
    SINGLE_ROUNDING,
    coefficient_noise,
    duplicate_bound,
    relative_error,
    storage_bound,
    zero_bound,
)

FLOAT_ROUNDING = 6 * UNIT
DOUBLE_ROUNDING = 2e-31
_JITTER_ERROR = 6e-14  # what the fast kernels' row jitter can do, in standard errors
_ROUGH_ENOUGH = 1e-19  # cross-products with this much rounding hide that of rough products
_SMALL = 64


class InverseRoot(NamedTuple):
    matrix: np.ndarray  # R, with R'R = (X'WX)^-1
    magnification: float  # its norm, for columns of unit length
    norms: np.ndarray  # of the equations' columns


def inverse_root(equations: NormalEquations, tolerance: float = PROMISE) -> InverseRoot | None:
    """By Cholesky's method in float64, or None where X'WX is too ill-conditioned for that."""
    terms, norms = equations.terms, np.sqrt(equations.gram.high.diagonal())
    if equations.diagonal is not None or not 0 < terms < equations.nobs or not norms.all():
        return None
    try:
        factor = np.linalg.cholesky(equations.xx)
    except np.linalg.LinAlgError:
        return None
    factor /= norms[:terms, None]
    if not factor.diagonal().min() > 1e-3:
        return None
    root = _invert_lower(factor)
    magnification = _norm_from_above(root) if terms <= _SMALL else spectral_norm(root)
    error = (equations.rounding + FLOAT_ROUNDING) * magnification**2
    if not error < tolerance or _near_noise(equations, norms, magnification):
        return None
    root /= norms[:terms]
    return InverseRoot(root, magnification, norms)


def if_accurate(
    equations: NormalEquations, root: InverseRoot, beta: np.ndarray, rss: np.ndarray
) -> Solution | None:
    """The float64 solution with its error, refined if need be; None if it breaks the promise."""
    terms, rounding, coef = equations.terms, equations.rounding + FLOAT_ROUNDING, beta
    if equations.shift is not None:
        shift, coef = equations.shift.high, beta.copy()
        coef[:, equations.constant_column] += shift[terms:] - beta @ shift[:terms]
    whitener, variances = Double(root.matrix), _variances(equations, root.matrix)
    solution = Solution(Double(beta), whitener, coef, variances, rss, rss, root.magnification)
    solution.error = error_of(equations, solution, root.norms, rounding, rounding)
    if not solution.accurate and rss.min() > 1e-10 * equations.yy.max():
        refine(equations, solution)
        solution.error = error_of(
            equations, solution, root.norms, equations.rounding + 1e-28, rounding
        )
    return solution if solution.accurate and solution.rss.min() > 0 else None


def _near_noise(equations: NormalEquations, norms: np.ndarray, magnification: float) -> bool:
    """Whether some combination could be as small as the rounding of its large offsets."""
    noise = 0.0 if equations.noise is None else float((equations.noise / norms).max())
    if equations.stored:
        offsets = equations.stored[0] / norms
    elif equations.shift is not None:
        offsets = np.abs(equations.shift.high) * (norms[equations.constant_column] / norms)
    else:
        return noise * equations.terms * magnification > 0.1
    noise += ALIAS_TOLERANCE * float(offsets.max())
    # Fast sums do not look at how the columns were stored, so any might be float32.
    stored = SINGLE_ROUNDING if equations.precision is None else equations.precision.max(0) ** 0.5
    coarse = float((offsets * stored)[: equations.terms].max())
    return max(10 * noise * equations.terms, 2 * coarse) * magnification > 1


def _invert_lower(lower: np.ndarray) -> np.ndarray:
    """In place where the matrix is large. NumPy has no triangular inverse of its own."""
    if len(lower) <= _SMALL // 2:
        return np.linalg.inv(lower.T).T
    half = len(lower) // 2
    first, second = _invert_lower(lower[:half, :half]), _invert_lower(lower[half:, half:])
    lower[half:, :half] = second @ -(lower[half:, :half] @ first)
    lower[:half, :half], lower[half:, half:] = first, second
    return lower


def _norm_from_above(matrix: np.ndarray) -> float:
    """(sum of s^16)^(1/16) over the singular values s: at most 30% above the largest, and cheap."""
    power = matrix @ matrix.T
    power /= (squares := float(power.trace()))  # so that its powers stay in range
    power = power @ power
    power = power @ power
    return math.sqrt(squares * float(np.vdot(power, power)) ** 0.125)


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


def _variances(equations: NormalEquations, root: np.ndarray) -> np.ndarray:
    variances, constant = np.vecdot(root.T, root.T), equations.constant_column
    if equations.shift is not None:
        column = root[:, constant] - root @ equations.shift.high[: equations.terms]
        variances[constant] = column @ column
    return variances


def residual_combinations(beta: Double, responses: slice | list[int] = slice(None)) -> Double:
    """Rows (-beta, 1): some responses' residuals, as combinations of all the columns."""
    chosen = np.arange(len(beta))[responses, None] == np.arange(len(beta))
    return Double.join([-beta[responses], Double(chosen.astype(float))], 1)


def coefficients(equations: NormalEquations, beta: Double) -> np.ndarray:
    """The coefficients of the original columns."""
    return 0.0 - equations.unshifted(residual_combinations(beta)).high[:, : equations.terms]


def times_gram(equations: NormalEquations, combinations: Double) -> Double:
    """The products of combinations of all the columns with each one, adding no error to its own."""
    balance = equations.gram.balance()
    balanced, products = combinations.ldexp(balance), Double.zeros(*combinations.shape)
    scales = np.ldexp(1.0, -balance)
    multiply = row_products if equations.rounding < _ROUGH_ENOUGH else rough_row_products
    for start in range(0, len(balance), _SMALL):  # a few rows at a time stay in the cache
        band = slice(start, start + _SMALL)
        rows = equations.gram[band]
        left, right = (balanced.high, balanced.low), (rows.high * scales, rows.low * scales)
        products[:, band] = Double(*multiply(left, right))
    return products


def refine(equations: NormalEquations, solution: Solution) -> None:
    """One Newton step from the exact gradient, which also gives an exact RSS."""
    whitener, residuals = solution.whitener.high, residual_combinations(solution.beta)
    gradient = times_gram(equations, residuals)
    step = gradient.high[:, : equations.terms] @ whitener.T
    solution.rss = (gradient * residuals).T.sum().high - np.vecdot(step, step)
    solution.beta = solution.beta + step @ whitener
    solution.coef = coefficients(equations, solution.beta)


def polished(gram: Double, whitener: Double, residual: Double) -> tuple[Double, Double]:
    """A float64 whitener R and residual combination v, made as exact as the cross-products G.

    With R G R' = I + E, the whitener becomes (I + E)^(-1/2) R, and v loses its projection on that.
    """
    balance = gram.balance()
    whitener = Double.join(
        [whitener, Double.zeros(len(whitener), len(gram) - whitener.shape[1])], 1
    )
    products = whitener.balanced_product(gram, balance)
    excess = (whitener.balanced_product(products.T, balance) - np.eye(len(whitener))).high
    step = excess @ (0.375 * excess - np.eye(len(excess)) / 2)
    along = residual.balanced_product(products.T, balance).high
    residual = residual - (along - along @ excess) @ whitener.high
    return whitener + step @ whitener.high, residual


def error_of(
    equations: NormalEquations,
    solution: Solution,
    norms: np.ndarray,
    rounding: float,
    factor_rounding: float,
) -> np.ndarray:
    """For each response, given the errors of the matrix's entries and of its factor."""
    terms, rss = equations.terms, solution.rss
    kept = slice(None) if not solution.aliased else solution.variances > 0
    scaled = solution.beta.high * norms[:terms]
    length = np.sqrt(np.vecdot(scaled, scaled) + norms[terms:] ** 2)
    sizes = np.abs(solution.coef[:, kept]) / np.sqrt(solution.variances[kept])
    sigma = np.sqrt(np.maximum(rss, 0) / max(equations.nobs - solution.rank, 1))
    sizes += sigma[:, None]
    least = sizes.min(1, initial=np.inf, where=sizes > 0)
    floor = _JITTER_ERROR if equations.rounding > EXACT_ROUNDING else LEAST_ERROR
    # Jitter acts through the sandwich's errors, which uneven weights can make the larger.
    floors = floor * np.maximum(1.0, equations.unevenness * sigma / least)
    magnification = solution.magnification
    return floors + relative_error(rounding, factor_rounding, magnification, length, least, rss)


class ZeroTest:
    """When a combination of the shifted columns cannot be told from zero."""

    def __init__(self, equations: NormalEquations, rounding: float) -> None:
        self.equations, self.shifted = equations, np.sqrt(equations.gram.high.diagonal())
        self.uncentred, self.centred = equations.stored or equations.norms()
        self.noise = np.zeros(len(self.shifted)) if equations.noise is None else equations.noise
        self.rounding = rounding

    def original(self, combination: np.ndarray) -> np.ndarray:
        if self.equations.shift is not None:
            combination = combination.copy()
            combination[self.equations.constant_column] -= combination @ self.equations.shift.high
        return combination

    def bound(self, combination: np.ndarray, norms: np.ndarray) -> float:
        sizes, computed = np.abs(self.original(combination)), np.abs(combination) @ self.shifted
        return float(zero_bound(sizes @ norms, sizes @ self.noise, computed, self.rounding))

    def storage_bounds(self, combination: np.ndarray) -> np.ndarray:
        """What rounding to float32 could explain, and what rounding to seven digits could."""
        if self.equations.precision is None:
            return np.zeros(2)
        sums = self.equations.precision @ (self.original(combination) * self.uncentred) ** 2
        return np.asarray(storage_bound(sums[::2], sums[1::2]))

    def alias_bound(self, combination: np.ndarray) -> float:
        return self.bound(combination, self.uncentred) + self.storage_bounds(combination)[0]

    def relation(self, column: int, combination: Double, variances: np.ndarray) -> Relation:
        """Of an aliased column, from the combination of all the columns that is zero."""
        tolerance = self.alias_bound(combination.high)
        sizes = np.abs(self.original(combination.high)[:column])
        involves = np.flatnonzero(sizes > tolerance * np.sqrt(variances[:column]))
        if not len(involves):  # the columns that it needs are themselves nearly collinear
            involves = np.flatnonzero(sizes * self.uncentred[:column] > tolerance)
        return Relation(column, combination[: self.equations.terms], involves, tolerance)


def solve_exactly(equations: NormalEquations) -> Solution:
    """By elimination in double-double, whatever the condition."""
    terms, rounding = equations.terms, equations.rounding + DOUBLE_ROUNDING
    test = ZeroTest(equations, rounding)
    result = eliminate(equations.gram, terms, test.alias_bound, equations.diagonal or slice(0))
    whitener, left_over, remainders = (
        result.whitened[:, :terms],
        result.left_over,
        result.remainders,
    )
    magnification = spectral_norm(whitener.high, test.shifted[:terms])

    leak = 0.0
    if equations.constant_column in result.others:
        own = result.others.tolist().index(equations.constant_column)
        leak = _leak_of_constant(equations, left_over[own], test.shifted)
        _avoid_constant(equations, whitener, left_over, own)

    count = len(result.others) - (len(remainders) - terms)
    beta, rss = -left_over[count:, :terms], remainders[terms:].copy()
    coef, variances = coefficients(equations, beta), exact_variances(equations, whitener)
    for index, residual in enumerate(left_over.high[count:]):
        if rss[index] <= test.bound(residual, test.centred) ** 2 or len(whitener) >= equations.nobs:
            rss[index] = 0
            length = np.linalg.norm(residual * test.shifted)
            noise = coefficient_noise(rounding, magnification, length)
            coef[index, np.abs(coef[index]) <= noise * np.sqrt(variances)] = 0

    aliased = tuple(
        test.relation(int(column), left_over[row], variances)
        for row, column in enumerate(result.others[:count])
    )
    near = []
    limits = (NEARLY_COLLINEAR * test.centred[result.kept]) ** 2
    for row in np.flatnonzero(remainders[result.kept] <= limits):
        column = int(result.kept[row])
        combination = Double.join([whitener[row] / whitener[row, column], Double.zeros(len(rss))])
        limit = float(
            duplicate_bound(test.centred[column], test.storage_bounds(combination.high)[1])
        )
        if remainders[column] > limit**2:
            continue
        shares = np.abs(test.original(combination.high) * test.centred)[:column]
        involves = np.flatnonzero(shares > 1e-4 * test.centred[column])
        near.append(Relation(column, combination[:terms], involves, limit))
    solution = Solution(
        beta, whitener, coef, variances, rss, rss, magnification, aliased, tuple(near)
    )
    solution.error = error_of(equations, solution, test.shifted, rounding + leak, rounding + leak)
    return solution


def _leak_of_constant(equations: NormalEquations, relation: Double, norms: np.ndarray) -> float:
    """The error in the matrix from shifting by a constant that is aliased only up to rounding."""
    assert equations.shift is not None and equations.constant_column is not None
    shifted = np.flatnonzero((np.arange(len(norms)) > equations.constant_column) & (norms > 0))
    products = (equations.gram[:, shifted] * relation[:, None]).sum().high / norms[shifted]
    noise = (equations.rounding + DOUBLE_ROUNDING) * (np.abs(relation.high) @ norms)
    lifts = np.abs(equations.shift.high[shifted]) / norms[shifted]
    return float(2 * (np.abs(products) - noise).max(initial=0) * lifts.max(initial=0))


def _avoid_constant(
    equations: NormalEquations, whitener: Double, left_over: Double, own: int
) -> None:
    """Move what the shifts put on an aliased constant to the earlier columns it duplicates."""
    relation = left_over[own].copy()
    for rows in (whitener, left_over):
        rows[:] = rows - equations.unshifted_constant(rows)[:, None] * relation[: rows.shape[1]]
    left_over[own] = relation


def exact_variances(equations: NormalEquations, whitener: Double) -> np.ndarray:
    """The diagonal of (X'X)^-1 for the original columns."""
    variances = np.einsum("ij,ij->j", whitener.high, whitener.high)
    if equations.shift is not None:
        constant_column = equations.unshifted_constant(whitener).high
        variances[equations.constant_column] = constant_column @ constant_column
    return variances
