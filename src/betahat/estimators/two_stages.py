"""Two-stage least squares from one cross-product matrix.

The equations' columns are the exogenous terms W, the endogenous ones X, the instruments Z and the
responses. The first stage gives X^ = [W Z] P', and the second regresses y on [W X^], whose
cross-products follow from P. Residuals use X itself.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat.estimators.ols import solve
from betahat.numerics.arithmetic import UNIT
from betahat.numerics.directions import orthonormalise
from betahat.numerics.double import Double
from betahat.numerics.exact_solution import solve_exactly
from betahat.numerics.normal_equations import ALIAS_TOLERANCE, NormalEquations, Solution
from betahat.numerics.solve import error_of, residual_combinations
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

    def residuals(self, beta: Double) -> Double:
        """Each response's y - X beta, as a combination of all the variables."""
        residuals = Double.zeros(len(beta), len(self.norms))
        residuals[:, np.append(self.columns.regressors, self.columns.responses)] = (
            residual_combinations(beta)
        )
        return residuals

    @cached_property
    def solution(self) -> Solution:
        return self._with_residuals(self.projected, self.second)

    def limited_information(self, response: int) -> tuple[NormalEquations, Solution]:
        """LIML for one response: the k-class estimate, whose X'X and X'y are those of the second
        stage less lambda V'V. lambda = k - 1 is the least ratio of what the instruments explain
        of any combination of y and X to what they do not."""
        (directions, coordinates), columns = self.instrument_space, self.columns
        residuals = self.residuals(self.solution.beta)[[response]]
        along = directions @ self.whitened_products(residuals)[0]
        if not self.spare or not self.solution.rss[response] or not along.any():
            return self.projected, self.solution
        both = Double.join([residuals, self.combinations_of(self.endogenous)])
        least = self.canonical(both, np.column_stack([along, coordinates]))[0][0]
        later = self.combinations_of(np.append(columns.endogenous, columns.responses))
        taken = self.unexplained(later) * (least if least < np.inf else 0.0)
        count, start = len(columns.endogenous), len(columns.exogenous)
        taken[count:, count:] = 0.0
        equations = replace(self.projected, gram=self.projected.gram.copy())
        equations.gram[start:, start:] -= taken
        solution = self._with_residuals(equations, solve_exactly(equations))
        # lambda is rounded to float64, which matters more the nearer X'X comes to singular.
        growth = taken.high.diagonal()[:count] @ solution.variances[columns.endogenous]
        solution.error = solution.error + 32 * UNIT * (1 + growth)
        return equations, solution

    def _with_residuals(self, equations: NormalEquations, second: Solution) -> Solution:
        """The second stage's solution, with the residuals of X itself."""
        ordinary, columns = self.ordinary, self.columns
        # Where least squares leaves no residual, any instrument gives its coefficients.
        perfect = ordinary.rss == 0
        beta, coef = second.beta.copy(), np.where(perfect[:, None], ordinary.coef, second.coef)
        beta[perfect] = ordinary.beta[perfect]
        residuals = self.residuals(beta)
        products = self.equations.times(residuals, slice(None))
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
        solution.error = lost + error_of(equations, solution, norms, rounding, rounding)
        return solution

    @cached_property
    def endogenous(self) -> np.ndarray:
        """The endogenous terms that are not aliased."""
        return unaliased(self.columns.endogenous, self.ordinary)

    @cached_property
    def used_instruments(self) -> np.ndarray:
        """Those that duplicate nothing, as positions among the first stage's terms."""
        columns = self.columns
        return unaliased(np.arange(len(columns.exogenous), len(columns.first_stage)), self.first)

    @property
    def spare(self) -> int:
        """How many more instruments there are than the endogenous terms need."""
        return len(self.used_instruments) - len(self.endogenous)

    @cached_property
    def instrument_space(self) -> tuple[np.ndarray, np.ndarray]:
        """What the instruments add to W: orthonormal rows in the first stage's whitened basis, and
        each endogenous term's coordinates along them, rows x terms."""
        used, terms = self.used_instruments, self.endogenous - len(self.columns.exogenous)
        if not len(used):
            return np.empty((0, self.first.rank)), np.empty((0, len(terms)))
        return orthonormalise(self.first.whitener[:, used].T, self.first.beta[terms][:, used].T)

    def combinations_of(self, columns: np.ndarray) -> Double:
        """Rows that each pick one of the variables."""
        return Double((columns[:, None] == np.arange(len(self.norms))).astype(float))

    def combination(self, columns: np.ndarray, weights: Double | np.ndarray) -> Double:
        """One row that combines some of the variables."""
        combination = Double.zeros(len(self.norms))
        combination[columns] = weights
        return combination

    def unexplained(self, combinations: Double) -> Double:
        """V'V, where V is what W and Z leave of some combinations of the variables."""
        products = self.equations.times(combinations, slice(None))
        whitened = self._whitened(products)
        return _times_gram(combinations, products.T, self.norms) - whitened.T @ whitened

    def canonical(
        self, combinations: Double, coordinates: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """lambda, rising, and the columns c of G'G c = lambda V'V c, for combinations whose
        `coordinates` along the instruments are G. V'V may be singular, so G'G is inverted."""
        inverse = np.linalg.inv(np.linalg.qr(coordinates, "r"))
        sizes, vectors = np.linalg.eigh(inverse.T @ self.unexplained(combinations).high @ inverse)
        with np.errstate(divide="ignore"):
            return 1 / sizes[::-1].clip(0), inverse @ vectors[:, ::-1]

    def unexplained_by_others(self, column: int) -> Double:
        """The combination of the variables that is this endogenous term, less its two-stage fit on
        the other endogenous terms (Sanderson and Windmeijer, 2016)."""
        whitener, endogenous = self.second.whitener, self.columns.endogenous
        shares = (whitener[:, endogenous] * whitener[:, column, None]).sum()
        return self.combination(endogenous, shares / self.second.variances[column])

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

    def whitened_products(self, combinations: Double) -> np.ndarray:
        """Each combination of the variables along the first stage's whitened basis."""
        return self._whitened(self.equations.times(combinations, slice(None))).high.T

    def _whitened(self, products: Double) -> Double:
        given = self.columns.first_stage
        return _times_gram(self.first.whitener, products[:, given].T, self.norms[given])
