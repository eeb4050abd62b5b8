"""Sums of products of scores up to L steps apart, under Bartlett's weights 1 - |t - u| / (L + 1).

That is the sum of b b' / (L + 1) over every run b of L + 1 adjacent scores, runs that overhang the
ends included. So its cost does not depend on L, and two stretches of scores join through their L
outermost ones alone.
"""

from dataclasses import dataclass, replace

import numpy as np

from betahat.errors import BetahatError, Option, is_whole
from betahat.estimators.regression import Regression
from betahat.inference.vcov.covariance import Covariance, Vcov


@dataclass(frozen=True)
class Lagged(Vcov):
    """A covariance that takes `lags` and `time`."""

    lags: int | None = None
    time: str | None = None

    def __post_init__(self) -> None:
        if self.lags is not None:
            if not is_whole(self.lags) or self.lags < 0:
                raise BetahatError(
                    Option("lags", self.lags), " is not a whole number, zero or more."
                )
            object.__setattr__(self, "lags", int(self.lags))
        if not isinstance(self.time, str | None):
            raise BetahatError("time is the name of the column that orders the rows.")

    @property
    def label(self) -> str:
        return self.kind if self.lags is None else f"{self.kind} ({self.lags} lags)"

    def lags_among(self, count: int, steps: str) -> int:
        """The lags for a series of `count` steps: by default, floor(4 (count / 100)^(2/9))."""
        # The power may round to just below a whole number, so whole numbers settle it.
        nearest = round(4 * (count / 100) ** (2 / 9))
        default = int(nearest - (nearest**9 * 100**2 > 4**9 * count**2))
        lags = default if self.lags is None else self.lags
        if count < 2:
            raise BetahatError(
                f"{self.kind} errors need two or more {steps}, and only one is used. Use ",
                Option("vcov", "HC1"),
                ".",
            )
        if lags >= count:
            raise BetahatError(
                Option("lags", lags), f" needs more than the {count:,} {steps} used."
            )
        return lags

    def over_periods(
        self, fit: Regression, name: str, meat: np.ndarray, lags: int, periods: int
    ) -> Covariance:
        """With the correction and the degrees of freedom of a panel of T periods."""
        correction = periods / (periods - 1) * (fit.nobs - 1) / fit.df_resid
        description = (
            f"{name} ({lags} lags, {periods:,} periods of {self.time}, "
            "times T / (T - 1) * (n - 1) / (n - K))"
        )
        used = replace(self, lags=lags)
        return Covariance(used, description, periods - 1, correction * meat, correction=correction)


@dataclass(frozen=True, slots=True)
class BartlettSums:
    lags: int
    runs: np.ndarray  # the sum of b b'
    head: np.ndarray  # the first L scores
    tail: np.ndarray  # the last L

    @property
    def meat(self) -> np.ndarray:
        return self.runs / (self.lags + 1)

    @staticmethod
    def of(scores: np.ndarray, lags: int) -> "BartlettSums":
        count, reach = len(scores), min(lags, len(scores))
        running = np.empty((count + reach, scores.shape[1]))
        np.cumsum(scores, 0, out=running[:count])
        running[count:] = running[count - 1 : count]
        whole = running[count - 1 : count].copy()
        running[reach + 1 :] -= running[: max(count - 1, 0)].copy()
        runs = running.T @ running + (lags - reach) * (whole.T @ whole)
        return BartlettSums(lags, runs, scores[:reach].copy(), scores[count - reach :].copy())

    def merge(self, later: "BartlettSums") -> "BartlettSums":
        runs, lags = self.runs + later.runs, self.lags
        if len(self.tail) and len(later.head):
            steps = np.arange(lags)
            before = np.cumsum(self.tail[::-1], 0).take(steps, 0, mode="clip")
            after = np.cumsum(later.head, 0).take(steps[::-1], 0, mode="clip")
            runs = runs + before.T @ after + after.T @ before
        tail = np.concatenate([self.tail, later.tail])
        head = np.concatenate([self.head, later.head])[:lags]
        return BartlettSums(lags, runs, head, tail[max(len(tail) - lags, 0) :])
