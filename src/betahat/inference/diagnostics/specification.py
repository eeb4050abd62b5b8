"""Breusch-Pagan, Durbin-Watson, Jarque-Bera and RESET, all from one pass over the rows.

Residuals are weighted (times the root of the weight) and measured in their own root mean square.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from betahat.data.structure import CONSTANT, Part
from betahat.estimators.choice import fit_moments
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.ols import solve
from betahat.estimators.variables import Variables
from betahat.inference.auxiliary import Auxiliary
from betahat.inference.diagnostics import findings
from betahat.inference.diagnostics.findings import Diagnosis, Finding
from betahat.inference.diagnostics.residual_sums import Powers, Steps
from betahat.inference.model import Model
from betahat.scores.ordering import TimeRange, in_time_order
from betahat.scores.sample import Sample
from betahat.sums.basis import DesignRows
from betahat.sums.equations import normal_equations
from betahat.sums.layout import layout_of
from betahat.sums.moments import Moments

_CANCELLATION = 300.0  # past this, fitted values are formed exactly
_NOISE = 1e-12  # a bound on the relative rounding of columns made from fitted values or residuals


@dataclass(frozen=True, slots=True)
class Evidence:
    """What the tests need from the rows."""

    weighted: Moments  # of the regressors, two powers of the fit, residuals and their squares
    unweighted: Moments | None  # of the regressors and those squares, where the fit has weights
    powers: Powers
    steps: Steps
    span: TimeRange

    def merge(self, later: "Evidence") -> "Evidence":
        return Evidence(
            self.weighted.merge(later.weighted),
            self.unweighted and later.unweighted and self.unweighted.merge(later.unweighted),
            self.powers.merge(later.powers),
            self.steps.merge(later.steps),
            self.span.merge(later.span),
        )


class Specification:
    """The fold behind `diagnose`: run `visit` and `merge` on the model's sample, then `finish`."""

    merge = staticmethod(Evidence.merge)

    def __init__(self, model: Model) -> None:
        model.fit.require_plain("diagnose()")
        fit, observations = model.fit, model.fit.variables.observations("diagnose()")
        self._scale = math.sqrt(fit.nobs / fit.residual_squares) if fit.residual_squares else 0.0
        self._bends = _Bends(model)
        self._weighted = Auxiliary(observations, 4)
        self._unweighted = Auxiliary(observations, 1)

    def _residuals(self, design_rows: DesignRows, errors: np.ndarray) -> np.ndarray:
        return errors * (self._scale * np.sqrt(design_rows.single_weights))

    def visit(self, design_rows: DesignRows, errors: np.ndarray) -> Evidence:
        part, residuals = design_rows.complete, self._residuals(design_rows, errors)
        columns = np.array([*self._bends(design_rows), errors * self._scale, residuals**2]).T
        unweighted = None
        if part.weights is not None:
            unweighted = self._unweighted(replace(part, weights=None), columns[:, -1:])
        return Evidence(
            self._weighted(part, columns),
            unweighted,
            Powers.of(residuals, part.frequency),
            Steps.of(residuals),
            TimeRange.of(part),
        )

    def finish(self, model: Model, evidence: Evidence) -> Diagnosis:
        """Rows that are out of `time` order take one more pass."""
        if not model.fit.residual_squares:
            return findings.without_residuals()
        steps, squares = evidence.steps, evidence.powers.about(0.0)[2]
        if not evidence.span.rising:
            steps = in_time_order(_sample(model), self._residuals, Steps.of, Steps.merge)
        return Diagnosis(
            _breusch_pagan(model, evidence.unweighted or evidence.weighted),
            findings.durbin_watson(model, steps.squares / squares),
            _jarque_bera(evidence.powers),
            _reset(model, evidence.weighted),
        )


def diagnose(model: Model) -> Diagnosis:
    fold = Specification(model)
    return fold.finish(model, _sample(model).fold(fold.visit, fold.merge))


def _sample(model: Model) -> Sample:
    return model.fit.sample("diagnose()")


class _Bends:
    """Two columns that add to the regressors what the square and cube of the fitted values add.

    With d = f - mean(f), those are f d and f d^2, since f itself is in the regressors' span. Where
    a constant is too, they are d^2 and d^3, which a large mean cannot swamp.
    """

    def __init__(self, model: Model) -> None:
        fit, equations = model.fit, model.fit.equations
        beta = -fit.in_basis(fit.residual_combination)[:, : equations.terms]
        spans_constant, size = True, np.abs(beta.high[0]) @ fit.variables.norms[: equations.terms]
        if fit.layout.structure.intercept:
            weight, squares = equations.gram[0, 0], fit.explained_squares
            self.mean = equations.gram[0, fit.response_column] / weight
        else:
            moments, terms = _with_constant(model.moments), slice(1, equations.terms + 1)
            gram = layout_of(moments).gram(moments.rescaled(fit.variables.basis.scaling))
            weight, total = gram[0, 0], (gram[0, terms] * beta[0]).sum()
            self.mean = total / weight
            about_zero = (gram[terms.stop + fit.response, terms] * beta[0]).sum()
            squares = max(float((about_zero - total * self.mean).high), 0.0)
            spans_constant = fit.centred or fit_moments(model.design, moments)[0].rank == fit.rank
        self.fitted = fit.variables.basis.prepare(beta, bool(size**2 > _CANCELLATION**2 * squares))
        self.scale = math.sqrt(weight.high / squares) if squares > (1e-15 * size) ** 2 else 0.0
        self.level = 0.0 if spans_constant else float(self.mean.high) * self.scale

    def __call__(self, design_rows: DesignRows) -> tuple[np.ndarray, np.ndarray]:
        fitted = design_rows.times_vector(self.fitted)
        centred = (fitted - self.mean).high if self.fitted.exact else fitted.high - self.mean.high
        centred *= self.scale
        square = centred * (centred + self.level)
        return square, square * centred


def _with_constant(moments: Moments) -> Moments:
    structure = moments.structure
    if structure.intercept:
        return moments
    parts = (Part(structure.numerics[CONSTANT], (), (CONSTANT,)), *structure.parts)
    return replace(moments, structure=replace(structure, parts=parts))


def _breusch_pagan(model: Model, moments: Moments) -> Finding:
    """Koenker's form: n R2 of the squared residuals on a constant and the regressors."""
    moments = _with_constant(moments)
    variables = Variables.of(model.design, moments)
    terms, last = np.arange(variables.layout.terms), np.array([variables.layout.size - 1])
    equations = variables.equations.subset(terms, last)
    fit = LinearFit(variables, equations, solve(equations), 0)
    varies = fit.total_squares > _NOISE**2 * model.nobs
    statistic = (
        model.nobs * fit.explained_squares / fit.total_squares
        if varies and fit.rank > 1
        else math.nan
    )
    return findings.breusch_pagan(model, statistic, fit.rank - 1)


def _jarque_bera(powers: Powers) -> Finding:
    count, _, second, third, fourth = powers.sums
    variance = second / count if second > _NOISE**2 * count else math.nan
    skew, kurtosis = third / count / variance**1.5, fourth / count / variance**2
    return findings.jarque_bera(count / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4), skew, kurtosis)


def _reset(model: Model, moments: Moments) -> Finding:
    """The F test of the powers. Residuals stand for the response, so the terms explain none."""
    shift = moments.scaling.shift.copy()
    shift[-2] = 0  # or the constant would explain one batch's mean residual
    layout = layout_of(moments)
    equations, _ = normal_equations(moments.rescaled(replace(moments.scaling, shift=shift)), layout)
    terms = equations.terms + 2
    equations = equations.subset(np.arange(terms), np.array([terms]))
    equations.noise = np.zeros(terms + 1)
    equations.noise[-3:-1] = _NOISE * equations.norms().uncentred[-3:-1]
    solution = solve(equations)
    added = solution.rank - model.rank
    left, rss = model.df_resid - added, float(solution.rss[0])
    explained = max(float((equations.gram[terms, :terms] * solution.beta[0]).sum().high), 0.0)
    if added < 1 or left < 1:
        return findings.reset(math.nan, added, left)
    return findings.reset(explained / added / (rss / left) if rss else math.inf, added, left)
