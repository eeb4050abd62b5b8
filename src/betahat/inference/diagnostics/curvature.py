"""RESET (Ramsey 1969): whether the square and cube of the fitted values add to the fit.

It is a Wald test under the HC4 covariance (Cribari-Neto 2004) of the regression with those powers:
each squared residual is divided by (1 - h)^min(4, h / mean h). Powers give a few rows a very high
leverage, and there HC3 still takes unequal variances for a curve.
"""

import math
from collections.abc import Callable

import numpy as np

from betahat.data.rows import Rows
from betahat.estimators.choice import fit_moments
from betahat.estimators.ols import solve
from betahat.estimators.regression import CANCELLATION, Regression
from betahat.estimators.variables import Variables
from betahat.inference.auxiliary import NOISE, with_constant
from betahat.inference.diagnostics import findings
from betahat.inference.diagnostics.findings import Finding
from betahat.inference.diagnostics.projection import Projector
from betahat.inference.model import Model
from betahat.numerics.double import Double
from betahat.scores.leverage import Lengths
from betahat.sums.basis import DesignRows
from betahat.sums.layout import layout_of

# Adds up a function of each batch: of the fit's own rows, and of those with the auxiliary columns.
Total = Callable[[Callable[[Rows, Rows], np.ndarray]], np.ndarray]

_UNKNOWN_VARIANCE = 1e6  # times RSS, for a row that is fitted exactly: it then is no evidence
_SMALL_LEVERAGE = 1e-4  # the series leaves out at most 35 h^4
_SWAMPED = 30.0  # a response larger than this, beside its fitted values' spread, would blur them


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
        # The response less the residual is far quicker, where it is as good.
        scaling, column = fit.variables.basis.scaling, fit.response_column
        self.response = int(fit.layout.numerics[column])
        self.unit, self.shift = scaling.unit(self.response), scaling.working_shift[self.response]
        largest = size + fit.variables.norms[column] + abs(self.shift) * weight.high**0.5
        self.by_difference = bool(largest**2 < _SWAMPED**2 * squares)

    def __call__(self, design_rows: DesignRows, errors: np.ndarray, out: np.ndarray) -> None:
        """Write the two columns, as the rows of `out`."""
        if self.by_difference:
            response = self.unit**-1 * design_rows.complete.numeric(self.response)
            centred = np.subtract(response, errors, out[1])
            centred -= self.shift + self.mean.high
        else:
            fitted = design_rows.times_vector(self.fitted)
            centred = (
                (fitted - self.mean).high if self.fitted.exact else fitted.high - self.mean.high
            )
        if self.effects:
            centred += self.effects(design_rows.complete)
        centred *= self.scale
        np.multiply(centred, centred + self.level if self.level else centred, out[0])
        np.multiply(centred, out[0], out[1])


def reset(model: Model, wider: Regression, total: Total) -> Finding:
    """`wider` is the regression `with_powers`."""
    added = wider.rank - model.rank
    left = model.df_resid - added
    if added < 1 or left < 1:
        return findings.reset(math.nan, added, left)
    if not wider.residual_squares:
        return findings.reset(math.inf, added, left)
    # The last whitened columns are what the terms leave of the powers.
    whitener, variables = wider.solution.whitener[-added:], wider.variables
    estimates = wider.equations.times(whitener, [wider.response_column]).high[:, 0]
    basis, last = variables.basis, np.eye(added, wider.rank, wider.rank - added)
    projector = Projector(wider, Lengths(wider.whitening), last)
    column = len(basis.scaling.shift) - 2  # of the residuals, which have no shift
    size = model.fit.variables.observations("diagnose()").size
    mean_leverage = (model.fit.parameters + added) / model.nobs
    hat = model.fit.variables.effect_hat("diagnose()")
    most = _UNKNOWN_VARIANCE * float(wider.equations.yy[0])

    def meat(own: Rows, auxiliary: Rows) -> np.ndarray:
        rows = basis.encode(auxiliary, size)
        leverage, bends = projector(rows)
        residuals = basis.scaling.unit(column) ** -1 * auxiliary.numeric(column)
        variances = estimates @ bends
        np.square(np.subtract(residuals, variances, variances), variances)
        if hat.size:
            leverage += hat.lengths(hat.levels(own))
        if rows.working.weights is not None:
            leverage *= rows.single_weights
            variances *= rows.single_weights
        alone = np.flatnonzero(leverage >= 1 - 1e-9)
        leverage[alone] = 0
        for piece in rows.pieces(0):
            variances[piece] *= _inflation(leverage[piece], mean_leverage)
        np.minimum(variances, most, out=variances)
        variances[alone] = most
        if rows.working.weights is not None:
            variances *= rows.working.weights
        return np.array([bends @ np.multiply(bend, variances, leverage) for bend in bends])

    sizes, axes = np.linalg.eigh(total(meat))
    statistic = np.mean((estimates @ axes) ** 2 / sizes.clip(1e-30 * most))
    return findings.reset(float(statistic), added, left)


def _inflation(leverage: np.ndarray, mean: float) -> np.ndarray:
    """(1 - h)^-d, where d = min(4, h / mean). For a small h, the binomial series is far quicker."""
    power = np.minimum(leverage / mean, 4)
    if mean > _SMALL_LEVERAGE:
        return (1 - leverage) ** -power
    first = power * leverage
    factor = 1 + first * (1 + (first + leverage) * (1 / 2 + first / 6 + leverage / 3))
    high = np.flatnonzero(leverage > _SMALL_LEVERAGE)
    factor[high] = (1 - leverage[high]) ** -power[high]
    return factor


def with_powers(variables: Variables) -> Regression:
    """The residuals on the terms and the powers. The terms alone explain none of them.

    The variables are the regressors, the `Bends`, the residuals with no shift, and one more.
    """
    terms = variables.equations.terms + 2
    equations = variables.equations.subset(np.arange(terms), np.array([terms]))
    equations.noise = np.zeros(terms + 1)
    equations.noise[-3:-1] = NOISE * equations.norms().uncentred[-3:-1]
    return Regression(variables, equations, solve(equations), 0)
