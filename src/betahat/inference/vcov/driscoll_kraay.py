"""Errors for panels whose units share shocks that last (Driscoll and Kraay 1998).

    V = T / (T - 1) (n - 1) / (n - K) B [sum of (1 - |t - u| / (L + 1)) s_t s_u'] B

s_t is the sum of the scores in period t, and the sum is over periods at most L apart.
"""

from dataclasses import dataclass

import numpy as np

from betahat.data.labels import factorize
from betahat.errors import BetahatError, Option
from betahat.estimators.regression import Regression
from betahat.inference.vcov.bartlett import BartlettSums, Lagged
from betahat.inference.vcov.covariance import Covariance


@dataclass(frozen=True)
class DriscollKraay(Lagged):
    KINDS = ("DK",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.time is None:
            needs = " needs the column of periods: pass "
            raise BetahatError(Option("vcov", "DK"), needs, Option("time", "year"), ".")

    def estimate(self, fit: Regression) -> Covariance:
        by = fit.variables.compacted(fit.scores()).by
        sums = by(lambda rows: [factorize(np.asarray(rows.times))])
        (times,) = sums.labels
        periods = len(times.codes)
        lags = self.lags_among(periods, "periods")
        scores = sums.matrix()[np.argsort(times.levels[times.codes])]
        meat = BartlettSums.of(scores, lags).meat
        return self.over_periods(fit, "Driscoll-Kraay", meat, lags, periods)
