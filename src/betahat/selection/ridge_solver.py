"""Ridge regression: beta = (X'WX + alpha I)^-1 X'Wy, with beta in the user's units.

A penalty is one more row for each column, holding sqrt(alpha) there and zero elsewhere. Their
cross-products are added to the normal equations, which are then solved as any others. A long path
is first tried from one eigendecomposition, in `ridge_spectrum`.
"""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat.estimators.minimum_norm import minimum_norm
from betahat.estimators.ols import solve, solve_in_float64
from betahat.numerics.double import Double
from betahat.numerics.exact_solution import solve_exactly
from betahat.numerics.normal_equations import PROMISE, NormalEquations, Solution, sheared
from betahat.numerics.refined import solve_refined
from betahat.numerics.solve import refine, residual_combinations
from betahat.numerics.unit import Unit
from betahat.selection.ridge_spectrum import RidgeSolutions, from_spectrum
from betahat.sums.equations import normal_equations, require_rows
from betahat.sums.layout import Layout, layout_of
from betahat.sums.moments import Moments
from betahat.sums.scaling import Scaling

_LONG_PATH = 4
_LARGEST_PENALTY = 200  # as a power of two; a column with a larger one is scaled down


@dataclass(frozen=True)
class RidgeEquations:
    """Normal equations, with the units that a penalty on the user's coefficients needs."""

    equations: NormalEquations
    scaling: Scaling
    layout: Layout
    coefficients_only: bool = False  # then degrees of freedom may be rough, which is quicker

    @staticmethod
    def of(
        moments: Moments, layout: Layout | None = None, coefficients_only: bool = False
    ) -> "RidgeEquations":
        require_rows(moments)
        layout = layout or layout_of(moments)
        return RidgeEquations(*normal_equations(moments, layout), layout, coefficients_only)

    @property
    def intercept(self) -> bool:
        """Whether column 0 is the intercept, which is not penalised."""
        return self.layout.structure.intercept

    @cached_property
    def units(self) -> Unit:
        """Of each column."""
        return self.scaling.unit(self.layout.numerics)

    @cached_property
    def unpenalised(self) -> Solution:
        return solve_refined(self.equations, not self.coefficients_only) or solve(self.equations)

    def path(self, alphas: np.ndarray) -> RidgeSolutions:
        """A penalty of zero gives least squares, and the shortest solution where there are many."""
        path = self.path_if_accurate(alphas, exact=True)
        assert path is not None
        return path

    def path_if_accurate(self, alphas: np.ndarray, exact: bool) -> RidgeSolutions | None:
        """None if the moments are not `exact`, and some penalty needs them to be."""
        equations, path = self.equations, self._first_try(alphas)
        for at in np.flatnonzero(~(path.error < PROMISE)):
            penalised, penalties, further = self.penalised(float(alphas[at]))
            solution = self._solve(penalised) if exact else solve_in_float64(penalised)
            if solution is None:
                return None
            beta = further[: equations.terms] ** -1 * solution.beta
            shifted = penalised.constant_column == equations.constant_column
            path.beta[at] = beta if shifted else self._shifted(beta)
            path.coef[at] = self.coefficient_units(self.units.times(further)) * solution.coef
            path.df[at] = solution.rank - penalties @ solution.variances
            path.error[at] = solution.error.max()
            unsure = equations.rounding * solution.magnification**2 > PROMISE / 1000
            if exact and (solution.aliased or unsure) and self.unpenalised.aliased:
                self._leave_null_space(path, int(at))
        return path

    def coefficient_units(self, columns: Unit) -> Unit:
        """Responses x terms, for columns in these units."""
        terms = self.equations.terms
        return columns[terms:, None] / columns[:terms]

    def penalised(self, alpha: float) -> tuple[NormalEquations, np.ndarray, Unit]:
        """The equations with the penalty's rows, each term's penalty, and its further unit.

        That unit is one, but for a column whose penalty would otherwise overflow.
        """
        equations, terms = self.equations, self.equations.terms
        further = np.zeros(len(equations.gram), np.intc)
        if not alpha:
            return equations, np.zeros(terms), Unit(further)
        fraction, exponent = math.frexp(alpha)
        powers = exponent - self.scaling.weight_exponent - 2 * self.units.exponent[:terms]
        powers[: int(self.intercept)] = -10_000
        gram, constant, shift = equations.gram, equations.constant_column, equations.shift
        penalised_constant = constant is not None and not self.intercept
        # Shifts would spread a penalty that outweighs the data over every column.
        if penalised_constant and powers[constant] > math.log2(gram.high[constant, constant]):
            gram = sheared(gram, constant, shift)
            constant, shift, penalised_constant = None, None, False
        if powers.max() > _LARGEST_PENALTY:
            further[:terms] = np.where(powers > _LARGEST_PENALTY, powers // 2, 0)
            gram = gram.ldexp(-further[:, None] - further)
            shift = None if shift is None else shift.ldexp(-further)
        penalties = np.ldexp(fraction, powers - 2 * further[:terms])
        if penalised_constant and shift is not None:
            rows = Double(np.diag(np.append(penalties, np.zeros(len(gram) - terms))))
            gram = gram + sheared(rows, constant, -shift)
        else:
            gram, diagonal = gram.copy(), np.arange(terms)
            gram[diagonal, diagonal] += penalties
        nobs, block = equations.nobs + terms, None if penalised_constant else equations.diagonal
        penalised = NormalEquations(gram, terms, nobs, equations.rounding, constant, shift, block)
        return penalised, penalties, Unit(further)

    def for_other_rows(self, beta: Double) -> tuple[Scaling, Double]:
        """A scaling that suits any rows, and a path's `beta` in it.

        A constant column of the user's own could vary in other rows, so it cannot take up a shift.
        """
        equations = self.equations
        if self.intercept or equations.shift is None:
            return self.scaling, beta
        moved, beta = (beta * equations.shift[: equations.terms]).T.sum().T, beta.copy()
        beta[:, :, equations.constant_column] += equations.shift[equations.terms :] - moved
        return self.scaling.unshifted(), beta

    def _first_try(self, alphas: np.ndarray) -> RidgeSolutions:
        equations = self.equations
        long = len(alphas) >= _LONG_PATH and equations.terms > self.intercept
        if long and (self.intercept or equations.constant_column is None) and self.units.is_one:
            return from_spectrum(equations, self.scaling.root_weight_unit**-2 * alphas)
        return RidgeSolutions.unsolved(len(alphas), equations)

    def _solve(self, penalised: NormalEquations) -> Solution:
        if penalised is self.equations:
            return self.unpenalised
        if solution := solve_refined(penalised, not self.coefficients_only):
            return solution
        if (solution := solve_in_float64(penalised)) is None:
            return solve_exactly(penalised)
        # A shrunken coefficient can be far smaller than the error that the solver allows it.
        refine(penalised, solution)
        return solution

    def _leave_null_space(self, path: RidgeSolutions, at: int) -> None:
        """Remove the part of beta in the null space, which a tiny penalty leaves to rounding."""
        rank, whitener = self.unpenalised.rank, self.unpenalised.whitener[:0]  # it is not wanted
        plain = replace(self.unpenalised, beta=path.beta[at], whitener=whitener)
        shortest = minimum_norm(self.equations, plain, self.units.exponent, self.intercept)
        path.beta[at] = shortest.beta
        path.coef[at] = self.coefficient_units(self.units) * shortest.coef
        path.df[at], path.error[at] = min(path.df[at], rank), plain.error.max()

    def _shifted(self, coef: Double) -> Double:
        """Coefficients of the original columns, as those of the shifted ones."""
        beta, constant, shift = coef.copy(), self.equations.constant_column, self.equations.shift
        assert shift is not None
        beta[:, constant] -= (residual_combinations(coef) * shift).T.sum()
        return beta


def squared_errors(gram: Double, beta: Double) -> np.ndarray:
    """e'We in the rows that have these cross-products, penalties x responses, for a path's beta."""
    count, responses, terms = beta.shape
    flat = Double(beta.high.reshape(-1, terms), beta.low.reshape(-1, terms))
    errors = Double.join([-flat, Double(np.tile(np.eye(responses), (count, 1)))], 1)
    products = errors.balanced_product(gram, gram.balance())
    return (products * errors).T.sum().high.clip(0).reshape(count, responses)
