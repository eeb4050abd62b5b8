"""Two-stage least squares.

    beta = (X^'WX^)^-1 X^'Wy,    X^ = Z (Z'WZ)^-1 Z'WX

Z has the exogenous terms and the instruments. The bread and the scores use X^, and the residuals
use X itself. two_stages.py has the algebra, which needs only the cross-products of all columns,
and that of limited-information maximum likelihood, which changes only the bread and X^'Wy.
"""

from collections.abc import Iterable
from dataclasses import replace
from functools import cached_property

import numpy as np

from betahat.data.dataset import Dataset
from betahat.errors import BetahatError, listing
from betahat.estimators.attempts import attempts
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.minimum_norm import as_asked
from betahat.estimators.regression import Regression, Selection
from betahat.estimators.two_stages import StageColumns, Stages
from betahat.estimators.variables import Variables
from betahat.formula.matrix import by_name
from betahat.numerics.double import Double
from betahat.numerics.exact_solution import solve_exactly
from betahat.numerics.normal_equations import NormalEquations, Solution
from betahat.scores.whitening import Whitening
from betahat.sources.blas import same_bits
from betahat.sums.layout import Layout


def two_stage_least_squares(data: Dataset, singular: str) -> list[LinearFit]:
    """A fit for each response. Weak instruments magnify errors, so products are always exact."""
    for cross_products in attempts(data, None):
        variables = Variables.from_rows(data, cross_products)
        with same_bits(variables.layout.size):
            fits = two_stage_fits(variables, singular)
        if fits[0].solution.accurate:
            break
    return fits


def two_stage_fits(variables: Variables, singular: str) -> list[LinearFit]:
    stages = Stages(variables.equations, StageColumns.of(variables.layout))
    _refuse_spanned(stages, variables)
    _refuse_unidentified(stages, variables.layout.names)
    layout, responses = _without_instruments(variables.layout), range(len(stages.columns.responses))

    def fits(equations: NormalEquations, found: Solution, some: Iterable[int]) -> list[LinearFit]:
        solution, shortest = as_asked(singular, equations, found, layout, variables.scaling)
        first = stages.first.beta
        return [
            TwoStageFit(variables, stages, first, equations, solution, at, shortest) for at in some
        ]

    if variables.design.roles.method == "liml":  # each response has its own k
        return [fits(*stages.limited_information(at), [at])[0] for at in responses]
    return fits(stages.projected, stages.solution, responses)


def with_instruments(fit: LinearFit) -> "TwoStageFit":
    """The fit, or a refusal if it has none."""
    if not isinstance(fit, TwoStageFit):
        raise BetahatError("This fit has no instruments. They are written as in y ~ w | x ~ z.")
    return fit


class TwoStageFit(LinearFit):
    """Its equations are the second stage's. Its variables have the instruments too."""

    def __init__(
        self,
        variables: Variables,
        stages: Stages,
        first_beta: Double,  # endogenous terms x (exogenous terms, then instruments)
        projected: NormalEquations,
        solution: Solution,
        response: int,
        minimum_norm: bool,
    ) -> None:
        columns, size = stages.columns, len(variables.equations.gram)
        selection = Selection(
            np.append(columns.regressors, columns.responses), Double.zeros(0, size)
        )
        super().__init__(variables, projected, solution, response, minimum_norm, selection)
        self.stages, self.first_beta = stages, first_beta

    @cached_property
    def layout(self) -> Layout:
        return _without_instruments(self.variables.layout)

    def _with_projections(self, before: np.ndarray, after: np.ndarray) -> Selection:
        """X^, between some of the variables."""
        columns, size = self.stages.columns, len(self.variables.equations.gram)
        projections = Double.zeros(len(columns.endogenous), size)
        projections[:, columns.first_stage] = self.first_beta
        positions = [before, size + np.arange(len(projections)), after]
        return Selection(np.concatenate(positions), projections)

    def in_score_basis(self, combinations: Double) -> Double:
        columns = self.stages.columns
        second_stage = self._with_projections(columns.exogenous, columns.responses)
        return self.variables.in_basis(second_stage.spread(combinations))

    @cached_property
    def _projected_whitener(self) -> Double:
        return self.in_score_basis(self.solution.whitener)

    @cached_property
    def magnification(self) -> float:
        return max(super().magnification, self._magnification_of(self._projected_whitener))

    @cached_property
    def score_whitening(self) -> Whitening:
        return self._whitening_by(self._projected_whitener)

    @property
    def within_squares(self) -> float:
        """Negative where the residuals vary more than the response does."""
        total = self.equations.norms().centred[self.response_column] ** 2
        return 0.0 if self.constant_response else total - self.residual_squares

    @property
    def kappa(self) -> float:
        """The k of the k-class, whose X'X is X'X - k V'V for the first stage's residuals V."""
        at = np.ix_(self.stages.endogenous, self.stages.endogenous)
        whole = self.stages.structural.gram[at]
        taken, left = (
            (whole - each.gram[at]).high for each in (self.equations, self.stages.projected)
        )
        return float(taken.trace() / left.trace()) if left.trace() > 0 else 1.0

    @property
    def plain(self) -> bool:
        return False

    def require_projection(self, purpose: str) -> None:
        method = (
            "LIML" if self.variables.design.roles.method == "liml" else "two-stage least squares"
        )
        raise BetahatError(
            f"{purpose} is not defined for {method}. Fit the formula without "
            "its instruments to get it for ordinary least squares."
        )

    def first_stage(self, column: int) -> Regression:
        """An endogenous term on the exogenous terms and then the instruments."""
        stages, columns = self.stages, self.stages.columns
        none, index = Double.zeros(0, len(stages.norms)), column - len(columns.exogenous)
        selection = Selection(np.append(columns.first_stage, columns.endogenous), none)
        return Regression(self.variables, stages.first_equations, stages.first, index, selection)

    def on_instruments(self, combination: Double) -> Regression:
        """As `first_stage`, of a combination of the variables in working units."""
        given, size = self.stages.columns.first_stage, len(self.variables.equations.gram)
        equations = self.variables.equations.extended(combination[None]).subset(
            given, np.array([size])
        )
        selection = Selection(np.append(given, size), combination[None])
        return Regression(self.variables, equations, solve_exactly(equations), 0, selection)

    def control_function(self) -> Regression:
        """The response on the terms and then X^, which adds what the first stages' residuals do."""
        columns = self.stages.columns
        selection = self._with_projections(columns.regressors, columns.responses)
        return Regression(self.variables, *self.stages.augmented, self.response, selection)

    def moment_conditions(self) -> "MomentConditions":
        return MomentConditions(self)


class MomentConditions(Regression):
    """Its scores are w e z, for the residuals of two stages and all of W and Z."""

    def __init__(self, fit: TwoStageFit) -> None:
        stages = fit.stages
        super().__init__(
            fit.variables, stages.projected, stages.solution, fit.response, fit.selection
        )
        self._first = fit.first_stage(int(stages.columns.endogenous[0]))
        self.rank = self._first.rank

    @property
    def score_whitening(self) -> Whitening:
        return self._first.whitening


def _without_instruments(layout: Layout) -> Layout:
    parts = tuple(part for part in layout.structure.parts if part.role != "instrument")
    return Layout(replace(layout.structure, parts=parts), layout.levels)


def _refuse_spanned(stages: Stages, variables: Variables) -> None:
    """An endogenous term that the exogenous ones span would pass for exogenous, through them."""
    layout, parsed, exogenous = (
        variables.layout,
        by_name(variables.design).parsed,
        len(stages.columns.exogenous),
    )
    spanned = {
        relation.column
        for relation in stages.ordinary.aliased
        if len(relation.involves) and relation.involves.max() < exogenous
    }
    pairs = zip(layout.structure.parts, layout.spans, strict=True)
    own = {part.term for part, span in pairs if set(range(span.start, span.stop)) - spanned}
    for term in parsed.endogenous:
        if (name := ":".join(parsed.variables[text].name for text in term)) not in own:
            raise BetahatError(
                f"The endogenous term {name!r} adds nothing to the exogenous terms, which would "
                "then be endogenous too. Move the terms that are made from it after the bar, with "
                "an instrument for each, as in y ~ g | x + x:g ~ z + z:g."
            )


def _refuse_unidentified(stages: Stages, names: list[str]) -> None:
    if not stages.unidentified:
        return
    columns = stages.columns
    endogenous = [names[column] for column in stages.endogenous]
    idle = [names[columns.first_stage[relation.column]] for relation in stages.first.aliased]
    idle = [name for name in idle if name in {names[column] for column in columns.instruments}]
    if (useful := len(columns.instruments) - len(idle)) < len(endogenous):
        cause = f"it needs an instrument for each of {listing(endogenous)}, and has {useful:,}" + (
            f" beside {listing(idle)}, which the rest of the model duplicates" if idle else ""
        )
    else:
        lost = listing(names[column] for column in stages.unidentified)
        cause = f"the instruments explain nothing of {lost} that the other terms do not"
    raise BetahatError(
        f"The model is under-identified: {cause}. Add an instrument, or treat fewer terms as "
        "endogenous."
    )
