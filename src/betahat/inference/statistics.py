"""R2, F, the likelihood and the information criteria, of one fit or of an array of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.numerics.unit import ONE, Unit


@dataclass(frozen=True, slots=True)
class Statistics:
    """Each field is a number, or an array with one for each fit. What is undefined is NaN.

    The sums of squares are in working units, and the properties in the user's.
    """

    nobs: Any
    parameters: Any  # K: the rank, and any absorbed effects
    centred: Any  # whether the design holds a constant, so that R2 is about the mean
    residual_squares: Any
    explained_squares: Any
    log_weights: Any = 0.0  # their sum
    residual_unit: Unit = ONE

    @property
    def df_resid(self) -> Any:
        return self.nobs - self.parameters

    @property
    def rss(self) -> Any:
        return self.residual_unit**2 * self.residual_squares

    @property
    def sigma(self) -> Any:
        return self.residual_unit * np.sqrt(self._variance)

    @property
    def rmse(self) -> Any:
        return self.residual_unit * np.sqrt(_ratio(self.residual_squares, self.nobs))

    @property
    def r2(self) -> Any:
        return _ratio(self.explained_squares, self._total)

    @property
    def adj_r2(self) -> Any:
        return 1 - _ratio(self._variance, self._total) * (self.nobs - self.centred)

    @np.errstate(all="ignore")
    def fstat(self, squares: Any, df: Any) -> Any:
        """The classical F of `df` terms that explain `squares`; infinite for a perfect fit."""
        return _ratio(squares, df) / self._variance

    @property
    @np.errstate(all="ignore")
    def loglik(self) -> Any:
        variance = _ratio(self.residual_squares, self.nobs)
        log_variance = np.log(2 * np.pi * variance) + 2 * self.residual_unit.log
        return (self.log_weights - self.nobs * (log_variance + 1)) / 2

    @property
    def aic(self) -> Any:
        """As in R, sigma counts as a parameter."""
        return -2 * self.loglik + 2 * (self.parameters + 1)

    @property
    def bic(self) -> Any:
        return -2 * self.loglik + np.log(np.maximum(self.nobs, 1)) * (self.parameters + 1)

    @property
    def _variance(self) -> Any:
        return _ratio(self.residual_squares, self.df_resid)

    @property
    def _total(self) -> Any:
        return self.explained_squares + self.residual_squares


def _ratio(numerator: Any, denominator: Any) -> Any:
    """NaN where the denominator is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.nan)
