"""A fitted model as plain numbers: what the views read, and what a Fit presents."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from betahat.core.design import Design
from betahat.core.estimate import Estimate
from betahat.core.fold import Source
from betahat.core.moments import Moments
from betahat.errors import BetahatError
from betahat.inference import criteria
from betahat.inference.covariance import Covariance
from betahat.inference.distributions import f_pvalue, t_multiplier, t_pvalue
from betahat.inference.sample import Sample
from betahat.models.digits import certain_digits
from betahat.models.instruments import TwoStageEstimate
from betahat.models.relations import describe_relation
from betahat.models.reported import Absorbed, Instrumented
from betahat.numerics.solve import spectral_norm

if TYPE_CHECKING:
    from betahat.models.effects.values import Absorption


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
    estimate: Estimate
    covariance: Covariance
    singular: str
    source: Source | None  # None where the rows are gone, as after loading or merging
    absorption: "Absorption | None" = None

    @property
    def absorbed(self) -> Absorbed | None:
        return self.absorption.absorbed if self.absorption else None

    @property
    def instrumented(self) -> Instrumented | None:
        estimate = self.estimate
        return estimate.instrumented if isinstance(estimate, TwoStageEstimate) else None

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
        return Sample(source, self.design, self.estimate, not self.moments.dropped)

    @property
    def names(self) -> list[str]:
        return self.estimate.names

    @property
    def response(self) -> str:
        return self.design.structure.response_names[self.estimate.response]

    @property
    def coef(self) -> np.ndarray:
        return self.estimate.coef

    @cached_property
    def se(self) -> np.ndarray:
        return self.covariance.standard_errors(self.estimate)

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
        estimate = self.estimate
        exponents = estimate.term_exponents
        with np.errstate(over="ignore"):
            matrix = np.ldexp(
                self.covariance.matrix(estimate.factor.high.T), exponents[:, None] + exponents
            )
        matrix[estimate.undefined] = matrix[:, estimate.undefined] = np.nan
        return matrix

    @property
    def nobs(self) -> int:
        return self.estimate.nobs

    @property
    def rank(self) -> int:
        return self.estimate.rank

    @property
    def df_resid(self) -> int:
        return self.estimate.df_resid

    @property
    def residual_exponent(self) -> int:
        return self.estimate.residual_exponent

    @property
    def rss(self) -> float:
        return _scaled(self.estimate.rss, 2 * self.residual_exponent)

    @property
    def sigma(self) -> float:
        return _scaled(math.sqrt(self.estimate.residual_variance), self.residual_exponent)

    @property
    def r2(self) -> float:
        total = self.estimate.total
        return self.estimate.explained / total if total > 0 else math.nan

    @property
    def within_r2(self) -> float:
        """The share explained of what the absorbed effects leave; NaN without effects."""
        total = self.estimate.within_total if self.absorption else 0.0
        return self.estimate.within_explained / total if total > 0 else math.nan

    @property
    def adj_r2(self) -> float:
        estimate = self.estimate
        if not estimate.total > 0:
            return math.nan
        return 1 - estimate.residual_variance / estimate.total * (self.nobs - estimate.centred)

    @property
    def df_model(self) -> int:
        """How many terms the overall F statistic tests."""
        return self.rank - (self.estimate.system.anchor is not None)

    @cached_property
    def fstat(self) -> float:
        if self.df_model < 1 or self.df_resid < 1 or self.estimate.constant_response:
            return math.nan
        if self.estimate.rss == 0:
            return math.inf
        if isinstance(self.covariance.meat, np.ndarray):
            return self.covariance.wald(*self.estimate.slope_directions())
        return self.estimate.slope_squares / self.df_model / self.covariance.meat

    @property
    def f_pvalue(self) -> float:
        return f_pvalue(self.fstat, self.df_model, self.covariance.df)

    @property
    def loglik(self) -> float:
        nobs, rss = self.nobs, self.estimate.rss
        if rss == 0:
            return math.inf
        log_variance = math.log(2 * math.pi * rss / nobs) + 2 * self.residual_exponent * math.log(2)
        return (self.moments.log_weights - nobs * (log_variance + 1)) / 2

    @property
    def aic(self) -> float:
        return criteria.aic(-2 * self.loglik, self.estimate.parameters)

    @property
    def bic(self) -> float:
        return criteria.bic(-2 * self.loglik, self.estimate.parameters, math.log(self.nobs))

    @property
    def digits(self) -> int:
        return certain_digits(float(self.estimate.solution.error[self.estimate.response]))

    @cached_property
    def condition(self) -> float:
        """Of the design's columns that are not aliased, each scaled to unit length."""
        estimate = self.estimate
        system, kept = estimate.system, np.setdiff1d(range(len(self.names)), estimate.undefined)
        if not self.rank:
            return math.nan
        norms, gram = (
            system.norms().uncentred[: system.terms],
            system.gram.high[: system.terms, : system.terms],
        )
        if system.lift is not None and system.lift.high[: system.terms].any():
            lift = system.lift.high[: system.terms]
            gram = gram + gram[:, system.anchor, None] * lift
            gram += lift[:, None] * gram[system.anchor]
        lengths = np.where(norms > 0, norms, 1)[kept]
        largest = spectral_norm(gram[np.ix_(kept, kept)] / lengths / lengths[:, None])
        return math.sqrt(largest) * spectral_norm(estimate.factor.high, norms)

    @cached_property
    def aliased(self) -> dict[str, str]:
        """Each aliased term, with what it duplicates."""
        relations = self.estimate.solution.aliased
        return {self.names[r.column]: describe_relation(self.estimate, r) for r in relations}

    @cached_property
    def near_duplicates(self) -> dict[str, str]:
        relations = self.estimate.solution.near_duplicates
        return {self.names[r.column]: describe_relation(self.estimate, r) for r in relations}

    @property
    def dropped(self) -> dict[str, int]:
        return dict(sorted(self.moments.dropped.items()))
