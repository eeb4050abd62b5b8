"""Two-stage least squares from one cross-product matrix.

The equations' columns are the exogenous terms W, the endogenous ones X, the instruments Z and the
responses. The first stage gives X^ = [W Z] P', and the second regresses y on [W X^], whose
cross-products follow from P. Residuals use X itself.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat.estimators.ols import solve
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import ALIAS_TOLERANCE, NormalEquations, Solution
from betahat.numerics.solve import error_of, residual_combinations, solve_exactly
from betahat.sums.layout import Layout

_DOUBLE_ROUNDING = 1e-31


@dataclass(frozen=True, slots=True)
class StageColumns:
    """Positions among all the variables."""

    exogenous: np.ndarray
    endogenous: np.ndarray
    instruments: np.ndarray
    responses: np.ndarray

    @staticmethod
    def of(layout: Layout) -> "StageColumns":
        return StageColumns(
            layout.columns("regressor"),
            layout.columns("endogenous"),
            layout.columns("instrument"),
            np.arange(layout.terms, layout.size),
        )

    @property
    def regressors(self) -> np.ndarray:
        return np.concatenate([self.exogenous, self.endogenous])

    @property
    def first_stage(self) -> np.ndarray:
        return np.concatenate([self.exogenous, self.instruments])


def unaliased(columns: np.ndarray, solution: Solution) -> np.ndarray:
    return np.setdiff1d(columns, [relation.column for relation in solution.aliased]).astype(np.intp)


def _times_gram(combinations: Double, gram: Double, norms: np.ndarray) -> Double:
    """Combinations of columns of these `norms`, times those columns' rows of a matrix."""
    return combinations.balanced_product(gram, np.frexp(norms)[1])


class Stages:
    """`solution` is that of `projected`, with the residuals of `structural`."""

    def __init__(self, equations: NormalEquations, columns: StageColumns) -> None:
        self.equations, self.columns = equations, columns
        self.norms = np.sqrt(equations.gram.high.diagonal())
        self.structural = equations.subset(columns.regressors, columns.responses)
        self.first_equations = equations.subset(columns.first_stage, columns.endogenous)

    @cached_property
    def ordinary(self) -> Solution:
        return solve(self.structural)

    # Weak instruments magnify the first stage's error, and the second stage's own residuals can be
    # far larger than the true ones. So float64 factors would do for neither.
    @cached_property
    def first(self) -> Solution:
        return solve_exactly(self.first_equations)

    @cached_property
    def second(self) -> Solution:
        return solve_exactly(self.projected)

    @property
    def projected(self) -> NormalEquations:
        return self._projection[0]

    @cached_property
    def _projection(self) -> tuple[NormalEquations, np.ndarray]:
        """The second stage's equations, and the error of each X^'X^ in them."""
        equations, columns, structural = self.equations, self.columns, self.structural
        given, endogenous = columns.first_stage, columns.endogenous
        wanted = np.concatenate([endogenous, columns.responses])
        products = _times_gram(
            self.first.beta, equations.gram[np.ix_(given, wanted)], self.norms[given]
        )
        gram, later = structural.gram.copy(), slice(len(columns.exogenous), None)
        gram[endogenous, later] = products
        gram[later, endogenous] = products.T
        gram[endogenous, endogenous] *= gram.high[endogenous, endogenous] > 0

        loadings, stored = np.abs(self.first.beta.high), equations.stored or equations.norms()
        sizes = loadings @ self.norms[given]
        roundings = (
            (equations.rounding + _DOUBLE_ROUNDING) * sizes * (sizes + self.norms[endogenous])
        )
        carried = ALIAS_TOLERANCE * stored[0] + (0 if equations.noise is None else equations.noise)
        noise = np.zeros(len(gram)) if structural.noise is None else structural.noise.copy()
        noise[endogenous] += np.sqrt(2 * roundings) + loadings @ carried[given]
        stored = structural.stored or structural.norms()
        return replace(structural, gram=gram, noise=noise, stored=stored, diagonal=None), roundings

    @property
    def unidentified(self) -> list[int]:
        """Terms that are distinct from the others, but whose projections are not."""
        aliased = {relation.column for relation in self.ordinary.aliased}
        return [r.column for r in self.second.aliased if r.column not in aliased]

    def residual_products(self, beta: Double) -> tuple[Double, Double]:
        """Each response's residuals as a combination of [W X y], and their products with all."""
        used = np.concatenate([self.columns.regressors, self.columns.responses])
        residuals = residual_combinations(beta)
        return residuals, _times_gram(residuals, self.equations.gram[used], self.norms[used])

    def solution(self) -> Solution:
        ordinary, second, columns = self.ordinary, self.second, self.columns
        # Where least squares leaves no residual, any instrument gives its coefficients.
        perfect = ordinary.rss == 0
        beta, coef = second.beta.copy(), np.where(perfect[:, None], ordinary.coef, second.coef)
        beta[perfect] = ordinary.beta[perfect]
        residuals, products = self.residual_products(beta)
        products = products[:, np.concatenate([columns.regressors, columns.responses])]
        rss = np.where(perfect, 0, np.maximum((products * residuals).T.sum().high, ordinary.rss))
        lost = self._projection[1] @ second.variances[columns.endogenous] * self.equations.nobs**0.5
        solution = replace(
            second,
            beta=beta,
            coef=coef,
            rss=rss,
            aliased=ordinary.aliased,
            near_duplicates=ordinary.near_duplicates,
        )
        rounding = self.equations.rounding + 2 * _DOUBLE_ROUNDING
        norms = np.sqrt(self.structural.gram.high.diagonal())
        solution.error = lost + error_of(self.projected, solution, norms, rounding, rounding)
        return solution

    def unexplained_by_others(self, column: int) -> Double:
        """The combination of the variables that is this endogenous term, less its two-stage fit on
        the other endogenous terms (Sanderson and Windmeijer, 2016)."""
        whitener, endogenous = self.second.whitener, self.columns.endogenous
        shares = (whitener[:, endogenous] * whitener[:, column, None]).sum()
        combination = Double.zeros(len(self.norms))
        combination[endogenous] = shares / self.second.variances[column]
        return combination

    @cached_property
    def augmented(self) -> tuple[NormalEquations, Solution]:
        """The responses on W, X and X^."""
        structural, endogenous = self.structural, self.columns.endogenous
        equations = self.projected.subset(
            np.concatenate([self.columns.regressors, endogenous]),
            np.arange(structural.terms, len(structural.gram)),
        )
        original = np.delete(
            np.arange(len(equations.gram)), structural.terms + np.arange(len(endogenous))
        )
        equations.gram[np.ix_(original, original)] = structural.gram
        return equations, solve(equations)

    def whitened_products(self, beta: Double) -> np.ndarray:
        """Z'We for each response's residuals, in the first stage's whitened basis."""
        given = self.columns.first_stage
        products = self.residual_products(beta)[1][:, given].T
        return _times_gram(self.first.whitener, products, self.norms[given]).high.T
