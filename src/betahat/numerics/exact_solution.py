"""beta by elimination in double-double, with the test that tells which columns are aliased."""

import numpy as np

from betahat.numerics.double import Double
from betahat.numerics.elimination import eliminate
from betahat.numerics.normal_equations import (
    NormalEquations,
    Relation,
    Solution,
)
from betahat.numerics.solve import DOUBLE_ROUNDING, coefficients, error_of, spectral_norm
from betahat.numerics.tolerances import (
    NEARLY_COLLINEAR,
    coefficient_noise,
    duplicate_bound,
    storage_bound,
    zero_bound,
)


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
