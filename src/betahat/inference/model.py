"""A fitted model as plain numbers: what the views read, and what a Fit presents."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from betahat.data.design import Design
from betahat.data.fold import Source
from betahat.errors import BetahatError
from betahat.estimators.aliasing import describe_relation
from betahat.estimators.digits import certain_digits
from betahat.estimators.instruments import TwoStageFit
from betahat.estimators.linear_fit import LinearFit
from betahat.estimators.reported import Absorbed, Instrumented
from betahat.estimators.sample import Sample
from betahat.inference.covariance import Covariance
from betahat.inference.distributions import f_pvalue, t_multiplier, t_pvalue
from betahat.inference.statistics import Statistics
from betahat.numerics.solve import spectral_norm
from betahat.numerics.unit import Unit
from betahat.sums.moments import Moments

if TYPE_CHECKING:
    from betahat.estimators.effects.values import Absorption


def _scaled(value: float, exponent: int) -> float:
    try:
        return math.ldexp(value, exponent)
    except OverflowError:
        return math.inf


@dataclass(frozen=True, eq=False)
class Model:
    """Every number is in the user's units, and every array has one entry for each term."""

    design: Design
    moments: Moments
    fit: LinearFit
    covariance: Covariance
    singular: str
    source: Source | None  # None where the rows are gone, as after loading or merging
    absorption: "Absorption | None" = None

    @property
    def absorbed(self) -> Absorbed | None:
        return self.absorption.absorbed if self.absorption else None

    @property
    def instrumented(self) -> Instrumented | None:
        fit = self.fit
        return fit.instrumented if isinstance(fit, TwoStageFit) else None

    def require_plain(self, purpose: str) -> None:
        """Refuse what has a meaning only for least squares with no effects and no instruments."""
        if self.instrumented:
            raise BetahatError(
                f"{purpose} is not defined for two-stage least squares. Fit the formula without "
                "its instruments to get it for ordinary least squares."
            )
        if self.absorbed:
            raise BetahatError(
                f"{purpose} is not available with absorbed effects. Write the effects as terms, "
                "as in y ~ x + C(firm), to get it."
            )

    def with_covariance(self, covariance: Covariance) -> "Model":
        return replace(self, covariance=covariance)

    def rows_for(self, purpose: str) -> Source:
        """The source, or a refusal that says what needed it."""
        if self.source is None:
            raise BetahatError(
                f"{purpose} needs the rows, and this model holds only their moments: it was "
                "loaded, merged or updated. Fit it on the data itself."
            )
        return self.source

    def sample(self, purpose: str) -> Sample:
        """With absorbed effects, its rows are demeaned."""
        source = self.rows_for(purpose)
        if self.absorption:
            return self.absorption.sample()
        return Sample(source, self.design, self.fit, not self.moments.dropped)

    @property
    def names(self) -> list[str]:
        return self.fit.names

    @property
    def response(self) -> str:
        return self.design.structure.response_names[self.fit.response]

    @property
    def coef(self) -> np.ndarray:
        return self.fit.coef

    @cached_property
    def se(self) -> np.ndarray:
        return self.covariance.standard_errors(self.fit)

    @property
    def tvalue(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self.coef / self.se

    @cached_property
    def pvalue(self) -> np.ndarray:
        return t_pvalue(self.tvalue, self.covariance.df)

    def confint(self, level: float) -> tuple[np.ndarray, np.ndarray]:
        reach = t_multiplier(level, self.covariance.df) * self.se
        return self.coef - reach, self.coef + reach

    @property
    def cov(self) -> np.ndarray:
        fit = self.fit
        exponents = fit.term_exponents
        with np.errstate(over="ignore"):
            matrix = np.ldexp(
                self.covariance.matrix(fit.factor.high.T), exponents[:, None] + exponents
            )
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
    def residual_exponent(self) -> int:
        return self.fit.residual_exponent

    @property
    def rss(self) -> float:
        return _scaled(self.fit.rss, 2 * self.residual_exponent)

    @property
    def sigma(self) -> float:
        return _scaled(math.sqrt(self.fit.residual_variance), self.residual_exponent)

    @property
    def r2(self) -> float:
        total = self.fit.total
        return self.fit.explained / total if total > 0 else math.nan

    @property
    def within_r2(self) -> float:
        """The share explained of what the absorbed effects leave; NaN without effects."""
        total = self.fit.within_total if self.absorption else 0.0
        return self.fit.within_explained / total if total > 0 else math.nan

    @property
    def adj_r2(self) -> float:
        fit = self.fit
        if not fit.total > 0:
            return math.nan
        return 1 - fit.residual_variance / fit.total * (self.nobs - fit.centred)

    @property
    def df_model(self) -> int:
        """How many terms the overall F statistic tests."""
        return self.rank - (self.fit.equations.constant_column is not None)

    @cached_property
    def fstat(self) -> float:
        if self.df_model < 1 or self.df_resid < 1 or self.fit.constant_response:
            return math.nan
        if self.fit.rss == 0:
            return math.inf
        if isinstance(self.covariance.meat, np.ndarray):
            return self.covariance.wald(*self.fit.slope_directions())
        return self.fit.slope_squares / self.df_model / self.covariance.meat

    @property
    def f_pvalue(self) -> float:
        return f_pvalue(self.fstat, self.df_model, self.covariance.df)

    @cached_property
    def statistics(self) -> Statistics:
        fit = self.fit
        unit, logs = Unit(fit.residual_exponent), self.moments.log_weights
        return Statistics(fit.nobs, fit.parameters, fit.centred, fit.rss, fit.explained, logs, unit)

    @property
    def loglik(self) -> float:
        return float(self.statistics.loglik)

    @property
    def aic(self) -> float:
        return float(self.statistics.aic)

    @property
    def bic(self) -> float:
        return float(self.statistics.bic)

    @property
    def digits(self) -> int:
        return certain_digits(float(self.fit.solution.error[self.fit.response]))

    @cached_property
    def condition(self) -> float:
        """Of the design's columns that are not aliased, each scaled to unit length."""
        fit = self.fit
        equations, kept = fit.equations, np.setdiff1d(range(len(self.names)), fit.undefined)
        if not self.rank:
            return math.nan
        norms, gram = (
            equations.norms().uncentred[: equations.terms],
            equations.gram.high[: equations.terms, : equations.terms],
        )
        if equations.shift is not None and equations.shift.high[: equations.terms].any():
            shift = equations.shift.high[: equations.terms]
            gram = gram + gram[:, equations.constant_column, None] * shift
            gram += shift[:, None] * gram[equations.constant_column]
        lengths = np.where(norms > 0, norms, 1)[kept]
        largest = spectral_norm(gram[np.ix_(kept, kept)] / lengths / lengths[:, None])
        return math.sqrt(largest) * spectral_norm(fit.factor.high, norms)

    @cached_property
    def aliased(self) -> dict[str, str]:
        """Each aliased term, with what it duplicates."""
        relations = self.fit.solution.aliased
        return {self.names[r.column]: describe_relation(self.fit, r) for r in relations}

    @cached_property
    def near_duplicates(self) -> dict[str, str]:
        relations = self.fit.solution.near_duplicates
        return {self.names[r.column]: describe_relation(self.fit, r) for r in relations}

    @property
    def dropped(self) -> dict[str, int]:
        return dict(sorted(self.moments.dropped.items()))
