"""Breusch-Pagan, Durbin-Watson, Jarque-Bera and RESET, all from one pass over the rows.

Residuals are weighted (times the root of the weight) and measured in their own root mean square.
"""

import math
from dataclasses import dataclass, replace

import numpy as np

from betahat.core.basis import Encoded
from betahat.core.equations import normal_equations
from betahat.core.estimate import Estimate
from betahat.core.layout import layout_of
from betahat.core.moments import Moments
from betahat.core.structure import CONSTANT, Part
from betahat.inference.leverage import single_weights
from betahat.inference.ordering import Span, in_time_order
from betahat.inference.sample import Sample
from betahat.models.auxiliary import Auxiliary
from betahat.models.diagnostics import findings
from betahat.models.diagnostics.findings import Diagnosis, Finding
from betahat.models.diagnostics.residual_sums import Powers, Steps
from betahat.models.model import Model
from betahat.models.solving import estimates
from betahat.numerics.solve import solve

_CANCELLATION = 300.0  # past this, fitted values are formed exactly
_NOISE = 1e-12  # a bound on the relative rounding of columns made from fitted values or residuals


@dataclass(frozen=True, slots=True)
class Evidence:
    """What the tests need from the rows."""

    weighted: Moments  # of the regressors, two powers of the fit, residuals and their squares
    unweighted: Moments | None  # of the regressors and those squares, where the fit has weights
    powers: Powers
    steps: Steps
    span: Span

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
        model.require_plain("diagnose()")
        estimate, rows = model.estimate, model.rows_for("diagnose()").rows
        self._scale = math.sqrt(estimate.nobs / estimate.rss) if estimate.rss else 0.0
        self._bends = _Bends(model)
        self._weighted = Auxiliary(model.design, rows, 4)
        self._unweighted = Auxiliary(model.design, rows, 1)

    def _residuals(self, encoded: Encoded, errors: np.ndarray) -> np.ndarray:
        return errors * (self._scale * np.sqrt(single_weights(encoded)))

    def visit(self, encoded: Encoded, errors: np.ndarray) -> Evidence:
        part, residuals = encoded.part, self._residuals(encoded, errors)
        columns = np.array([*self._bends(encoded), errors * self._scale, residuals**2]).T
        unweighted = None
        if part.weights is not None:
            unweighted = self._unweighted(replace(part, weights=None), columns[:, -1:])
        return Evidence(
            self._weighted(part, columns),
            unweighted,
            Powers.of(residuals, part.frequency),
            Steps.of(residuals),
            Span.of(encoded),
        )

    def finish(self, model: Model, evidence: Evidence) -> Diagnosis:
        """Rows that are out of `time` order take one more pass."""
        if not model.estimate.rss:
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
    return fold.finish(model, _sample(model).run(fold.visit, fold.merge))


def _sample(model: Model) -> Sample:
    return model.sample("diagnose()")


class _Bends:
    """Two columns that add to the regressors what the square and cube of the fitted values add.

    With d = f - mean(f), those are f d and f d^2, since f itself is in the regressors' span. Where
    a constant is too, they are d^2 and d^3, which a large mean cannot swamp.
    """

    def __init__(self, model: Model) -> None:
        estimate, system = model.estimate, model.estimate.system
        slopes = -estimate.in_basis(estimate.residual_combination)[:, : system.terms]
        spans_constant, size = True, np.abs(slopes.high[0]) @ estimate.basis_norms[: system.terms]
        if estimate.layout.structure.intercept:
            weight, squares = system.gram[0, 0], estimate.explained
            self.mean = system.gram[0, estimate.response_column] / weight
        else:
            moments, terms = _with_constant(model.moments), slice(1, system.terms + 1)
            gram = layout_of(moments).gram(moments.in_units(estimate.basis.units))
            weight, total = gram[0, 0], (gram[0, terms] * slopes[0]).sum()
            self.mean = total / weight
            about_zero = (gram[terms.stop + estimate.response, terms] * slopes[0]).sum()
            squares = max(float((about_zero - total * self.mean).high), 0.0)
            spans_constant = estimate.centred or estimates(moments)[0].rank == estimate.rank
        self.fitted = estimate.basis.prepare(slopes, bool(size**2 > _CANCELLATION**2 * squares))
        self.scale = math.sqrt(weight.high / squares) if squares > (1e-15 * size) ** 2 else 0.0
        self.level = 0.0 if spans_constant else float(self.mean.high) * self.scale

    def __call__(self, encoded: Encoded) -> tuple[np.ndarray, np.ndarray]:
        fitted = encoded.times_vector(self.fitted)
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
    layout = layout_of(moments)
    system, units = normal_equations(moments, layout)
    system = system.subset(np.arange(system.terms), np.array([layout.size - 1]))
    fit = Estimate(layout, units, system, solve(system), 0)
    varies = fit.total > _NOISE**2 * model.nobs
    statistic = model.nobs * fit.explained / fit.total if varies and fit.rank > 1 else math.nan
    return findings.breusch_pagan(model, statistic, fit.rank - 1)


def _jarque_bera(powers: Powers) -> Finding:
    count, _, second, third, fourth = powers.sums
    variance = second / count if second > _NOISE**2 * count else math.nan
    skew, kurtosis = third / count / variance**1.5, fourth / count / variance**2
    return findings.jarque_bera(count / 6 * (skew**2 + (kurtosis - 3) ** 2 / 4), skew, kurtosis)


def _reset(model: Model, moments: Moments) -> Finding:
    """The F test of the powers. Residuals stand for the response, so the terms explain none."""
    shift = moments.units.shift.copy()
    shift[-2] = 0  # or the constant would explain one batch's mean residual
    layout = layout_of(moments)
    system, _ = normal_equations(moments.in_units(replace(moments.units, shift=shift)), layout)
    terms = system.terms + 2
    system = system.subset(np.arange(terms), np.array([terms]))
    system.noise = np.zeros(terms + 1)
    system.noise[-3:-1] = _NOISE * system.norms().uncentred[-3:-1]
    solution = solve(system)
    added = solution.rank - model.rank
    left, rss = model.df_resid - added, float(solution.rss[0])
    explained = max(float((system.gram[terms, :terms] * solution.slopes[0]).sum().high), 0.0)
    if added < 1 or left < 1:
        return findings.reset(math.nan, added, left)
    return findings.reset(explained / added / (rss / left) if rss else math.inf, added, left)
