"""Whether instruments are strong, needed and valid, from a fit and its kind of covariance.

Each test is a Wald test in an auxiliary regression, under that regression's own covariance. Below,
the L instruments Z are orthonormal once the exogenous terms and effects are projected out, and
G = Z'X holds the first stages' coefficients on them.
"""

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
from betahat.inference.vcov.covariance import Covariance, FTest, Vcov
from betahat.numerics.directions import complement, orthonormalise

WEAK_F = 10.0  # the rule of thumb of Staiger and Stock (1997)
FIRST_STAGE, CONDITIONAL = "First-stage F", "Conditional F"
KLEIBERGEN_PAAP, EFFECTIVE = "Kleibergen-Paap F", "Effective F"


@dataclass(frozen=True, slots=True)
class InstrumentTest:
    name: str  # "First-stage F (educ)", "Wu-Hausman", ...
    statistic: float
    df: int
    df_denominator: float | None  # None: chi-squared. NaN: it has critical values, and no p-value

    @property
    def pvalue(self) -> float:
        if self.df_denominator is None:
            return chi2_pvalue(self.statistic, self.df)
        return f_pvalue(self.statistic, self.df, self.df_denominator)


@dataclass(frozen=True, slots=True)
class Instrumented:
    """What a fit with instruments reports beside its coefficients."""

    endogenous: tuple[str, ...]  # terms
    instruments: tuple[str, ...]  # the excluded ones that duplicate nothing, as terms
    tests: tuple[InstrumentTest, ...]
    weak: tuple[str, ...]  # the endogenous terms whose instruments have an F below WEAK_F
    covariance: str  # the kind that the tests use

    @property
    def label(self) -> str:
        """The tests' covariance, in a word."""
        return {"iid": "classical", "cluster": "clustered"}.get(self.covariance, self.covariance)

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
    tests, weak = _strength(fit, vcov) if len(fit.stages.endogenous) else ([], [])
    control = fit.control_function()
    hausman = wald_of_last(control, vcov.of(control), fit.equations.terms)
    tests.append(InstrumentTest("Wu-Hausman", *hausman))
    if fit.stages.spare > 0:
        tests.append(_overidentification(fit, vcov))
    return Instrumented(*_terms(fit), tuple(tests), tuple(weak), vcov.kind)


def wald_of_last(regression: Regression, covariance: Covariance, first: int) -> FTest:
    """The test that a regression's terms from `first` on are zero."""
    solution = regression.solution
    terms = unaliased(np.arange(first, regression.equations.terms), solution)
    if not len(terms) or regression.df_resid < 1:
        return FTest(math.nan, len(terms), covariance.df)
    if not regression.residual_squares:
        explains = solution.coef[regression.response, terms].any()
        return FTest(math.inf if explains else math.nan, len(terms), covariance.df)
    beta = solution.beta[regression.response, terms]
    return covariance.f_test(*orthonormalise(solution.whitener[:, terms].T, beta))


def _strength(fit: TwoStageFit, vcov: Vcov) -> tuple[list[InstrumentTest], list[str]]:
    """The tests of whether the instruments explain the endogenous terms, and the weak terms."""
    stages, exogenous = fit.stages, len(fit.stages.columns.exogenous)
    names = [fit.names[column] for column in stages.endogenous]
    (directions, coordinates), tests = stages.instrument_space, []
    count, rank = len(directions), stages.spare + 1
    for name, column in zip(names, stages.endogenous, strict=True):
        first = fit.first_stage(column)
        covariance = vcov.of(first)
        test = wald_of_last(first, covariance, exogenous)
        tests.append(InstrumentTest(f"{FIRST_STAGE} ({name})", *test))

    if len(names) == 1:
        # Montiel Olea and Pflueger (2013): G'G over the trace of its covariance.
        noise = float(covariance.variances(directions).sum())
        effective = float(np.square(coordinates).sum()) / noise if noise else math.inf
        deciding, least = [InstrumentTest(EFFECTIVE, effective, count, math.nan)], test.statistic
    else:
        deciding = []
        for name, column in zip(names, stages.endogenous, strict=True):
            rest = fit.on_instruments(stages.unexplained_by_others(column))
            statistic, _, df = wald_of_last(rest, vcov.of(rest), exogenous)
            deciding.append(
                InstrumentTest(f"{CONDITIONAL} ({name})", statistic * count / rank, rank, df)
            )
        least = _least_explained(fit, vcov) * rank / count
    weak = [name for name, test in zip(names, deciding, strict=True) if test.statistic < WEAK_F]
    return [*tests, *deciding, InstrumentTest(KLEIBERGEN_PAAP, least, count, math.nan)], weak


def _least_explained(fit: TwoStageFit, vcov: Vcov) -> float:
    """The F of the combination of endogenous terms that the instruments explain least, along the
    instruments that explain none of the others (Kleibergen and Paap 2006)."""
    stages = fit.stages
    directions, coordinates = stages.instrument_space
    _, combinations = stages.canonical(stages.combinations_of(stages.endogenous), coordinates)
    weakest = fit.on_instruments(stages.combination(stages.endogenous, combinations[:, 0]))
    spare = complement((coordinates @ combinations[:, 1:]).T)
    values = spare @ coordinates @ combinations[:, 0]
    return vcov.of(weakest).f_test(spare @ directions, values).statistic


def _overidentification(fit: TwoStageFit, vcov: Vcov) -> InstrumentTest:
    """Whether the residuals of two stages are orthogonal to the instruments that are to spare."""
    conditions, stages, spare = fit.moment_conditions(), fit.stages, fit.stages.spare
    directions, coordinates = stages.instrument_space
    unused = complement(coordinates.T) @ directions
    values = unused @ stages.whitened_products(stages.residuals(stages.solution.beta))[fit.response]
    if not vcov.needs_rows:
        free = fit.nobs - fit.variables.absorbed_parameters()
        squares = conditions.residual_squares or math.nan
        return InstrumentTest("Sargan", free * float(values @ values) / squares, spare, None)
    # The least of the two-step GMM criterion is this Wald statistic, under the uncorrected meat.
    covariance = vcov.unadjusted.of(conditions)
    statistic = covariance.f_test(unused, values).statistic * spare * covariance.correction
    return InstrumentTest(
        "Hansen J", statistic if conditions.residual_squares else math.nan, spare, None
    )


def _terms(fit: TwoStageFit) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The endogenous terms, and the instruments that are used."""
    stages, names = fit.stages, fit.variables.layout.names
    used = stages.columns.first_stage[stages.used_instruments]
    return tuple(names[at] for at in stages.columns.endogenous), tuple(names[at] for at in used)


def restore_tests(entry: Entry, fit: LinearFit) -> Instrumented | None:
    """The inverse of `Instrumented.state`, or None for a fit that has no instruments."""
    entry.require(entry.given == isinstance(fit, TwoStageFit))
    if not isinstance(fit, TwoStageFit):
        return None
    tests = []
    for saved in entry["tests"].items():
        name, statistic, df, denominator = saved.items(4)
        below = denominator.value
        if denominator.given and type(below) is not int:
            below = denominator.number(finite=False)
        elif denominator.given:
            below = denominator.whole(-LARGEST_COUNT)
        value = statistic.number(0, finite=False)
        tests.append(InstrumentTest(name.text(), value, df.whole(-LARGEST_COUNT), below))
    weak = tuple(name.text() for name in entry["weak"].items())
    return Instrumented(*_terms(fit), tuple(tests), weak, entry["covariance"].text())
