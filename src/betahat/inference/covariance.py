"""Which covariance is asked for, and the covariance itself in the whitened basis."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from betahat.errors import BetahatError, check_choice, is_whole
from betahat.estimators.linear_fit import LinearFit
from betahat.numerics import sparse_products

KINDS = ("iid", "HC0", "HC1", "HC2", "HC3", "HAC", "cluster")
_BY_FOLDED = {kind.casefold(): kind for kind in KINDS}
_MOVED = 1e-8  # share of a direction along a row of leverage one that makes it undefined


@dataclass(frozen=True, slots=True)
class Choice:
    kind: str = "iid"
    clusters: tuple[str, ...] = ()
    lags: int | None = None
    time: str | None = None


CLASSICAL = Choice()


def choose(vcov: Any, cluster: Any, lags: Any, time: Any) -> Choice:
    """Check the options of a call against each other."""
    if vcov is None and cluster is None and lags is None and time is None:
        return CLASSICAL
    if cluster is None:
        clusters: tuple[Any, ...] = ()
    else:
        clusters = (cluster,) if isinstance(cluster, str) else _names(cluster)
    if vcov is None:
        vcov = "cluster" if clusters else "iid"
    kind = _BY_FOLDED.get(vcov.casefold(), vcov) if isinstance(vcov, str) else vcov
    check_choice("vcov", kind, KINDS)
    if clusters and kind != "cluster":
        raise BetahatError(f"vcov={vcov!r} and cluster ask for two covariances. Give only one.")
    if kind == "cluster" and not clusters:
        raise BetahatError("vcov='cluster' needs the column of clusters: pass cluster='name'.")
    if kind != "HAC" and (lags is not None or time is not None):
        raise BetahatError("lags and time belong to Newey-West errors. Pass vcov='HAC' with them.")
    if lags is not None and (not is_whole(lags) or int(lags) < 0):
        raise BetahatError(f"lags={lags!r} is not a whole number, zero or more.")
    if time is not None and not isinstance(time, str):
        raise BetahatError("time is the name of the column that orders the rows.")
    return Choice(kind, clusters, None if lags is None else int(lags), time)


def _names(cluster: Any) -> tuple[str, ...]:
    if not isinstance(cluster, Sequence) or not all(isinstance(name, str) for name in cluster[:3]):
        raise BetahatError("cluster is a column's name, or a list of two names.")
    if len(cluster) not in (1, 2) or len(set(cluster)) < len(cluster):
        raise BetahatError(f"cluster takes one column or two different ones, not {cluster!r:.80}.")
    return tuple(cluster)


@dataclass(frozen=True, slots=True)
class Covariance:
    """The covariance of the coefficients is F'MF, with F the estimate's factor and M the meat."""

    choice: Choice  # with the lags that were used
    description: str  # the covariance and its correction, in words
    df: int  # of the t and F distributions
    meat: np.ndarray | float  # rank x rank; a number stands for that multiple of the identity
    undefined: np.ndarray | None = None  # whitened rows of leverage one, along which M is unknown
    clusters: tuple[int, ...] = ()  # how many there are of each kind

    def variances(self, directions: np.ndarray) -> np.ndarray:
        """Of linear functions of the coefficients, each given as a whitened row."""
        if isinstance(self.meat, np.ndarray):
            variances = np.vecdot(sparse_products.product(directions, self.meat), directions).clip(
                0
            )
        else:
            variances = self.meat * np.vecdot(directions, directions)
        variances[self._unknown(directions)] = np.nan
        return variances

    def matrix(self, directions: np.ndarray) -> np.ndarray:
        """Their whole covariance matrix."""
        if isinstance(self.meat, np.ndarray):
            matrix = sparse_products.sandwich(directions, self.meat)
        else:
            matrix = self.meat * sparse_products.product(directions, directions.T)
        unknown = self._unknown(directions)
        matrix[unknown] = matrix[:, unknown] = np.nan
        return (matrix + matrix.T) / 2

    def _unknown(self, directions: np.ndarray) -> np.ndarray:
        if self.undefined is None:
            return np.zeros(len(directions), bool)
        moves = np.abs(directions @ self.undefined.T).max(1)
        return moves > _MOVED * np.linalg.norm(directions, axis=1)

    def standard_errors(self, fit: LinearFit) -> np.ndarray:
        """In the user's units."""
        if isinstance(self.meat, np.ndarray):
            return fit.reported(np.sqrt(self.variances(fit.factor.high.T)))
        return fit.reported(np.sqrt(self.meat * fit.variances))

    def wald(self, directions: np.ndarray, values: np.ndarray) -> float:
        """The F statistic of orthonormal whitened `directions` whose estimates are `values`.

        It is NaN where their covariance has no inverse, as with fewer clusters than directions.
        """
        if len(values) and not isinstance(self.meat, np.ndarray) and self.meat > 0:
            return float(values @ values) / len(values) / self.meat
        if self.clusters and len(values) >= sum(self.clusters):
            return np.nan
        matrix = self.matrix(directions)
        if not len(values) or not np.isfinite(matrix).all():
            return np.nan
        if not matrix.any():
            return np.inf if values.any() else np.nan
        from scipy.linalg import lapack, solve_triangular

        limit = 1e-13 * matrix.diagonal().max()
        root, order, rank, _ = lapack.dpstrf(matrix.T, tol=limit, lower=True, overwrite_a=True)
        if rank < len(values):
            return np.nan
        return float(np.mean(solve_triangular(root, values[order - 1], lower=True) ** 2))


def classical(fit: LinearFit) -> Covariance:
    return Covariance(CLASSICAL, "classical (iid)", fit.df_resid, fit.residual_variance)
