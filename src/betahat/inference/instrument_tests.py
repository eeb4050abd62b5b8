"""Whether instruments are strong, needed and valid, from a fit and its kind of covariance."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.codec import LARGEST_COUNT, Entry
from betahat.estimators.instruments import TwoStageFit
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.regression import Regression
from betahat.estimators.two_stages import unaliased
from betahat.inference.distributions import chi2_pvalue, f_pvalue
from betahat.inference.vcov.covariance import Vcov
from betahat.numerics.directions import orthonormalise

WEAK_F = 10.0  # the rule of thumb of Staiger and Stock (1997)


@dataclass(frozen=True, slots=True)
class InstrumentTest:
    name: str  # "First-stage F (educ)", "Wu-Hausman" or "Sargan"
    statistic: float
    df: int
    df_denominator: float | None  # None: the statistic is chi-squared, not F

    @property
    def pvalue(self) -> float:
        if self.df_denominator is None:
            return chi2_pvalue(self.statistic, self.df)
        return f_pvalue(self.statistic, self.df, self.df_denominator)


@dataclass(frozen=True, slots=True)
class Instrumented:
    """What a fit by two stages reports beside its coefficients."""

    endogenous: tuple[str, ...]  # terms
    instruments: tuple[str, ...]  # the excluded ones, as terms
    tests: tuple[InstrumentTest, ...]
    weak: tuple[str, ...]  # the endogenous terms whose instruments have an F below WEAK_F
    covariance: str  # the kind that the tests use

    def named(self, start: str) -> list[InstrumentTest]:
        return [test for test in self.tests if test.name.startswith(start)]

    def state(self) -> dict[str, Any]:
        """What a saved model keeps."""
        tests = [[t.name, t.statistic, t.df, t.df_denominator] for t in self.tests]
        return {"tests": tests, "weak": self.weak, "covariance": self.covariance}


def instrument_tests(fit: LinearFit, vcov: Vcov) -> Instrumented | None:
    """None for a fit that has no instruments."""
    if not isinstance(fit, TwoStageFit):
        return None
    stages, names = fit.stages, fit.variables.layout.names
    exogenous = len(stages.columns.exogenous)
    endogenous = unaliased(stages.columns.endogenous, stages.ordinary)
    strength = [
        _last_terms(
            f"First-stage F ({names[at]})", fit.first_stage(at - exogenous), exogenous, vcov
        )
        for at in endogenous
    ]
    spare = stages.first.rank - fit.stages.ordinary.rank
    conditional = []
    for at in endogenous if len(endogenous) > 1 else ():
        rest = fit.on_instruments(stages.unexplained_by_others(at))
        test = _last_terms(f"Conditional F ({names[at]})", rest, exogenous, vcov)
        statistic = test.statistic * test.df / (spare + 1)
        conditional.append(InstrumentTest(test.name, statistic, spare + 1, test.df_denominator))
    deciding = zip(endogenous, conditional or strength, strict=True)
    weak = tuple(names[at] for at, test in deciding if test.statistic < WEAK_F)
    tests = [*strength, *conditional]
    tests.append(_last_terms("Wu-Hausman", fit.control_function(), fit.equations.terms, vcov))
    if spare > 0:
        tests.append(InstrumentTest("Sargan", _sargan(fit), spare, None))
    return Instrumented(*_terms(fit), tuple(tests), weak, vcov.kind)


def _terms(fit: LinearFit) -> tuple[tuple[str, ...], tuple[str, ...]]:
    layout = fit.variables.layout
    endogenous, instruments = (
        tuple(layout.names[at] for at in layout.columns(role))
        for role in ("endogenous", "instrument")
    )
    return endogenous, instruments


def _last_terms(name: str, regression: Regression, first: int, vcov: Vcov) -> InstrumentTest:
    """The Wald test of a regression's terms from `first` on."""
    solution, covariance = regression.solution, vcov.of(regression)
    terms = unaliased(np.arange(first, regression.equations.terms), solution)
    if not len(terms) or regression.df_resid < 1:
        return InstrumentTest(name, math.nan, len(terms), covariance.df)
    beta = solution.beta[regression.response, terms]
    if not regression.residual_squares:
        explains = solution.coef[regression.response, terms].any()
        return InstrumentTest(name, math.inf if explains else math.nan, len(terms), covariance.df)
    return InstrumentTest(
        name, *covariance.f_test(*orthonormalise(solution.whitener[:, terms].T, beta))
    )


def _sargan(fit: TwoStageFit) -> float:
    """n R2 of the residuals on the exogenous terms and the instruments."""
    explained = np.square(fit.stages.whitened_products(fit.solution.beta)[fit.response]).sum()
    return fit.nobs * float(explained) / fit.residual_squares if fit.residual_squares else math.nan


def restore_tests(entry: Entry, fit: LinearFit) -> Instrumented | None:
    """The inverse of `Instrumented.state`, or None for a fit that has no instruments."""
    entry.require(entry.given == isinstance(fit, TwoStageFit))
    if not entry.given:
        return None
    tests = []
    for saved in entry["tests"].items():
        name, statistic, df, denominator = saved.items(4)
        below = denominator.whole(-LARGEST_COUNT) if denominator.given else None
        value = statistic.number(0, finite=False)
        tests.append(InstrumentTest(name.text(), value, df.whole(-LARGEST_COUNT), below))
    weak = tuple(name.text() for name in entry["weak"].items())
    return Instrumented(*_terms(fit), tuple(tests), weak, entry["covariance"].text())
