"""The checks of `diagnose`, from one pass over the rows and a second for RESET.

Residuals are weighted (times the root of the weight) and measured in their own root mean square.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from betahat.data.rows import Rows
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
        model.fit.require_plain("diagnose()")
        fit, observations = model.fit, model.fit.variables.observations("diagnose()")
        self._scale = math.sqrt(fit.nobs / fit.residual_squares) if fit.residual_squares else 0.0
        self._bends = Bends(model)
        self._weighted = Auxiliary(observations, 4)
        self._unweighted = Auxiliary(observations, 1)
        self._neighbours, self._influence = Neighbours(fit.whitening), MostInfluential(fit)

    def _residuals(self, design_rows: DesignRows, errors: np.ndarray) -> np.ndarray:
        return errors * (self._scale * np.sqrt(design_rows.single_weights))

    def _columns(self, design_rows: DesignRows, errors: np.ndarray) -> np.ndarray:
        squares = self._residuals(design_rows, errors) ** 2
        return np.array([*self._bends(design_rows), errors * self._scale, squares]).T

    def _auxiliary_rows(self, design_rows: DesignRows, errors: np.ndarray) -> Rows:
        return self._weighted.rows(design_rows.complete, self._columns(design_rows, errors))

    def visit(self, design_rows: DesignRows, errors: np.ndarray) -> Evidence:
        part, residuals = design_rows.complete, self._residuals(design_rows, errors)
        columns = self._columns(design_rows, errors)
        unweighted = None
        if part.weights is not None:
            unweighted = self._unweighted(replace(part, weights=None), columns[:, -1:])
        return Evidence(
            self._weighted(part, columns),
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
            _breusch_pagan(model, evidence.unweighted or evidence.weighted),
            self._durbin_watson(model, evidence),
            _jarque_bera(evidence.powers),
            reset(model, evidence.weighted, self._auxiliary_rows),
            findings.influence(*evidence.farthest),
        )

    def _durbin_watson(self, model: Model, evidence: Evidence) -> Finding:
        """Rows that are out of `time` order take one more pass."""
        steps, neighbours = evidence.steps, self._neighbours
        if not evidence.span.rising:
            steps = in_time_order(
                _sample(model),
                lambda rows, errors: neighbours.values(rows, self._residuals(rows, errors)),
                neighbours.start,
                neighbours.merge,
            )
        statistic = float(steps.residual_squares) / evidence.powers.about(0.0)[2]
        mean, variance = neighbours.mean_and_variance(steps, model.nobs, model.df_resid)
        varies = model.df_resid > 1 and variance * model.df_resid > 1e-9
        pvalue = two_sided_pvalue(statistic, mean, variance) if varies else math.nan
        return findings.durbin_watson(model, statistic, mean, pvalue)


def diagnose(model: Model) -> Diagnosis:
    fold = Specification(model)
    return fold.finish(model, _sample(model).fold(fold.visit, fold.merge))


def _sample(model: Model) -> Sample:
    return model.fit.sample("diagnose()")


def _breusch_pagan(model: Model, moments: Moments) -> Finding:
    """Koenker's form: n R2 of the squared residuals on a constant and the regressors."""
    moments = with_constant(with_precision_of(model.moments, moments))
    variables = Variables.of(model.design, moments)
    terms, last = np.arange(variables.layout.terms), np.array([variables.layout.size - 1])
    equations = variables.equations.subset(terms, last)
    fit = LinearFit(variables, equations, solve(equations), 0)
    varies = fit.total_squares > NOISE**2 * model.nobs
    statistic = (
        model.nobs * fit.explained_squares / fit.total_squares
        if varies and fit.rank > 1
        else math.nan
    )
    return findings.breusch_pagan(model, statistic, fit.rank - 1)


def _jarque_bera(powers: Powers) -> Finding:
    count, _, second, third, fourth = powers.sums
    variance = second / count if second > NOISE**2 * count else math.nan
    skew, kurtosis = third / count / variance**1.5, fourth / count / variance**2
    return findings.jarque_bera(count / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4), skew, kurtosis)
