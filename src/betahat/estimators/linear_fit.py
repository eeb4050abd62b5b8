"""What every estimator returns: one response's coefficients, and the way to all else about them.

Covariances, tests, predictions and views are written once, over this class:

    beta                the coefficients
    combine(R)          R beta, with what its variance needs
    scores()            w e x for each row
    leverages()         the diagonal of the hat matrix
    fitted_equation()   x'beta for any rows

These are in the user's units. Sums of squares stay in working units, where they cannot overflow,
and the three `*_unit` properties convert.
"""

import math
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np

from betahat.errors import BetahatError
from betahat.estimators.contrasts import Contrasts, combine, independent_restrictions
from betahat.estimators.digits import certain_digits
from betahat.estimators.fitted_equation import FittedEquation
from betahat.estimators.regression import CANCELLATION, Regression, Selection
from betahat.estimators.variables import NewEffects, Variables
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import PROMISE, NormalEquations, Relation, Solution
from betahat.numerics.restrictions import Reduced
from betahat.numerics.solve import spectral_norm
from betahat.numerics.tolerances import CONSTANT_SPREAD
from betahat.numerics.unit import Unit
from betahat.scores.whitening import Whitening
from betahat.sums.layout import MANY_LEVELS, Layout


class LinearFit(Regression):
    """As it stands, a fit by least squares. `TwoStageFit` changes what instruments change."""

    def __init__(
        self,
        variables: Variables,
        equations: NormalEquations,
        solution: Solution,
        response: int,
        minimum_norm: bool = False,
        selection: Selection | None = None,
    ) -> None:
        super().__init__(variables, equations, solution, response, selection)
        self.minimum_norm = minimum_norm
        self.smearing: float | None = None  # the mean of exp(residual), once it is known

    def on(self, variables: Variables) -> Self:
        """The same fit, on the same variables read with other roles."""
        fit = copy(self)
        fit.variables = variables
        return fit

    @property
    def layout(self) -> Layout:
        """Of the terms and the responses."""
        return self.variables.layout

    @property
    def names(self) -> list[str]:
        return self.layout.names

    @property
    def response_unit(self) -> Unit:
        return self.variables.scaling.unit(self.layout.numerics[self.response_column])

    @property
    def residual_unit(self) -> Unit:
        """Of a residual times the root of its weight."""
        return self.response_unit.times(self.variables.scaling.root_weight_unit)

    @cached_property
    def coefficient_unit(self) -> Unit:
        layout = self.layout
        return self.response_unit / self.variables.scaling.unit(layout.numerics[: layout.terms])

    def by_term(self, values: np.ndarray) -> np.ndarray:
        """Coefficients or standard errors in the user's units, with NaN at aliased terms."""
        if self.variables.scaling.exponents is not None:
            values = self.coefficient_unit * values
        if self.solution.aliased:
            values = values.copy()
            values[self.undefined] = np.nan
        return values

    @property
    def beta(self) -> np.ndarray:
        return self.by_term(self.solution.coef[self.response])

    @cached_property
    def exact_beta(self) -> Double:
        """In working units."""
        return -self.equations.unshifted(self.residual_combination)[0, : self.equations.terms]

    def combine(self, matrix: Double) -> Contrasts:
        """R beta, for R in the user's units with a column for each term."""
        return combine(matrix, self.exact_beta, self.root, self.coefficient_unit, self._deviations)

    def rounding_of(self, contrasts: Contrasts) -> np.ndarray:
        """How far from its true value rounding may leave each R beta of a perfect fit."""
        return PROMISE * contrasts.sizes + 1e-15 * math.sqrt(self.total_squares)

    def restrictions(self, rows: np.ndarray) -> Reduced:
        """Which of the rows [R q] add something to those before them, and to the least norm."""
        # The shortest coefficients are orthogonal to each relation among the columns.
        relations = self.relations() if self.minimum_norm else np.zeros((0, len(self.names)))
        known = np.hstack([relations, np.zeros((len(relations), 1))])
        if self.layout.structure.intercept:
            known[:, 0] = 0
        return independent_restrictions(known, rows, self._deviations.times(self.coefficient_unit))

    @property
    def _deviations(self) -> Unit:
        return Unit.near(np.sqrt(self.solution.variances))

    def _residual_and_relations(self) -> Double:
        """The combination of [X y] that gives the residual, then those that give zero."""
        relations = [relation.combination[None] for relation in self.solution.aliased]
        responses = Double.zeros(1, len(self.solution.rss))
        rows = [self.residual_combination, *(Double.join([r, responses], 1) for r in relations)]
        return Double.join(rows)

    def fitted_equation(self) -> FittedEquation:
        variables, combinations = self.variables, self.in_basis(self._residual_and_relations())
        basis, combinations = variables.original(self.response, combinations)
        aliased = () if self.minimum_norm else self.solution.aliased
        root_weight = math.sqrt(variables.moments.gram.high[0, 0] / self.nobs)
        return FittedEquation(
            basis,
            self.response,
            basis.prepare(combinations[:1], bool(variables.absorbed) or self.residual.exact),
            basis.prepare(combinations[1:], self.magnification > 100) if aliased else None,
            np.array([relation.tolerance for relation in aliased]) / root_weight,
        )

    def whitening_of_new_rows(self) -> tuple[Whitening, NewEffects]:
        """What the variance of a prediction needs."""
        return self.variables.for_new_rows(self.whitening, self.in_basis(self.solution.whitener))

    @property
    def undefined(self) -> list[int]:
        """The terms that have no coefficient."""
        return [] if self.minimum_norm else [alias.column for alias in self.solution.aliased]

    @property
    def terms_of_interest(self) -> np.ndarray:
        """Not the aliased, the levels of a large factor, or the intercept beside other terms."""
        wanted = np.asarray(self.term_directions.any(1))
        for part, span in zip(self.layout.structure.parts, self.layout.spans, strict=True):
            wanted[span] &= not part.factors or span.stop - span.start < MANY_LEVELS
        if self.layout.structure.intercept and self.rank > 1:
            wanted[0] = False
        return np.flatnonzero(wanted)

    @property
    def entangled(self) -> set[int]:
        """The aliased terms, and the terms that they duplicate."""
        return {int(j) for each in self.solution.aliased for j in (each.column, *each.involves)}

    def loadings(self, relation: Relation, terms: np.ndarray) -> np.ndarray:
        """Of some terms in a relation among the user's columns. Its last term's is one."""
        loadings = self.equations.unshifted(relation.combination[None]).high[0, terms]
        return self.coefficient_unit[terms] / self.coefficient_unit[relation.column] * loadings

    def relations(self) -> np.ndarray:
        """A row N for each aliased term, with X N' = 0. R beta is estimable only if R N' = 0."""
        rows = np.zeros((len(self.solution.aliased), len(self.names)))
        for row, relation in zip(rows, self.solution.aliased, strict=True):
            terms = np.append(relation.involves, relation.column)
            row[terms] = self.loadings(relation, terms)
        return rows

    @property
    def digits(self) -> int:
        return certain_digits(float(self.solution.error[self.response]))

    @property
    def condition(self) -> float:
        """Of the design's columns that are not aliased, each scaled to unit length."""
        if not self.rank:
            return math.nan
        terms, kept = self.equations.terms, np.setdiff1d(range(len(self.names)), self.undefined)
        norms, gram = self.equations.norms().uncentred[:terms], self.equations.unshifted_xx()
        lengths = np.where(norms > 0, norms, 1)[kept]
        largest = spectral_norm(gram[np.ix_(kept, kept)] / lengths / lengths[:, None])
        return math.sqrt(largest) * spectral_norm(self.root.high, norms)

    @property
    def centred(self) -> bool:
        """Whether the design holds a constant, so that R2 is measured about the mean."""
        return self.equations.constant_column is not None or self.parameters > self.rank

    @property
    def df_model(self) -> int:
        """How many terms the overall F statistic tests."""
        return self.rank - (self.equations.constant_column is not None)

    @property
    def constant_response(self) -> bool:
        if self.residual_squares > 0:
            return False
        at = self.response_column
        centred = self.equations.norms().centred[at]
        return bool(centred**2 <= CONSTANT_SPREAD**2 * self.equations.gram.high[at, at])

    @cached_property
    def slope_squares(self) -> float:
        """What the terms beside a constant explain, formed directly to keep a tiny one's digits."""
        gram, constant = self.equations.gram, self.equations.constant_column
        products = gram[self.response_column, : self.equations.terms]
        if constant is not None:
            mean = gram[self.response_column, constant] / gram[constant, constant]
            products = products - gram[constant, : self.equations.terms] * mean
        if self.df_model < 1 or self.constant_response:
            return 0.0
        return max(float((products * self.solution.beta[self.response]).sum().high), 0.0)

    @property
    def within_squares(self) -> float:
        """What is explained of the variation that absorbed effects leave, if there are any."""
        return self.slope_squares

    @property
    def explained_squares(self) -> float:
        before = self.variables.squares_before_absorbing(self.response)
        return self.within_squares if before is None else before - self.residual_squares

    @property
    def total_squares(self) -> float:
        """What R2 is measured against."""
        return self.explained_squares + self.residual_squares

    def slope_directions(self) -> tuple[np.ndarray, np.ndarray]:
        """Orthonormal whitened rows that span every term but the constant, and their estimates."""
        equations, whitener = self.equations, self.solution.whitener
        constant = equations.constant_column
        columns = [self.response_column] + ([] if constant is None else [constant])
        if self.solution.magnification > CANCELLATION:
            whitened = equations.times(whitener, columns).high
        else:
            whitened = whitener.high @ equations.gram.high[: equations.terms, columns]
        if constant is None:
            return np.eye(self.rank), whitened[:, 0]
        # A reflection that takes the whitened constant to an axis takes the rest to the others.
        normal = whitened[:, 1] / np.linalg.norm(whitened[:, 1])
        normal[0] += math.copysign(1, normal[0])
        directions = np.eye(self.rank)[1:] - np.outer(normal[1:], normal / abs(normal[0]))
        return directions, directions @ whitened[:, 0]

    def whitened(self, combinations: Double) -> np.ndarray:
        """Combinations of the equations' leading columns, projected onto the whitened basis."""
        equations, whitener = self.equations, self.solution.whitener
        if self.magnification < CANCELLATION and len(combinations) > 1:
            gram = equations.gram.high[: combinations.shape[1], : equations.terms]
            return combinations.high @ gram @ whitener.high.T
        products = equations.times(combinations, slice(equations.terms))
        balance = equations.gram.balance()[: equations.terms]
        return (products.ldexp(-balance) @ whitener.ldexp(balance).T).high

    def coordinates(self, whitener: Double, shifted: bool = True) -> Double:
        """Q'y: the response along each row of a whitener.

        Its shift moves only those along rows that are not orthogonal to the constant.
        """
        equations, response = self.equations, self.response_column
        qty, constant = equations.times(whitener, [response])[:, 0], equations.constant_column
        if shifted or constant is None or equations.shift is None:
            return qty
        return qty + equations.times(whitener, [constant])[:, 0] * equations.shift[response]

    @property
    def plain(self) -> bool:
        """Whether `require_plain` passes, so that plots and reports can show leverages."""
        return not self.variables.absorbed

    def require_projection(self, purpose: str) -> None:
        """Refuse what needs residuals that are orthogonal to the terms, as least squares' are."""

    def require_plain(self, purpose: str) -> None:
        """Refuse what also needs every parameter to be a term."""
        self.require_projection(purpose)
        if self.variables.absorbed:
            raise BetahatError(
                f"{purpose} is not available with absorbed effects. Write the effects as terms, "
                "as in y ~ x + C(firm), to get it."
            )
