"""Estimates by two-stage least squares."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from betahat.errors import BetahatError, listing
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.minimum_norm import minimum_norm
from betahat.estimators.reported import Instrumented
from betahat.estimators.two_stages import Columns, Stages
from betahat.inference.instrument_tests import run_tests, unaliased
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import NormalEquations, Solution
from betahat.numerics.solve import spectral_norm
from betahat.sums.basis import Basis, Combinations
from betahat.sums.equations import normal_equations
from betahat.sums.layout import Layout
from betahat.sums.moments import Moments, Scaling


def columns_of(layout: Layout) -> Columns:
    roles = np.repeat(
        [part.role for part in layout.structure.parts],
        [span.stop - span.start for span in layout.spans],
    )
    groups = [np.flatnonzero(roles == role) for role in ("regressor", "endogenous", "instrument")]
    return Columns(groups[0], groups[1], groups[2], np.arange(layout.terms, layout.size))


def whole_equations(moments: Moments, layout: Layout) -> tuple[NormalEquations, Scaling]:
    """Of all columns. They stay shifted only if both stages have the constant."""
    equations, scaling = normal_equations(moments, layout)
    if (
        equations.constant_column is None
        or equations.constant_column in columns_of(layout).exogenous
    ):
        return equations, scaling
    unshifted = moments.rescaled(replace(scaling, shift=np.zeros_like(scaling.shift)))
    equations, scaling = normal_equations(unshifted, layout)
    return replace(equations, constant_column=None, shift=None), scaling


def without_instruments(layout: Layout) -> Layout:
    parts = tuple(part for part in layout.structure.parts if part.role != "instrument")
    return Layout(replace(layout.structure, parts=parts), layout.levels)


@dataclass(frozen=True, slots=True)
class FirstStage:
    layout: Layout  # with the instruments
    equations: NormalEquations
    beta: Double  # endogenous terms x (exogenous terms, then instruments)
    projected: NormalEquations  # the second stage's equations

    def fit(
        self,
        scaling: Scaling,
        solution: Solution,
        response: int,
        shortest: bool,
        absorbed: int,
        instrumented: Instrumented,
    ) -> TwoStageFit:
        layout = without_instruments(self.layout)
        fit = TwoStageFit(layout, scaling, self.projected, solution, response, shortest, absorbed)
        fit.first, fit.instrumented = self, instrumented
        return fit


class TwoStageFit(LinearFit):
    """Its system is the second stage. Its basis has the instruments too, which scores need."""

    first: FirstStage
    instrumented: Instrumented

    @cached_property
    def basis(self) -> Basis:
        return replace(super().basis, layout=self.first.layout)

    def in_basis(self, combinations: Double) -> Double:
        narrow, terms = super().in_basis(combinations), self.layout.terms
        if narrow.shape[1] == terms:
            return narrow
        unused = Double.zeros(len(narrow), self.first.layout.terms - terms)
        return Double.join([narrow[:, :terms], unused, narrow[:, terms:]], 1)

    @cached_property
    def basis_norms(self) -> np.ndarray:
        equations, intercept = self.first.equations, self.layout.structure.intercept
        return np.sqrt(equations.gram.high.diagonal()) if intercept else equations.norms().uncentred

    @cached_property
    def _projected_whitener(self) -> Double:
        """The whitener of [W X^], as combinations of W and Z."""
        first, whitener = self.first, self.solution.whitener
        columns = columns_of(first.layout)
        rows = Double.zeros(len(whitener), first.layout.terms)
        rows[:, columns.exogenous] = whitener[:, columns.exogenous]
        for index, column in enumerate(columns.endogenous):
            rows[:, columns.first_stage] += whitener[:, column, None] * first.beta[index]
        return rows if self.layout.structure.intercept else first.equations.unshifted(rows)

    @cached_property
    def magnification(self) -> float:
        scaled = self._projected_whitener.high * self.basis_norms[: self.first.layout.terms]
        return max(super().magnification, spectral_norm(scaled))

    @cached_property
    def score_whitener(self) -> Combinations:
        return self.basis.prepare(self._projected_whitener, self.whitener.exact)

    @property
    def within_total(self) -> float:
        return (
            0.0
            if self.constant_response
            else self.equations.norms().centred[self.response_column] ** 2
        )

    @property
    def within_explained(self) -> float:
        """Negative where the residuals vary more than the response does."""
        return self.within_total - self.rss


def two_stage(
    layout: Layout, scaling: Scaling, equations: NormalEquations, singular: str, absorbed: int
) -> list[LinearFit]:
    """One estimate for each response. `absorbed` is what effects add to K."""
    stages = Stages(equations, columns_of(layout))
    _refuse_unidentified(stages, layout.names)
    solution = stages.solution()
    first = FirstStage(layout, equations, stages.first.beta, stages.projected)
    found = run_tests(stages, solution, layout.names, equations.nobs - absorbed)
    shortest = singular == "min_norm" and bool(solution.aliased)
    if shortest:
        exponents = scaling.scales[without_instruments(layout).numerics]
        solution = minimum_norm(stages.projected, solution, exponents, layout.structure.intercept)
    return [
        first.fit(scaling, solution, response, shortest, absorbed, instrumented)
        for response, instrumented in enumerate(found)
    ]


def _refuse_unidentified(stages: Stages, names: list[str]) -> None:
    if not stages.unidentified:
        return
    columns = stages.columns
    endogenous = [names[column] for column in unaliased(columns.endogenous, stages.ordinary)]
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
