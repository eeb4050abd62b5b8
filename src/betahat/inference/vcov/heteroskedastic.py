"""Errors that allow unequal variances (White 1980; MacKinnon and White 1985).

    V = B [sum of c_i s_i s_i'] B,    B = (X'WX)^-1,  s_i = w_i e_i x_i

c_i is 1 for HC0, n / (n - K) for HC1, 1 / (1 - h_i) for HC2 and 1 / (1 - h_i)^2 for HC3.
"""

from dataclasses import dataclass
from functools import partial

import numpy as np

from betahat.data.dataset import Dataset
from betahat.estimators.regression import Regression, require_leverages
from betahat.inference.vcov.covariance import Covariance, Vcov
from betahat.scores.leverage import Leverages
from betahat.sums.basis import DesignRows

_CORRECTIONS = {
    "HC0": "no correction",
    "HC1": "times n / (n - K)",
    "HC2": "each squared residual over 1 - h",
    "HC3": "each squared residual over (1 - h)^2",
}
_POWERS = {"HC2": 1, "HC3": 2}


@dataclass(frozen=True)
class Heteroskedastic(Vcov):
    KINDS = tuple(_CORRECTIONS)

    @property
    def unadjusted(self) -> Vcov:
        return Heteroskedastic("HC0")

    def check(self, data: Dataset) -> None:
        if self.kind in _POWERS:
            require_leverages(data.design, self.kind)

    def estimate(self, fit: Regression) -> Covariance:
        power = _POWERS.get(self.kind)
        factors = partial(_by_leverage, fit.leverages(), power) if power else None
        meat, undefined = fit.scores().outer(factors)
        if self.kind == "HC1":
            meat *= fit.nobs / fit.df_resid
        description = f"heteroskedasticity-robust ({self.kind}, {_CORRECTIONS[self.kind]})"
        alone = np.concatenate(undefined) if undefined else None
        return Covariance(self, description, fit.df_resid, meat, alone)


def _by_leverage(
    leverages: Leverages, power: int, rows: DesignRows
) -> tuple[np.ndarray, list[np.ndarray]]:
    """1 / (1 - h)^power, and the directions of rows with h = 1, whose variance is unknown."""
    rest = 1 - leverages(rows)
    alone = np.flatnonzero(rest == 0)
    rest[alone] = np.inf
    pieces = leverages.whitened(rows, alone) if len(alone) else ()
    return 1 / rest**power, [z / np.linalg.norm(z, axis=1)[:, None] for z in pieces]
