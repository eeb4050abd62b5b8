"""Errors that allow unequal variances (White 1980; MacKinnon and White 1985).

    V = B [sum of c_i s_i s_i'] B,    B = (X'WX)^-1,  s_i = w_i e_i x_i

c_i is 1 for HC0, n / (n - K) for HC1, 1 / (1 - h_i) for HC2 and 1 / (1 - h_i)^2 for HC3. The
leverage h_i includes any absorbed effects. With instruments, x_i and h_i are the second stage's.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from betahat.data.dataset import Dataset
from betahat.estimators.regression import Regression
from betahat.inference.vcov.covariance import Covariance, Vcov
from betahat.scores.leverage import NEAR_ONE, Deletions
from betahat.scores.several import SeveralScores
from betahat.sums.basis import DesignRows

_CORRECTIONS = {
    "HC0": "no correction",
    "HC1": "times n / (n - K)",
    "HC2": "each squared residual over 1 - h",
    "HC3": "each squared residual over (1 - h)^2",
}
_POWERS = {"HC2": 1, "HC3": 2}
_MOVES_TERMS = 1e-8  # a shorter row of leverage one decides only absorbed effects


@dataclass(frozen=True)
class Heteroskedastic(Vcov):
    KINDS = tuple(_CORRECTIONS)

    @property
    def unadjusted(self) -> Vcov:
        return Heteroskedastic("HC0")

    def check(self, data: Dataset) -> None:
        if self.kind in _POWERS:
            self.require_hat_matrix(data, "HC1")

    def estimate(self, fit: Regression) -> Covariance:
        scores, power = fit.scores(), _POWERS.get(self.kind)
        if power:
            meat, apart = fit.with_deletions(
                self.kind, lambda deletions: scores.outer(partial(_by_leverage, deletions, power))
            )
        else:
            meat, apart = scores.outer()
        return self._from_meat(fit, meat, apart)

    @property
    def shares_a_pass(self) -> bool:
        return self.kind not in _POWERS

    def estimate_each(self, fits: Sequence[Regression]) -> list[Covariance]:
        meats = SeveralScores([fit.scores() for fit in fits]).outer()
        return [self._from_meat(fit, meat, []) for fit, meat in zip(fits, meats, strict=True)]

    def _from_meat(self, fit: Regression, meat: np.ndarray, apart: list["_NearOne"]) -> Covariance:
        if self.kind == "HC1":
            meat *= fit.nobs / fit.df_resid
        description = f"heteroskedasticity-robust ({self.kind}, {_CORRECTIONS[self.kind]})"
        undefined = _joined([rows.undefined for rows in apart])
        outlying = _joined([rows.outlying for rows in apart])
        return Covariance(self, description, fit.df_resid, meat, undefined, outlying=outlying)


class _NearOne(NamedTuple):
    undefined: np.ndarray  # the directions of rows with h = 1, whose variance is unknown
    outlying: np.ndarray  # the other rows' scores, each times the root of its factor


def _by_leverage(
    deletions: Deletions, power: int, rows: DesignRows, residuals: np.ndarray
) -> tuple[np.ndarray, list[_NearOne]]:
    """1 / (1 - h)^power. Rows with h near one get 0, and are returned apart."""
    _, rest, residuals = deletions(rows, residuals)
    apart = []
    if len(near := np.flatnonzero(rest < NEAR_ONE)):
        whitened = np.concatenate(list(deletions.leverages.whitened(rows, near)))
        roots = np.sqrt(np.broadcast_to(rows.single_weights, len(rest))[near, None])
        alone, others = (whitened * roots)[rest[near] == 0], near[rest[near] > 0]
        sizes = (residuals * rows.single_weights)[others] / rest[others] ** (power / 2)
        outlying = whitened[rest[near] > 0] * sizes[:, None]
        apart.append(_NearOne(alone[np.linalg.norm(alone, axis=1) > _MOVES_TERMS], outlying))
        rest[near] = np.inf
    return 1 / rest**power, apart


def _joined(pieces: list[np.ndarray]) -> np.ndarray | None:
    """Rows with the same sum of outer products, and no more of them than columns."""
    if not any(map(len, pieces)):
        return None
    rows = np.concatenate(pieces)
    return rows if len(rows) <= rows.shape[1] else np.asarray(np.linalg.qr(rows, "r"))
