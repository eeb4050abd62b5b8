"""Errors for a series whose neighbouring rows are correlated (Newey and West 1987).

    V = n / (n - K) B [sum of (1 - |t - u| / (L + 1)) s_t s_u'] B

The sum is over rows at most L apart, in the order of `time` or else as they lie. With `panel`, it
is over rows of one unit, by their distance in time, and the factor is that of Driscoll and Kraay.
"""

from dataclasses import dataclass, replace
from functools import partial

from betahat.data.dataset import Dataset
from betahat.errors import BetahatError, Option
from betahat.estimators.regression import Regression
from betahat.inference.vcov.bartlett import BartlettSums, Lagged
from betahat.inference.vcov.covariance import Covariance
from betahat.inference.vcov.within_units import within_units


@dataclass(frozen=True)
class NeweyWest(Lagged):
    KINDS = ("HAC",)

    panel: str | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.panel, str | None):
            raise BetahatError("panel is the name of the column of units.")
        if self.panel is not None and self.time is None:
            needs = " needs the column of periods too: pass "
            raise BetahatError(Option("panel", self.panel), needs, Option("time", "year"), ".")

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
        if self.panel is not None:
            return self._in_panel(fit, self.panel)
        lags = self.lags_among(fit.nobs, "rows")
        sums = fit.scores().in_order(partial(BartlettSums.of, lags=lags), BartlettSums.merge)
        order = "in the order of the rows" if self.time is None else f"ordered by {self.time}"
        description = f"Newey-West (HAC, {lags} lags, {order}, times n / (n - K))"
        correction = fit.nobs / fit.df_resid
        return Covariance(
            replace(self, lags=lags),
            description,
            fit.df_resid,
            correction * sums.meat,
            correction=correction,
        )

    def _in_panel(self, fit: Regression, panel: str) -> Covariance:
        meat, lags, periods = within_units(fit, panel, partial(self.lags_among, steps="periods"))
        return self.over_periods(fit, f"Newey-West within {panel}", meat, lags, periods)
