"""A fit with its covariance, as plain numbers: what the views read, and what a Fit presents."""

import math
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.data.design import Design
from betahat.data.fold import Source
from betahat.errors import listing
from betahat.estimators.aliasing import describe
from betahat.estimators.fitted_equation import FittedEquation
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.record_equation import RecordEquation
from betahat.estimators.variables import Absorbed
from betahat.formula.matrix import by_name
from betahat.formula.record import Unusual
from betahat.inference.distributions import t_multiplier, t_pvalue
from betahat.inference.instrument_tests import Instrumented
from betahat.inference.statistics import Statistics
from betahat.inference.vcov.covariance import Covariance, FTest
from betahat.sources.blas import same_bits
from betahat.sums.moments import Moments


@dataclass(frozen=True, eq=False)
class Model:
    """Every number is in the user's units, and every array has one entry for each term."""

    fit: LinearFit
    covariance: Covariance
    singular: str
    instrumented: Instrumented | None = None

    @property
    def design(self) -> Design:
        return self.fit.variables.design

    @cached_property
    def prediction_design(self) -> Design:
        return self.design.for_prediction()

    @cached_property
    def equation(self) -> FittedEquation:
        return self.fit.fitted_equation()

    @cached_property
    def record_equation(self) -> RecordEquation | None:
        """None where even one record must go as a batch."""
        with suppress(Unusual):
            return RecordEquation(by_name(self.design), self.equation)
        return None

    @property
    def moments(self) -> Moments:
        return self.fit.variables.moments

    @property
    def source(self) -> Source | None:
        """None where the rows are gone, as after loading or merging."""
        return self.fit.variables.source

    @property
    def absorbed(self) -> Absorbed | None:
        return self.fit.variables.absorbed

    @property
    def names(self) -> list[str]:
        return self.fit.names

    @property
    def response(self) -> str:
        return self.design.structure.response_names[self.fit.response]

    @property
    def coef(self) -> np.ndarray:
        return self.fit.beta

    @cached_property
    def se(self) -> np.ndarray:
        with same_bits(0 if self.covariance.spherical else len(self.names)):
            return self.fit.by_term(np.sqrt(self.covariance.term_variances(self.fit)))

    @cached_property
    def df(self) -> np.ndarray:
        """Of each term's t statistic."""
        return self.covariance.term_df(self.fit)

    @property
    def tvalue(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.coef / self.se

    @cached_property
    def pvalue(self) -> np.ndarray:
        return t_pvalue(self.tvalue, self.df)

    def confint(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        reach = t_multiplier(level, self.df) * self.se
        return self.coef - reach, self.coef + reach

    @property
    def cov(self) -> np.ndarray:
        fit, unit = self.fit, self.fit.coefficient_unit
        matrix = unit[:, None].times(unit) * self.covariance.matrix(fit.term_directions)
        matrix[fit.undefined] = matrix[:, fit.undefined] = np.nan
        return matrix

    @property
    def nobs(self) -> int:
        return self.fit.nobs

    @property
    def rank(self) -> int:
        return self.fit.rank

    @property
    def df_resid(self) -> int:
        return self.fit.df_resid

    @property
    def df_model(self) -> int:
        return self.fit.df_model

    def _statistics(self, explained: float) -> Statistics:
        fit, logs = self.fit, self.moments.log_weights
        squares, unit = fit.residual_squares, fit.residual_unit
        return Statistics(fit.nobs, fit.parameters, fit.centred, squares, explained, logs, unit)

    @cached_property
    def statistics(self) -> Statistics:
        return self._statistics(self.fit.explained_squares)

    @property
    def rss(self) -> float:
        return float(self.statistics.rss)

    @property
    def sigma(self) -> float:
        return float(self.statistics.sigma)

    @property
    def r2(self) -> float:
        return float(self.statistics.r2)

    @property
    def within_r2(self) -> float:
        """The share explained of what the absorbed effects leave; NaN without effects."""
        return float(self._statistics(self.fit.within_squares).r2) if self.absorbed else math.nan

    @property
    def adj_r2(self) -> float:
        return float(self.statistics.adj_r2)

    @property
    def loglik(self) -> float:
        return float(self.statistics.loglik)

    @property
    def aic(self) -> float:
        return float(self.statistics.aic)

    @property
    def bic(self) -> float:
        return float(self.statistics.bic)

    @cached_property
    def f_test(self) -> FTest:
        """That all terms but a constant are zero."""
        fit, covariance = self.fit, self.covariance
        if fit.df_model < 1 or fit.df_resid < 1 or fit.constant_response:
            statistic = math.nan
        elif covariance.spherical or not fit.residual_squares:
            statistic = float(self.statistics.fstat(fit.slope_squares, fit.df_model))
        else:
            return covariance.f_test(*fit.slope_directions())
        return FTest(statistic, fit.df_model, covariance.df)

    @property
    def fstat(self) -> float:
        return self.f_test.statistic

    @property
    def f_pvalue(self) -> float:
        return self.f_test.pvalue

    @property
    def digits(self) -> int:
        return self.fit.digits

    @cached_property
    def condition(self) -> float:
        return self.fit.condition

    @cached_property
    def aliased(self) -> dict[str, str]:
        """Each aliased term, with what it duplicates."""
        return describe(self.fit, self.fit.solution.aliased)

    @cached_property
    def near_duplicates(self) -> dict[str, str]:
        return describe(self.fit, self.fit.solution.near_duplicates)

    @cached_property
    def doubts(self) -> dict[str, str]:
        """By topic, what was wrong with the covariance as it was estimated."""
        covariance, found = self.covariance, dict[str, str]()
        if covariance.spherical:
            return found
        if covariance.removed is not None:
            found["Repaired"] = "the covariance had negative eigenvalues, which were set to zero."
        if not np.isnan(self.se).any():
            return found
        root = self.fit.term_directions
        for cause, lacking in covariance.failures(root).items():
            if names := [self.names[at] for at in np.flatnonzero(lacking & root.any(1))]:
                found[cause.topic] = f"there is no standard error for {listing(names)}: {cause.why}"
        return found

    @property
    def dropped(self) -> dict[str, int]:
        return dict(sorted(self.moments.dropped.items()))
