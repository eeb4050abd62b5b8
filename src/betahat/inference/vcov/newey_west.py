"""Errors for a series whose neighbouring rows are correlated (Newey and West 1987).

    V = n / (n - K) B [sum of (1 - |t - u| / (L + 1)) s_t s_u'] B

The sum is over rows at most L apart, in the order of `time` or else as they lie.
"""

from dataclasses import dataclass, replace
from functools import partial

from betahat.data.dataset import Dataset
from betahat.errors import BetahatError, Option
from betahat.estimators.regression import Regression
from betahat.inference.vcov.bartlett import BartlettSums, Lagged
from betahat.inference.vcov.covariance import Covariance


@dataclass(frozen=True)
class NeweyWest(Lagged):
    KINDS = ("HAC",)

    def check(self, data: Dataset) -> None:
        if self.time is None and data.design.effects:
            raise BetahatError(
                "Beside absorbed effects, the rows of a panel lie in no one order, and Newey-West "
                "errors would pair rows of different units. For a panel, pass ",
                Option("panel", "unit"),
                " and ",
                Option("time", "period"),
                ". For a single series, pass time alone.",
            )
        if self.time is None and not data.source.ordered:
            raise BetahatError(
                "Newey-West errors compare each row with its neighbours, but a Spark frame has no "
                "order. Pass ",
                Option("time", "column"),
                " to give it one.",
            )

    def estimate(self, fit: Regression) -> Covariance:
        lags = self.lags_among(fit.nobs, "rows")
        sums = fit.scores().in_order(partial(BartlettSums.of, lags=lags), BartlettSums.merge)
        order = "in the order of the rows" if self.time is None else f"ordered by {self.time}"
        description = f"Newey-West (HAC, {lags} lags, {order}, times n / (n - k))"
        correction = fit.nobs / fit.df_resid
        return Covariance(
            replace(self, lags=lags),
            description,
            fit.df_resid,
            correction * sums.meat,
            correction=correction,
        )
