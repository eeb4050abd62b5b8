"""One solved regression in working units: all that a covariance needs of a fit."""

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TypeVar

import numpy as np

from betahat.estimators.variables import Variables
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import EXACT_ROUNDING, NormalEquations, Solution
from betahat.numerics.solve import polished, residual_combinations, spectral_norm
from betahat.scores.leverage import Deletions, Leverages, NeedsPolishing, Polished
from betahat.scores.sample import Expected, Sample, Totals
from betahat.scores.scores import Scores
from betahat.scores.whitening import Whitening
from betahat.sums.basis import Combinations

Result = TypeVar("Result")

CANCELLATION = 300.0  # past this much, products with rows are formed exactly


@dataclass(frozen=True, slots=True)
class Selection:
    """Which of the variables a regression's columns are. Past their end come the `derived`."""

    positions: np.ndarray
    derived: Double  # rows that combine the variables, as fitted values of a first stage do

    def spread(self, combinations: Double) -> Double:
        """Combinations of the regression's leading columns, as those of all the variables."""
        count, size = self.derived.shape
        wide = Double.zeros(len(combinations), size + count)
        wide[:, self.positions[: combinations.shape[1]]] = combinations
        result = wide[:, :size]
        for at in range(count):
            result = result + wide[:, size + at, None] * self.derived[at]
        return result


class Regression:
    """A response on some columns of `variables`. With no `selection`, on all of them."""

    def __init__(
        self,
        variables: Variables,
        equations: NormalEquations,
        solution: Solution,
        response: int,
        selection: Selection | None = None,
    ) -> None:
        self.variables, self.equations, self.solution = variables, equations, solution
        self.response, self.selection = response, selection
        self.nobs, self.rank = equations.nobs, solution.rank
        self.parameters = self.rank + variables.absorbed_parameters()  # K
        self.residual_squares = float(solution.rss[response])

    @property
    def df_resid(self) -> int:
        return self.nobs - self.parameters

    @property
    def residual_variance(self) -> float:
        return self.residual_squares / self.df_resid if self.df_resid > 0 else math.nan

    @property
    def clustered_parameters(self) -> int:
        """K without the effects that are nested in a cluster."""
        return self.rank + self.variables.absorbed_parameters(clustered=True)

    @property
    def response_column(self) -> int:
        return self.equations.terms + self.response

    @property
    def terms_of_interest(self) -> np.ndarray:
        """Those whose tests a user is likely to read: none, in a regression that serves another."""
        return np.empty(0, np.intp)

    @cached_property
    def root(self) -> Double:
        """R, rank x terms, with R'R = (X'WX)^-1. A covariance is R'MR for its whitened meat M."""
        return self.equations.unshifted(self.solution.whitener)

    @cached_property
    def term_directions(self) -> np.ndarray:
        """R' in float64: each coefficient as a whitened row."""
        whitener = self.solution.whitener
        if np.count_nonzero(whitener.low):
            return self.root.high.T
        return self.equations.roughly_unshifted(whitener.high).T  # with less error than R has

    def in_basis(self, combinations: Double) -> Double:
        """Combinations of the equations' columns, as they apply to the variables' rows."""
        if self.selection:
            combinations = self.selection.spread(combinations)
        return self.variables.in_basis(combinations)

    def in_score_basis(self, combinations: Double) -> Double:
        """The same, for combinations of the x_i in the scores."""
        return self.in_basis(combinations)

    @property
    def residual_combination(self) -> Double:
        """(-beta, 1), as one row."""
        return residual_combinations(self.solution.beta, slice(self.response, self.response + 1))

    @cached_property
    def residual(self) -> Combinations:
        """Applied to a row, it gives the residual."""
        vector = self.in_basis(self.residual_combination)
        size = np.abs(vector.high[0]) @ self.variables.norms
        exact = bool(size > CANCELLATION * math.sqrt(self.residual_squares))
        return self.variables.basis.prepare(vector, exact)

    @cached_property
    def magnification(self) -> float:
        """How much whitening can enlarge a rounding error in a row."""
        if self.selection:
            return self._magnification_of(self.in_basis(self.solution.whitener))
        shifted = np.sqrt(self.equations.gram.high.diagonal())[: self.equations.terms]
        growth = self.variables.norms[: len(shifted)][shifted > 0] / shifted[shifted > 0]
        return self.solution.magnification * float(growth.max(initial=1))

    def _magnification_of(self, whitener: Double) -> float:
        scaled = whitener.high * self.variables.norms
        return max(self.solution.magnification, spectral_norm(scaled))

    def _whitening_by(self, whitener: Double) -> Whitening:
        # Rounding errors of rows grow by the magnification only, so this leaves 11 digits.
        exact, basis = self.magnification > CANCELLATION**2, self.variables.basis
        return Whitening(basis, basis.prepare(whitener, exact), self.magnification)

    @cached_property
    def whitening(self) -> Whitening:
        """Of a row of regressors."""
        return self._whitening_by(self.in_basis(self.solution.whitener))

    @property
    def score_whitening(self) -> Whitening:
        """Of the x_i in the scores."""
        return self.whitening

    @property
    def expected(self) -> Expected:
        totals = Totals(self.nobs, self.residual_squares)
        return Expected(totals, float(self.solution.error.max()))

    def sample(self, purpose: str) -> Sample:
        """The rows and their residuals, or a refusal that says what needed them."""
        variables = self.variables
        return Sample(
            variables.observations(purpose), variables.basis, self.residual, self.expected
        )

    def scores(self, purpose: str = "A robust covariance") -> Scores:
        return Scores(self.sample(purpose), self.score_whitening)

    def leverages(self, purpose: str = "Leverage") -> Leverages:
        return Leverages(self.score_whitening, self.variables.effect_hat(purpose))

    def with_deletions(self, purpose: str, work: Callable[[Deletions], Result]) -> Result:
        """The result of a pass that leaves out each row in turn.

        Only rows in memory can have been summed inexactly. Where one then proves to have a leverage
        near one, they are summed again and the pass is repeated.
        """
        gram, whitener = self.equations.gram, self.solution.whitener
        residual, rounding = self.residual_combination, self.equations.rounding
        leverages = self.leverages(purpose)
        if rounding <= EXACT_ROUNDING:
            if not whitener.low.any():
                whitener, residual = polished(gram, whitener, residual)
            whitener, residual = self.in_score_basis(whitener), self.in_basis(residual)
        else:
            with suppress(NeedsPolishing):
                return work(Deletions(leverages, None))
            gram, rounding = self.variables.exact_gram(purpose)
            whitener, residual = polished(gram, self.in_basis(whitener), self.in_basis(residual))
        prepare = partial(self.variables.basis.prepare, exact=True)
        exact_residual = prepare(residual) if self.residual_squares else None
        exact = Polished(prepare(whitener), exact_residual, rounding * self.magnification**2)
        return work(Deletions(leverages, exact))
