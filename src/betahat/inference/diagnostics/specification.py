"""The checks of `diagnose`, from one pass over the rows and a second for RESET.

Residuals are weighted (times the root of the weight) and measured in their own root mean square.
"""

import math
from dataclasses import dataclass

import numpy as np

from betahat.data.rows import Rows
from betahat.errors import BetahatError, DataChanged
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.ols import solve
from betahat.estimators.variables import Variables
from betahat.inference.auxiliary import NOISE, Auxiliary, with_constant, with_precision_of
from betahat.inference.diagnostics import findings
from betahat.inference.diagnostics.curvature import Bends, reset
from betahat.inference.diagnostics.findings import Diagnosis, Finding
from betahat.inference.diagnostics.residual_sums import Powers
from betahat.inference.diagnostics.row_influence import Farthest, MostInfluential
from betahat.inference.diagnostics.serial_correlation import Neighbours, Steps, two_sided_pvalue
from betahat.inference.diagnostics.within import Within
from betahat.inference.model import Model
from betahat.scores.ordering import TimeRange, in_time_order
from betahat.scores.sample import Sample
from betahat.sums.basis import DesignRows
from betahat.sums.moments import Moments


@dataclass(frozen=True, slots=True)
class Evidence:
    """What the tests need from the rows."""

    weighted: Moments  # of the regressors, two powers of the fit, residuals and their squares
    unweighted: Moments | None  # of the regressors and those squares, where the fit has weights
    powers: Powers
    steps: Steps
    span: TimeRange
    farthest: Farthest


class Specification:
    """The fold behind `diagnose`: run `visit` and `merge` on the model's sample, then `finish`."""

    def __init__(self, model: Model) -> None:
        model.fit.require_projection("diagnose()")
        fit, observations = model.fit, model.fit.variables.observations("diagnose()")
        self._scale = math.sqrt(fit.nobs / fit.residual_squares) if fit.residual_squares else 0.0
        self._bends = Bends(model)
        self._weighted = Auxiliary(observations, 4)
        self._unweighted = Auxiliary(observations, 1)
        self._neighbours, self._influence = Neighbours(fit.whitening), MostInfluential(fit)
        self._within = Within(fit, self._columns)
        has_weights = model.design.roles.weights is not None
        self._within_unweighted = Within(fit, self._squares, False) if has_weights else None

    def _residuals(self, design_rows: DesignRows, errors: np.ndarray) -> np.ndarray:
        return errors * (self._scale * np.sqrt(design_rows.single_weights))

    def _squares(self, design_rows: DesignRows, errors: np.ndarray) -> np.ndarray:
        return self._residuals(design_rows, errors)[:, None] ** 2

    def _columns(self, design_rows: DesignRows, errors: np.ndarray) -> np.ndarray:
        squares = self._squares(design_rows, errors)[:, 0]
        return np.array([*self._bends(design_rows), errors * self._scale, squares]).T

    def _auxiliary_rows(self, design_rows: DesignRows, errors: np.ndarray) -> Rows:
        return self._weighted.rows(*self._within(design_rows, errors))

    def visit(self, design_rows: DesignRows, errors: np.ndarray) -> Evidence:
        part, residuals = design_rows.complete, self._residuals(design_rows, errors)
        unweighted = None
        if self._within_unweighted:
            unweighted = self._unweighted(*self._within_unweighted(design_rows, errors))
        return Evidence(
            self._weighted(*self._within(design_rows, errors)),
            unweighted,
            Powers.of(residuals, part.frequency),
            self._neighbours.visit(design_rows, residuals),
            TimeRange.of(part),
            self._influence(design_rows, errors),
        )

    def merge(self, first: Evidence, later: Evidence) -> Evidence:
        return Evidence(
            first.weighted.merge(later.weighted),
            first.unweighted and later.unweighted and first.unweighted.merge(later.unweighted),
            first.powers.merge(later.powers),
            self._neighbours.merge(first.steps, later.steps),
            first.span.merge(later.span),
            first.farthest.merge(later.farthest),
        )

    def finish(self, model: Model, evidence: Evidence) -> Diagnosis:
        if not model.fit.residual_squares:
            return findings.without_residuals()
        return Diagnosis(
            _breusch_pagan(model, evidence.unweighted or evidence.weighted, evidence.powers),
            self._durbin_watson(model, evidence),
            _jarque_bera(evidence.powers),
            reset(model, evidence.weighted, self._auxiliary_rows),
            findings.influence(*evidence.farthest),
        )

    def _durbin_watson(self, model: Model, evidence: Evidence) -> Finding:
        """Rows that are out of `time` order take one more pass."""
        steps, neighbours = evidence.steps, self._neighbours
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


def _breusch_pagan(model: Model, moments: Moments, powers: Powers) -> Finding:
    """Koenker's form: n R2 of the squared residuals on a constant, the regressors and effects."""
    moments = with_constant(with_precision_of(model.fit.variables, moments))
    variables = Variables.of(model.design, moments)
    terms, last = np.arange(variables.layout.terms), np.array([variables.layout.size - 1])
    equations = variables.equations.subset(terms, last)
    fit = LinearFit(variables, equations, solve(equations), 0)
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
