"""The checks of `diagnose`, from one pass over the rows and, past one batch, a second for RESET.

Residuals are weighted (times the root of the weight) and measured in their own root mean square.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from betahat.data.rows import Rows
from betahat.errors import BetahatError, DataChanged
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.ols import solve
from betahat.estimators.regression import Regression
from betahat.estimators.variables import Variables
from betahat.inference.auxiliary import NOISE, Auxiliary, with_constant, with_precision_of
from betahat.inference.diagnostics import findings
from betahat.inference.diagnostics.curvature import Bends, reset, with_powers
from betahat.inference.diagnostics.findings import Diagnosis, Finding
from betahat.inference.diagnostics.projection import Projected, Projector
from betahat.inference.diagnostics.residual_sums import Powers
from betahat.inference.diagnostics.row_influence import Farthest, MostInfluential
from betahat.inference.diagnostics.serial_correlation import Neighbours, Steps, two_sided_pvalue
from betahat.inference.diagnostics.within import Within
from betahat.inference.model import Model
from betahat.numerics import tuning
from betahat.scores.ordering import TimeRange, in_time_order
from betahat.scores.sample import Sample
from betahat.sums.basis import DesignRows
from betahat.sums.moments import Moments

_WELL_CONDITIONED = 30.0  # a fit's magnification, below which fast auxiliary sums are likely to do


class AuxiliaryMoments(NamedTuple):
    weighted: Moments  # of the regressors, two powers of the fit, residuals and their squares
    unweighted: Moments | None  # of the regressors and those squares, where the fit has weights

    def merge(self, later: "AuxiliaryMoments") -> "AuxiliaryMoments":
        unweighted = (
            self.unweighted and later.unweighted and self.unweighted.merge(later.unweighted)
        )
        return AuxiliaryMoments(self.weighted.merge(later.weighted), unweighted)


@dataclass(frozen=True, slots=True)
class Evidence:
    """What the tests need from the rows."""

    moments: AuxiliaryMoments
    powers: Powers
    steps: Steps
    span: TimeRange
    farthest: Farthest
    held: tuple[Rows, Rows] | None = None  # a lone batch and its auxiliary rows, to spare a pass


class Specification:
    """The fold behind `diagnose`: run `visit` and `merge` on the model's sample, then `finish`."""

    def __init__(self, model: Model) -> None:
        model.fit.require_projection("diagnose()")
        fit, observations = model.fit, model.fit.variables.observations("diagnose()")
        self._scale = math.sqrt(fit.nobs / fit.residual_squares) if fit.residual_squares else 0.0
        self._bends = Bends(model)
        self._weighted = Auxiliary(observations, 4)
        self._unweighted = Auxiliary(observations, 1)
        self._influence = MostInfluential(fit)
        lengths = self._influence.leverages.lengths
        self._neighbours = Neighbours(lengths)
        self._projector = Projector(fit, lengths, np.empty((0, fit.rank)))
        self._size = observations.size if observations.data.source.in_memory else None
        self._exact = not _suits_fast_sums(model)
        self._within = Within(fit, self._columns)
        has_weights = model.design.roles.weights is not None
        self._within_unweighted = Within(fit, self._squares, False) if has_weights else None

    def _residuals(self, design_rows: DesignRows, errors: np.ndarray) -> np.ndarray:
        return errors * (self._scale * np.sqrt(design_rows.single_weights))

    def _squares(self, design_rows: DesignRows, errors: np.ndarray) -> np.ndarray:
        return self._residuals(design_rows, errors)[:, None] ** 2

    def _columns(self, design_rows: DesignRows, errors: np.ndarray) -> np.ndarray:
        columns = np.empty((4, len(errors)))
        self._bends(design_rows, errors, columns[:2])
        np.square(np.multiply(errors, self._scale, columns[2]), columns[3])
        if design_rows.working.weights is not None:
            columns[3] *= design_rows.single_weights
        return columns.T

    def _auxiliary_rows(self, design_rows: DesignRows, errors: np.ndarray) -> Rows:
        return self._weighted.rows(*self._within(design_rows, errors))

    def _moments(
        self, design_rows: DesignRows, errors: np.ndarray, auxiliary: Rows, exact: bool
    ) -> AuxiliaryMoments:
        unweighted = None
        if self._within_unweighted:
            rows = self._unweighted.rows(*self._within_unweighted(design_rows, errors))
            unweighted = self._unweighted.moments(rows, exact)
        return AuxiliaryMoments(self._weighted.moments(auxiliary, exact), unweighted)

    def visit(self, design_rows: DesignRows, errors: np.ndarray) -> Evidence:
        return self.visit_with(self._projector, design_rows, errors)[0]

    def visit_with(
        self, projector: Projector, design_rows: DesignRows, errors: np.ndarray
    ) -> tuple[Evidence, Projected]:
        """A batch's evidence, and what the caller's projector gives from the same whitening."""
        part, residuals = design_rows.complete, self._residuals(design_rows, errors)
        steps, projected = self._neighbours.visit(design_rows, residuals, projector)
        auxiliary = self._auxiliary_rows(design_rows, errors)
        evidence = Evidence(
            self._moments(design_rows, errors, auxiliary, self._exact),
            Powers.of(residuals, part.frequency),
            steps,
            TimeRange.of(part),
            self._influence(design_rows, errors, projected.lengths),
            (part, auxiliary) if part.block.size == self._size else None,
        )
        return evidence, projected

    def merge(self, first: Evidence, later: Evidence) -> Evidence:
        return Evidence(
            first.moments.merge(later.moments),
            first.powers.merge(later.powers),
            self._neighbours.merge(first.steps, later.steps),
            first.span.merge(later.span),
            first.farthest.merge(later.farthest),
        )

    def finish(self, model: Model, evidence: Evidence) -> Diagnosis:
        if not model.fit.residual_squares:
            return findings.without_residuals()
        fits = _auxiliary_fits(model, evidence.moments)
        if not (self._exact or all(map(_is_settled, fits))):
            exact = _sample(model).fold(
                lambda rows, e: self._moments(rows, e, self._auxiliary_rows(rows, e), True),
                AuxiliaryMoments.merge,
            )
            fits = _auxiliary_fits(model, exact)

        def total(of: Callable[[Rows, Rows], np.ndarray]) -> np.ndarray:
            if evidence.held:
                return of(*evidence.held)
            return _sample(model).fold(
                lambda rows, errors: of(rows.complete, self._auxiliary_rows(rows, errors)),
                operator.add,
            )

        return Diagnosis(
            _breusch_pagan(model, fits[0], evidence.powers),
            self._durbin_watson(model, evidence),
            _jarque_bera(evidence.powers),
            reset(model, fits[1], total),
            findings.influence(*evidence.farthest),
        )

    def _durbin_watson(self, model: Model, evidence: Evidence) -> Finding:
        """Rows that are out of `time` order take one more pass."""
        steps, neighbours = evidence.steps, self._neighbours
        if model.design.timeline.panel is not None:
            return findings.without_order(str(model.design.timeline.time))
        if not evidence.span.rising:
            try:
                steps = in_time_order(
                    _sample(model),
                    lambda rows, errors: neighbours.values(rows, self._residuals(rows, errors)),
                    neighbours.start,
                    neighbours.merge,
                )
            except DataChanged:
                raise
            except BetahatError:
                return findings.without_order(str(model.design.roles.time))
        statistic = float(steps.residual_squares) / evidence.powers.about(0.0)[2]
        if model.absorbed:
            return findings.durbin_watson(model, statistic, math.nan, math.nan)
        mean, variance = neighbours.mean_and_variance(steps, model.nobs, model.df_resid)
        varies = model.df_resid > 1 and variance * model.df_resid > 1e-9
        pvalue = two_sided_pvalue(statistic, mean, variance) if varies else math.nan
        return findings.durbin_watson(model, statistic, mean, pvalue)


def diagnose(model: Model) -> Diagnosis:
    fold = Specification(model)
    return fold.finish(model, _sample(model).fold(fold.visit, fold.merge))


def _sample(model: Model) -> Sample:
    return model.fit.sample("diagnose()")


def _suits_fast_sums(model: Model) -> bool:
    """Whether float64 sums would save time, and are unlikely to cost a further pass."""
    fit = model.fit
    if model.nobs * fit.rank < tuning.THREADED_CELLS or model.absorbed:
        return False
    return fit.rank > 2 and not fit.solution.aliased and fit.magnification < _WELL_CONDITIONED


def _is_settled(fit: Regression) -> bool:
    """Whether exact sums could change nothing."""
    return fit.solution.accurate and not fit.solution.aliased and fit.residual_squares > 0


def _auxiliary_fits(model: Model, moments: AuxiliaryMoments) -> tuple[LinearFit, Regression]:
    """The squared residuals on a constant and the regressors, and the fit `with_powers`."""
    weighted = with_precision_of(model.fit.variables, moments.weighted)
    shift = weighted.scaling.shift.copy()
    shift[-2] = 0  # or the constant would explain one batch's mean residual
    weighted = weighted.rescaled(replace(weighted.scaling, shift=shift))
    variables = wider = Variables.of(model.design, weighted)
    if moments.unweighted or not weighted.structure.intercept:
        own = with_precision_of(model.fit.variables, moments.unweighted or moments.weighted)
        variables = Variables.of(model.design, with_constant(own))
    terms, last = np.arange(variables.layout.terms), np.array([variables.layout.size - 1])
    equations = variables.equations.subset(terms, last)
    return LinearFit(variables, equations, solve(equations), 0), with_powers(wider)


def _breusch_pagan(model: Model, fit: LinearFit, powers: Powers) -> Finding:
    """Koenker's form: n R2 of the squared residuals on a constant, the regressors and effects."""
    df, total, explained = fit.rank - 1, fit.total_squares, fit.explained_squares
    varies = total > NOISE**2 * model.nobs
    if model.absorbed:  # the moments lack what the effects explain
        count, _, second, _, fourth = powers.about(0.0)
        df, total = model.fit.parameters - 1, fourth - second**2 / count
        explained, varies = (
            total - fit.residual_unit**2 * fit.residual_squares,
            total > NOISE * count,
        )
    statistic = model.nobs * explained / total if varies and df else math.nan
    return findings.breusch_pagan(model, statistic, df)


def _jarque_bera(powers: Powers) -> Finding:
    count, _, second, third, fourth = powers.sums
    variance = second / count if second > NOISE**2 * count else math.nan
    skew, kurtosis = third / count / variance**1.5, fourth / count / variance**2
    return findings.jarque_bera(count / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4), skew, kurtosis)
