"""RESET (Ramsey 1969): whether the square and cube of the fitted values add to the fit.

It is a Wald test under the HC4 covariance (Cribari-Neto 2004) of the regression with those powers:
each squared residual is divided by (1 - h)^min(4, h / mean h). Powers give a few rows a very high
leverage, and there HC3 still takes unequal variances for a curve.
"""

import math
import operator
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from betahat.data.rows import Rows
from betahat.estimators.choice import fit_moments
from betahat.estimators.ols import solve
from betahat.estimators.regression import CANCELLATION, Regression
from betahat.estimators.variables import Variables
from betahat.inference.auxiliary import NOISE, with_constant, with_precision_of
from betahat.inference.diagnostics import findings
from betahat.inference.diagnostics.findings import Finding
from betahat.inference.model import Model
from betahat.numerics.double import Double
from betahat.scores.leverage import Lengths
from betahat.sums.basis import DesignRows
from betahat.sums.layout import layout_of
from betahat.sums.moments import Moments

AuxiliaryRows = Callable[[DesignRows, np.ndarray], Rows]  # from a fit's rows and their residuals

_UNKNOWN_VARIANCE = 1e6  # times RSS, for a row that is fitted exactly: it then is no evidence


class Bends:
    """Two columns that add to the regressors what the square and cube of the fitted values add.

    With d = f - mean(f), those are f d and f d^2, since f itself is in the regressors' span. Where
    a constant is too, they are d^2 and d^3, which a large mean cannot swamp.
    """

    def __init__(self, model: Model) -> None:
        fit, equations = model.fit, model.fit.equations
        beta = -fit.in_basis(fit.residual_combination)[:, : equations.terms]
        spans_constant, size = True, np.abs(beta.high[0]) @ fit.variables.norms[: equations.terms]
        self.effects = fit.variables.absorbed_part(fit.response)
        if self.effects:  # they are of the shifted response, which is near enough centred
            weight, squares = model.moments.gram[0, 0], fit.explained_squares
            self.mean = Double.zeros(1)[0]
        elif fit.layout.structure.intercept:
            weight, squares = equations.gram[0, 0], fit.explained_squares
            self.mean = equations.gram[0, fit.response_column] / weight
        else:
            moments, terms = with_constant(model.moments), slice(1, equations.terms + 1)
            gram = layout_of(moments).gram(moments.rescaled(fit.variables.basis.scaling))
            weight, total = gram[0, 0], (gram[0, terms] * beta[0]).sum()
            self.mean = total / weight
            about_zero = (gram[terms.stop + fit.response, terms] * beta[0]).sum()
            squares = max(float((about_zero - total * self.mean).high), 0.0)
            spans_constant = fit.centred or fit_moments(model.design, moments)[0].rank == fit.rank
        self.fitted = fit.variables.basis.prepare(beta, bool(size**2 > CANCELLATION**2 * squares))
        self.scale = math.sqrt(weight.high / squares) if squares > (1e-15 * size) ** 2 else 0.0
        self.level = 0.0 if spans_constant else float(self.mean.high) * self.scale

    def __call__(self, design_rows: DesignRows) -> tuple[np.ndarray, np.ndarray]:
        fitted = design_rows.times_vector(self.fitted)
        centred = (fitted - self.mean).high if self.fitted.exact else fitted.high - self.mean.high
        if self.effects:
            centred += self.effects(design_rows.complete)
        centred *= self.scale
        square = centred * (centred + self.level)
        return square, square * centred


def reset(model: Model, moments: Moments, auxiliary_rows: AuxiliaryRows) -> Finding:
    """From the moments of the regressors, the `Bends`, the residuals and one unused column."""
    wider = _with_powers(model, moments)
    added = wider.rank - model.rank
    left = model.df_resid - added
    if added < 1 or left < 1:
        return findings.reset(math.nan, added, left)
    if not wider.residual_squares:
        return findings.reset(math.inf, added, left)
    # The last whitened columns are what the terms leave of the powers.
    whitener, variables = wider.solution.whitener[-added:], wider.variables
    estimates = wider.equations.times(whitener, [wider.response_column]).high[:, 0]
    basis, lengths = variables.basis, Lengths(wider.whitening)
    powers = basis.prepare(wider.in_basis(whitener), wider.whitening.whitener.exact)
    size, mean_leverage = (
        model.fit.variables.observations("diagnose()").size,
        (model.fit.parameters + added) / model.nobs,
    )
    hat = model.fit.variables.effect_hat("diagnose()")
    most = _UNKNOWN_VARIANCE * float(wider.equations.yy[0])

    def meat(own: DesignRows, errors: np.ndarray) -> np.ndarray:
        rows = basis.encode(auxiliary_rows(own, errors), size)
        bends = np.concatenate([np.empty((0, added)), *(z for _, z in rows.times(powers))])
        residuals = rows.values(rows.working.width - 2).high - bends @ estimates
        leverage = (lengths(rows) + hat.lengths(hat.levels(own.complete))) * rows.single_weights
        rest = (1 - leverage).clip(1e-9)
        variances = (
            rows.single_weights * residuals**2 / rest ** (leverage / mean_leverage).clip(0, 4)
        )
        variances = np.where(rest > 1e-9, variances.clip(0, most), most)
        if rows.working.weights is not None:
            variances *= rows.working.weights
        return (bends.T * variances) @ bends

    sizes, axes = np.linalg.eigh(model.fit.sample("diagnose()").fold(meat, operator.add))
    statistic = np.mean((estimates @ axes) ** 2 / sizes.clip(1e-30 * most))
    return findings.reset(float(statistic), added, left)


def _with_powers(model: Model, moments: Moments) -> Regression:
    """The residuals on the terms and the powers. The terms alone explain none of them."""
    moments = with_precision_of(model.fit.variables, moments)
    shift = moments.scaling.shift.copy()
    shift[-2] = 0  # or the constant would explain one batch's mean residual
    variables = Variables.of(model.design, moments.rescaled(replace(moments.scaling, shift=shift)))
    terms = variables.equations.terms + 2
    equations = variables.equations.subset(np.arange(terms), np.array([terms]))
    equations.noise = np.zeros(terms + 1)
    equations.noise[-3:-1] = NOISE * equations.norms().uncentred[-3:-1]
    return Regression(variables, equations, solve(equations), 0)
