"""A second look at a fit that seems perfect, where a few huge responses could hide the residuals.

RSS counts as zero when it is within rounding of the response's norm. A fill value such as 1e20
makes that norm so large that every other row's residual passes for rounding.
"""

import math
import operator
from collections.abc import Sequence

import numpy as np

from betahat.data.rows import Rows
from betahat.estimators.linear_fit import LinearFit
from betahat.numerics.normal_equations import ALIAS_TOLERANCE
from betahat.numerics.solve import DOUBLE_ROUNDING, coefficients
from betahat.numerics.tolerances import SWAMPED, coefficient_noise


def recheck(fits: Sequence[LinearFit]) -> Sequence[LinearFit]:
    """The new fits of one solution, with the true RSS, or else with the digits that are left."""
    for fit in () if fits[0].solution.rss.all() else fits:
        if fit.residual_squares or fit.df_resid < 1 or not is_swamped(fit):
            continue
        norm, typical = _norm_and_typical(fit)
        source, error = fit.variables.source, 2 * ALIAS_TOLERANCE * norm / typical
        if source is not None and source.replayable and not (fit.minimum_norm or fit.selection):
            error = _measure_residuals(fit, norm, typical)
        fit.solution.error[fit.response] += error
    return fits


def is_swamped(fit: LinearFit) -> bool:
    """Whether a few values make nearly all of the response's norm."""
    norm, typical = _norm_and_typical(fit)
    return norm > SWAMPED * typical


def _norm_and_typical(fit: LinearFit) -> tuple[float, float]:
    """The response's centred norm, and the norm it would have if every value were a typical one."""
    moments, equations = fit.variables.moments, fit.equations
    if moments.precision is None:
        return 0.0, 0.0
    norm = (equations.stored or equations.norms())[1][fit.response_column]
    log_size = moments.precision.log_sizes[fit.response - moments.structure.responses]
    size = math.exp(log_size - fit.response_unit.log)
    return float(norm), size * math.sqrt(moments.gram.high[0, 0])


def _measure_residuals(fit: LinearFit, norm: float, typical: float) -> float:
    """Take RSS from the rows, if it is more than rounding. Returns the relative error."""
    solution, observations = fit.solution, fit.variables.observations("A fit")
    basis = fit.variables.basis
    residual, size = basis.prepare(fit.in_basis(fit.residual_combination), True), observations.size

    def squares(complete: Rows) -> float:
        rows = basis.encode(complete, size)
        residuals, weights = rows.times_vector(residual).high, rows.working.weights
        return float(np.sum(residuals**2 if weights is None else residuals**2 * weights))

    rss = observations.fold(squares, operator.add)
    noise = coefficient_noise(
        fit.equations.rounding + DOUBLE_ROUNDING, solution.magnification, norm
    )
    if math.sqrt(rss) <= max(noise, 2 * ALIAS_TOLERANCE * typical):
        return noise / typical
    solution.rss[fit.response] = fit.residual_squares = rss
    solution.coef[fit.response] = coefficients(fit.equations, solution.beta)[fit.response]
    return noise / math.sqrt(rss / fit.df_resid)
