"""What every covariance has in common.

    Cov(beta) = (X'WX)^-1 [meat] (X'WX)^-1

In the whitened basis the bread is the identity, so a covariance is only its meat M there, and that
of the coefficients is R'MR for the fit's root R.
"""

import math
from abc import ABC, abstractmethod
from dataclasses import asdict, dataclass, fields, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from betahat.codec import Entry
from betahat.data.dataset import Dataset
from betahat.data.design import Roles
from betahat.estimators.regression import Regression
from betahat.inference.distributions import f_pvalue
from betahat.numerics import sparse_products

_MOVED = 1e-8  # share of a direction along a row of leverage one that makes it undefined


@dataclass(frozen=True)
class Vcov(ABC):
    """A kind of covariance. Its other fields are the options of `ols` that it takes."""

    KINDS: ClassVar[tuple[str, ...]]  # the values of `vcov` that choose this class
    needs_rows: ClassVar[bool] = True

    kind: str

    @classmethod
    def option_names(cls) -> list[str]:
        return [field.name for field in fields(cls)][1:]

    @property
    def label(self) -> str:
        """A few words for a table."""
        return self.kind

    @property
    def clustered_by(self) -> tuple[str, ...]:
        return self.with_its_columns(Roles()).cluster

    def with_its_columns(self, roles: Roles) -> Roles:
        """`roles`, with the columns that this covariance reads in place of any other's."""
        named = {name: getattr(self, name, getattr(Roles(), name)) for name in Roles.OF_COVARIANCES}
        return replace(roles, **named)

    def check(self, data: Dataset) -> None:  # noqa: B027
        """Refuse a design or a source that it cannot serve, before any row is read."""

    def of(self, fit: Regression) -> "Covariance":
        if self.needs_rows:
            fit.variables.data(f"The {self.kind} covariance")
            if fit.df_resid < 1:
                return Covariance(
                    self, f"{self.kind} (no residual degrees of freedom)", 0, math.nan
                )
        return self.estimate(fit)

    @abstractmethod
    def estimate(self, fit: Regression) -> "Covariance":
        """For a fit that has its rows and residual degrees of freedom."""

    def restore(self, entry: Entry, fit: Regression) -> "Covariance":
        """The inverse of `Covariance.state`."""
        rank, meat, undefined = fit.rank, entry["meat"], None
        meat.require(meat.value != 0 or not fit.residual_squares)
        if entry["undefined"].given:
            count = entry["undefined"]["shape"].items(2)[0].whole(1, rank)
            undefined = entry["undefined"].array(count, rank)
        return Covariance(
            self,
            entry["description"].text(),
            entry["df"].whole(min(fit.df_resid, 0), fit.nobs),
            meat.array(rank, rank)
            if isinstance(meat.value, dict)
            else meat.number(0, finite=False),
            undefined,
            tuple(entry["cluster_counts"].wholes().tolist()),
        )


class FTest(NamedTuple):
    statistic: float
    df: int
    df_denominator: float

    @property
    def pvalue(self) -> float:
        return f_pvalue(*self)


@dataclass(frozen=True)
class Covariance:
    """Its methods take linear functions of the coefficients, each as a whitened row.

    A kind whose degrees of freedom depend on the function overrides `df_of` and `f_test`.
    """

    vcov: Vcov  # with any default, such as the lags, filled in
    description: str  # the covariance and its correction, in words
    df: int  # of the t and F distributions
    meat: np.ndarray | float  # rank x rank; a number stands for that multiple of the identity
    undefined: np.ndarray | None = None  # whitened rows of leverage one, along which M is unknown
    clusters: tuple[int, ...] = ()  # how many there are of each kind

    @property
    def spherical(self) -> bool:
        """Whether M is a multiple of the identity, so that tests need only sums of squares."""
        return not isinstance(self.meat, np.ndarray)

    def variances(self, directions: np.ndarray) -> np.ndarray:
        if isinstance(self.meat, np.ndarray):
            products = sparse_products.product(directions, self.meat)
            variances = np.vecdot(products, directions).clip(0)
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

    def df_of(self, directions: np.ndarray) -> np.ndarray:
        """The degrees of freedom of each one's t statistic."""
        return np.full(len(directions), float(self.df))

    def term_variances(self, fit: Regression) -> np.ndarray:
        if self.spherical:
            return self.meat * fit.solution.variances
        return self.variances(fit.root.high.T)

    def term_df(self, fit: Regression) -> np.ndarray:
        if self.spherical:
            return np.full(fit.equations.terms, float(self.df))
        return self.df_of(fit.root.high.T)

    def f_test(self, directions: np.ndarray, values: np.ndarray) -> FTest:
        """The Wald test that orthonormal `directions`, whose estimates are `values`, are zero.

        F is NaN where their covariance has no inverse, as with fewer clusters than directions.
        """
        return FTest(self._wald(directions, values), len(values), self.df)

    def _wald(self, directions: np.ndarray, values: np.ndarray) -> float:
        if len(values) and not isinstance(self.meat, np.ndarray) and self.meat > 0:
            return float(values @ values) / len(values) / self.meat
        if self.clusters and len(values) >= sum(self.clusters):
            return math.nan
        matrix = self.matrix(directions)
        if not len(values) or not np.isfinite(matrix).all():
            return math.nan
        if not matrix.any():
            return math.inf if values.any() else math.nan
        from scipy.linalg import lapack, solve_triangular

        limit = 1e-13 * matrix.diagonal().max()
        root, order, rank, _ = lapack.dpstrf(matrix.T, tol=limit, lower=True, overwrite_a=True)
        if rank < len(values):
            return math.nan
        return float(np.mean(solve_triangular(root, values[order - 1], lower=True) ** 2))

    def state(self) -> dict[str, Any]:
        """What a saved model keeps."""
        options = asdict(self.vcov)
        return {
            "kind": options.pop("kind"),
            "options": options,
            "description": self.description,
            "cluster_counts": self.clusters,
            "df": self.df,
            "meat": self.meat,
            "undefined": self.undefined,
        }
