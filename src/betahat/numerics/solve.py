"""What guards the digits of beta: factors of X'WX, and an estimate of the solution's error.

Well-conditioned equations are solved in float64, and refined where the coefficients need it. All
others go to `exact_solution`. An error E in the unit-diagonal matrix moves a coefficient
by c'Ev and RSS by v'Ev, where c is a row of its inverse and v = (-beta, 1). Their norms, times
the size of E's entries, give the estimate.
"""

import math
from typing import NamedTuple

import numpy as np

from betahat.numerics.arithmetic import UNIT
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import (
    ALIAS_TOLERANCE,
    EXACT_ROUNDING,
    PROMISE,
    NormalEquations,
    Solution,
)
from betahat.numerics.sliced import rough_row_products, row_products
from betahat.numerics.tolerances import (
    LEAST_ERROR,
    SINGLE_ROUNDING,
    larger,
    relative_error,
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
    terms, norms = equations.terms, np.sqrt(equations.squares)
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
    whitener, directions = Double(root.matrix), equations.roughly_unshifted(root.matrix).T
    variances = np.vecdot(directions, directions)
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


def residual_combinations(beta: Double, responses: slice = slice(None)) -> Double:
    """Rows (-beta, 1): some responses' residuals, as combinations of all the columns."""
    count, terms = beta.shape
    high, low = beta.high[responses], beta.low[responses]
    rows = Double.zeros(len(high), terms + count)
    rows.high[:, :terms], rows.low[:, :terms] = -high, -low
    rows.high[:, terms:] = np.arange(count)[responses, None] == np.arange(count)
    return rows


def coefficients(equations: NormalEquations, beta: Double) -> np.ndarray:
    """The coefficients of the original columns."""
    coef, terms = beta.high + 0.0, equations.terms
    if (shift := equations.shift) is not None:
        constant, moved = equations.constant_column, np.flatnonzero(shift.high[:terms])
        origin = beta[:, constant] + shift[terms:]
        if len(moved):
            origin = origin - beta[:, moved].dots(shift[moved])
        coef[:, constant] = origin.high + 0.0
    return coef


def times_gram(equations: NormalEquations, combinations: Double) -> Double:
    """The products of combinations of the leading columns with each of those columns.

    They add no error to that of the cross-products.
    """
    width = combinations.shape[1]
    gram = equations.gram[:width, :width]
    balance = gram.balance()
    balanced, products = combinations.ldexp(balance), Double.zeros(*combinations.shape)
    scales = np.ldexp(1.0, -balance)
    multiply = row_products if equations.rounding < _ROUGH_ENOUGH else rough_row_products
    for start in range(0, width, _SMALL):  # a few rows at a time stay in the cache
        band = slice(start, start + _SMALL)
        rows = gram[band]
        left, right = (balanced.high, balanced.low), (rows.high * scales, rows.low * scales)
        products[:, band] = Double(*multiply(left, right))
    return products


def refine(equations: NormalEquations, solution: Solution) -> None:
    """One Newton step from the exact gradient g = X'Wy - X'WX beta.

    That also gives an exact RSS, which before the step is y'Wy - beta'(X'Wy + g).
    """
    whitener, beta, (xy, yy) = solution.whitener.high, solution.beta, equations.border
    gradient = (xy - times_gram(equations, beta)).high
    step = gradient @ whitener.T
    rss = (yy - beta.dots(xy)).high - np.vecdot(beta.high, gradient)
    solution.rss = rss - np.vecdot(step, step)
    solution.beta = beta + step @ whitener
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
    terms, magnification = equations.terms, solution.magnification
    each = 0 if len(solution.rss) == 1 else slice(None)  # a scalar is quicker than an array of one
    rss, coef, variances = solution.rss[each], solution.coef[each], solution.variances
    if solution.aliased:
        coef, variances = coef[..., variances > 0], variances[variances > 0]
    scaled = solution.beta.high[each] * norms[:terms]
    length = (np.vecdot(scaled, scaled) + norms[terms:][each] ** 2) ** 0.5
    sigma = (larger(rss, 0.0) / max(equations.nobs - solution.rank, 1)) ** 0.5
    sizes = (np.abs(coef) / np.sqrt(variances)).T + sigma
    least = sizes.min(0, initial=np.inf, where=sizes > 0)
    floor = _JITTER_ERROR if equations.rounding > EXACT_ROUNDING else LEAST_ERROR
    # Jitter acts through the sandwich's errors, which uneven weights can make the larger.
    floors = floor * larger(equations.unevenness * sigma / least, 1.0)
    error = relative_error(rounding, factor_rounding, magnification, length, least, rss)
    return np.array(floors + error, ndmin=1)
