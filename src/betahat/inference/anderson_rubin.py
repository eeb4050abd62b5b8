"""A test and a confidence set that hold however weak the instruments are (Anderson and Rubin 1949).

If b is the true coefficient of x, the instruments explain nothing of y - b x. The test is their
Wald F in that regression. With d = b less the estimate, their coefficients g = g0 - d g1 are linear
in d, and their covariance V is quadratic. So the set g'V^-1 g <= c ends where c V - g g' is
singular, which is a quadratic eigenvalue problem.
"""

import math
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from betahat.errors import BetahatError, warn
from betahat.estimators.instruments import TwoStageFit, with_instruments
from betahat.inference.distributions import check_level, p_equals
from betahat.inference.instrument_tests import wald_of_last
from betahat.inference.model import Model
from betahat.inference.vcov.covariance import Covariance, Vcov
from betahat.numerics.double import Double


@dataclass(frozen=True, slots=True)
class AndersonRubin:
    """The test that the endogenous terms' coefficients are zero, and the values not rejected."""

    fstat: float
    pvalue: float
    df: int
    df_resid: float
    terms: tuple[str, ...]
    level: float
    covariance: str
    _intervals: tuple[tuple[float, float], ...] | None

    @property
    def intervals(self) -> list[tuple[float, float]]:
        """Sorted. They may reach infinity, and there are none if the instruments disagree."""
        if self._intervals is None:
            raise BetahatError(
                "Anderson-Rubin intervals need one endogenous term, and a covariance of the "
                "instruments that has an inverse. With several terms, read pvalue."
            )
        return list(self._intervals)

    def __repr__(self) -> str:
        terms = ", ".join(name if name.isprintable() else ascii(name) for name in self.terms)
        test = f"F({self.df}, {self.df_resid:.6g}) = {self.fstat:.6g}, {p_equals(self.pvalue)}"
        lines = [f"Anderson-Rubin test of zero for {terms}: {test}"]
        if self._intervals is not None:
            spans = " and ".join(f"{lower:.6g} to {upper:.6g}" for lower, upper in self._intervals)
            lines.append(
                f"{100 * self.level:g}% set: {spans or 'empty, as the instruments disagree'}"
            )
        return "\n".join([*lines, f"Covariance: {self.covariance}"])


def anderson_rubin(model: Model, level: float) -> AndersonRubin:
    check_level(level)
    fit, vcov = with_instruments(model.fit), model.covariance.vcov
    if vcov.needs_rows:
        fit.variables.data(f"Under {vcov.label} errors, anderson_rubin()")
    stages = fit.stages
    response = stages.combinations_of(stages.columns.responses)[fit.response]
    reduced = fit.on_instruments(response)
    covariance = vcov.of(reduced)
    test, intervals = wald_of_last(reduced, covariance, len(stages.columns.exogenous)), None
    if math.isnan(test.statistic):
        warn(
            "The Anderson-Rubin test is NaN, because the covariance of the instruments' "
            "coefficients has no inverse: there are too few rows, clusters or periods for so many "
            "instruments, or the response does not vary."
        )
    elif len(stages.endogenous) == 1:
        intervals = _confidence_set(fit, vcov, response, _critical(fit, covariance, level))
    terms = tuple(fit.names[column] for column in stages.endogenous)
    figures = test.statistic, test.pvalue, test.df, test.df_denominator
    return AndersonRubin(*figures, terms, level, covariance.description, intervals)


def _critical(fit: TwoStageFit, covariance: Covariance, level: float) -> float:
    """c, the largest g'V^-1 g that the test accepts."""
    from scipy.special import fdtri

    # A covariance may scale F and choose its degrees of freedom, by the design alone. So the test
    # of any values whose g'V^-1 g is one shows both.
    directions = fit.stages.instrument_space[0]
    matrix = covariance.matrix(directions)
    if not matrix.any():
        return 0.0
    test = covariance.f_test(directions, matrix[0] / math.sqrt(matrix[0, 0]))
    return float(fdtri(test.df, test.df_denominator, level)) / test.statistic


def _confidence_set(
    fit: TwoStageFit, vcov: Vcov, response: Double, critical: float
) -> tuple[tuple[float, float], ...] | None:
    stages, (column,) = fit.stages, fit.stages.endogenous
    centre, unit = fit.solution.beta[fit.response, column], fit.coefficient_unit[column]
    estimate = float(fit.beta[column])
    if not fit.residual_squares:
        return ((estimate, estimate),)
    # d is in steps that make the two columns alike in size, so that their sum loses neither.
    term = stages.combinations_of(stages.endogenous)[0]
    both = Double.join([(response - term * centre)[None], term[None]])
    sizes = stages.unexplained(both).high.diagonal()
    step = math.sqrt(sizes[0] / sizes[1]) if sizes.min() > 0 else 1.0
    both[1] = term * step
    directions = stages.instrument_space[0]
    g0, g1 = stages.whitened_products(both) @ directions.T
    v0, v1, summed = (
        vcov.of(fit.on_instruments(each)).unrepaired(directions)
        for each in (both[0], both[1], both.sum())
    )
    # c V - g g' = constant + d linear + d^2 quadratic
    constant, quadratic = critical * v0 - np.outer(g0, g0), critical * v1 - np.outer(g1, g1)
    linear = np.outer(g0, g1) + np.outer(g1, g0) - critical * (summed - v0 - v1)
    if not np.isfinite(linear).all():
        return None
    return tuple(
        (estimate + unit * (step * lower), estimate + unit * (step * upper))
        for lower, upper in _where_positive(constant, linear, quadratic)
    )


def _where_positive(
    constant: np.ndarray, linear: np.ndarray, quadratic: np.ndarray
) -> list[tuple[float, float]]:
    """The intervals of d in which constant + d linear + d^2 quadratic is positive definite."""
    from scipy.linalg import block_diag, eigvals

    size = np.abs([constant, linear, quadratic]).max()
    constant, linear, quadratic = constant / size, linear / size, quadratic / size
    # Each d is measured in the distance at which the first and last terms balance.
    reach = math.sqrt(np.abs(constant).max() / np.abs(quadratic).max()) if quadratic.any() else 1.0
    one = np.abs(constant).max() * np.eye(len(constant))
    companion = np.block([[0 * one, one], [-constant, -reach * linear]])
    roots = eigvals(companion, block_diag(one, reach**2 * quadratic))
    ends = np.unique(reach * roots.real[np.isfinite(roots) & (roots.imag == 0)]).tolist()
    far = 2 * max(map(abs, ends), default=0) + reach
    found: list[tuple[float, float]] = []
    for lower, upper in pairwise([-math.inf, *ends, math.inf]):
        d = (max(lower, -far) + min(upper, far)) / 2
        if np.linalg.eigvalsh(constant + d * linear + d * d * quadratic)[0] > 0:
            joined = found and found[-1][1] == lower
            found.append((found.pop()[0] if joined else lower, upper))
    return found
