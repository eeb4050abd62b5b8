"""What every covariance has in common.

    Cov(beta) = (X'WX)^-1 [meat] (X'WX)^-1

In the whitened basis the bread is the identity, so a covariance is only its meat M there, and that
of the coefficients is R'MR for the fit's root R.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import KW_ONLY, asdict, dataclass, field, fields, replace
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from betahat.codec import Entry
from betahat.data.dataset import Dataset
from betahat.data.design import Roles
from betahat.errors import BetahatError, Option
from betahat.estimators.regression import Regression
from betahat.inference.distributions import f_pvalue
from betahat.numerics import sparse_products, tuning

_MOVED = 1e-8  # share of a direction along a row of leverage one that makes it undefined
_SCORE_NOISE = 1e-20  # of the classical variance: the square of what residuals may be wrong by
_CANCELLED = 1e-12  # of it too: what rounding leaves of a meat whose terms have both signs
_NO_ROLES = Roles()


class Failure(NamedTuple):
    """A reason why a variance is no estimate."""

    topic: str
    why: str


_NEGATIVE = Failure(
    "Negative variance",
    "the estimate of its variance is negative. That happens with few clusters, or a wide cutoff.",
)
_ONLY_NOISE = Failure(
    "Zero variance",
    "its scores cancel, so the estimate of its variance is zero whatever the data. That happens "
    "where a term is constant within clusters and rests on one of them, on a single row, or on "
    "places that are all within the cutoff of each other.",
)


@dataclass(frozen=True)
class Vcov(ABC):
    """A kind of covariance. Its other fields are the options of `ols` that it takes."""

    KINDS: ClassVar[tuple[str, ...]]  # the values of `vcov` that choose this class
    needs_rows: ClassVar[bool] = True

    kind: str

    @classmethod
    def option_names(cls) -> list[str]:
        return [each.name for each in fields(cls)][1:]

    @property
    def label(self) -> str:
        """A few words for a table."""
        return self.kind

    @property
    def clustered_by(self) -> tuple[str, ...]:
        return self.with_its_columns(_NO_ROLES).cluster

    @property
    def indefinite(self) -> bool:
        """Whether its meat is no sum of squares, and so may have negative eigenvalues."""
        return False

    @property
    def unadjusted(self) -> "Vcov":
        """The kind whose meat is of the scores as they are, but for one `correction`."""
        return self

    def with_its_columns(self, roles: Roles) -> Roles:
        """`roles`, with the columns that this covariance reads in place of any other's."""
        changed = {
            name: own
            for name in Roles.OF_COVARIANCES
            if (own := getattr(self, name, getattr(_NO_ROLES, name))) != getattr(roles, name)
        }
        return replace(roles, **changed) if changed else roles

    def check(self, data: Dataset) -> None:  # noqa: B027
        """Refuse a design or a source that it cannot serve, before any row is read."""

    def require_hat_matrix(self, data: Dataset, instead: str) -> None:
        if data.design.roles.method == "liml":
            cause = f"{self.kind} needs leverages, and LIML, which is no projection, has none. Use "
            raise BetahatError(cause, Option("vcov", instead), ".")

    def of(self, fit: Regression) -> "Covariance":
        if self.needs_rows:
            fit.variables.data(f"The {self.kind} covariance")
            if fit.df_resid < 1:
                return Covariance(
                    self, f"{self.kind} (no residual degrees of freedom)", 0, math.nan
                )
        return self._finished(self.estimate(fit), fit)

    def of_each(self, fits: Sequence[Regression]) -> list["Covariance"]:
        """For the responses of one solution, from one pass where they can share it."""
        shared = self.shares_a_pass and len(fits) > tuning.RESPONSES_IN_A_PASS
        if not shared or fits[0].df_resid < 1 or not fits[0].rank or fits[0].whitening.many_levels:
            return [self.of(fit) for fit in fits]
        return list(map(self._finished, self.estimate_each(fits), fits))

    def _finished(self, found: "Covariance", fit: Regression) -> "Covariance":
        return (found.repaired() if self.indefinite else found).with_noise_of(fit)

    @property
    def shares_a_pass(self) -> bool:
        """Whether `estimate_each` reads the rows once for many responses."""
        return False

    def estimate_each(self, fits: Sequence[Regression]) -> list["Covariance"]:
        return [self.estimate(fit) for fit in fits]

    @abstractmethod
    def estimate(self, fit: Regression) -> "Covariance":
        """For a fit that has its rows and residual degrees of freedom."""

    def state(self) -> dict[str, Any]:
        options = asdict(self)
        return {"kind": options.pop("kind"), "options": options}

    def restore(self, entry: Entry, fit: Regression) -> "Covariance":
        """The inverse of `Covariance.state`."""
        rank, meat = fit.rank, entry["meat"]
        meat.require(meat.value != 0 or not fit.residual_squares)
        undefined, removed, outlying = (
            _whitened_rows(entry[name], rank) for name in ("undefined", "removed", "outlying")
        )
        return Covariance(
            self,
            entry["description"].text(),
            entry["df"].whole(min(fit.df_resid, 0), fit.nobs),
            meat.array(rank, rank)
            if isinstance(meat.value, dict)
            else meat.number(0, finite=False),
            undefined,
            tuple(entry["cluster_counts"].wholes().tolist()),
            removed=removed,
            outlying=outlying,
            few_clusters={
                term.whole(0, fit.equations.terms - 1): count.number(0)
                for term, count in (pair.items(2) for pair in entry["few_clusters"].items())
            },
        ).with_noise_of(fit)


def _whitened_rows(entry: Entry, rank: int) -> np.ndarray | None:
    return entry.array(entry["shape"].items(2)[0].whole(1, 2 * rank), rank) if entry.given else None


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
    _: KW_ONLY
    correction: float = 1.0  # the small-sample factor that is in the meat
    removed: np.ndarray | None = None  # N, where M less N'N is the meat before its repair
    # Rows A, where M is meat + A'A: scores so large that adding them would round the others away.
    outlying: np.ndarray | None = None
    # The terms that rest on too few clusters for this covariance, with the effective number.
    few_clusters: dict[int, float] = field(default_factory=dict)
    rounding: float = 0.0  # of M's entries, against the roots of its diagonal
    noise: float = 0.0  # the variance that rounding in the residuals gives a unit direction

    def repaired(self) -> Self:
        """With the negative eigenvalues of the meat set to zero (Cameron, Gelbach and Miller 2011).

        In the whitened basis, the result does not depend on the units of any column.
        """
        sizes, axes = np.linalg.eigh(np.asarray(self.meat))
        if not (negative := sizes < -1e-12 * sizes.max(initial=0)).any():
            return self
        removed = (axes[:, negative] * np.sqrt(-sizes[negative])).T
        return replace(self, meat=(axes * sizes.clip(0)) @ axes.T, removed=removed)

    def with_noise_of(self, fit: Regression) -> Self:
        """Knowing how small a variance is only rounding. In a perfect fit, zero is the truth."""
        if self.spherical or not fit.residual_squares:
            return self
        whitening = fit.score_whitening
        rounding = 1e-15 * max(100, whitening.magnification**2 * whitening.many_levels)
        share = _CANCELLED if self.vcov.indefinite else _SCORE_NOISE
        return replace(self, rounding=rounding, noise=share * fit.residual_variance)

    @property
    def spherical(self) -> bool:
        """Whether M is a multiple of the identity, so that tests need only sums of squares."""
        return not isinstance(self.meat, np.ndarray)

    def variances(self, directions: np.ndarray) -> np.ndarray:
        """NaN where there is no estimate."""
        variances = self._variances(directions)
        variances[self._unknown(directions, variances)] = np.nan
        return variances

    def _variances(self, directions: np.ndarray) -> np.ndarray:
        if not isinstance(self.meat, np.ndarray):
            return self.meat * np.vecdot(directions, directions)
        moved = sparse_products.product(directions, self.meat)
        variances = np.maximum(np.vecdot(moved, directions), 0.0)
        if self.outlying is not None:
            variances += np.square(directions @ self.outlying.T).sum(1)
        return variances

    def matrix(self, directions: np.ndarray) -> np.ndarray:
        """Their whole covariance matrix."""
        if isinstance(self.meat, np.ndarray):
            matrix = sparse_products.sandwich(directions, self.meat)
        else:
            matrix = self.meat * sparse_products.product(directions, directions.T)
        if self.outlying is not None:
            moves = directions @ self.outlying.T
            matrix += moves @ moves.T
        unknown = self._unknown(directions, matrix.diagonal())
        matrix[unknown] = matrix[:, unknown] = np.nan
        return (matrix + matrix.T) / 2

    def unrepaired(self, directions: np.ndarray) -> np.ndarray:
        """Their covariance matrix as it was estimated, and so quadratic in the residuals."""
        matrix = replace(self, noise=0.0).matrix(directions)
        if self.removed is not None:
            matrix -= (directions @ self.removed.T) @ (self.removed @ directions.T)
        return matrix

    def failures(self, directions: np.ndarray) -> dict[Failure, np.ndarray]:
        """Which of them have a variance that is negative, and which one that is only rounding."""
        negative, noisy = self._failures(directions, self._variances(directions))
        alone = self._of_leverage_one(directions)
        return {_NEGATIVE: negative, _ONLY_NOISE: noisy & ~negative & ~alone}

    def _failures(self, directions: np.ndarray, variances: np.ndarray) -> tuple[np.ndarray, ...]:
        if not self.noise:
            return (np.zeros(len(directions), bool),) * 2
        sizes = np.sqrt(np.abs(np.asarray(self.meat).diagonal()))
        if self.removed is not None:
            variances = variances - np.square(directions @ self.removed.T).sum(1)
            sizes = np.hypot(sizes, np.linalg.norm(self.removed, axis=0))
        bound = self.rounding * (np.abs(directions) @ sizes) ** 2
        bound += self.noise * np.vecdot(directions, directions)
        return variances < -bound, variances < bound

    def _of_leverage_one(self, directions: np.ndarray) -> np.ndarray:
        if self.undefined is None:
            return np.zeros(len(directions), bool)
        moves = np.abs(directions @ self.undefined.T).max(1)
        return moves > _MOVED * np.linalg.norm(directions, axis=1)

    def _unknown(self, directions: np.ndarray, variances: np.ndarray) -> np.ndarray:
        return self._of_leverage_one(directions) | self._failures(directions, variances)[1]

    def df_of(self, directions: np.ndarray) -> np.ndarray:
        """The degrees of freedom of each one's t statistic."""
        return np.full(len(directions), float(self.df))

    def term_variances(self, fit: Regression) -> np.ndarray:
        if self.spherical:
            return self.meat * fit.solution.variances
        return self.variances(fit.term_directions)

    def term_df(self, fit: Regression) -> np.ndarray:
        if self.spherical:
            return np.full(fit.equations.terms, float(self.df))
        return self.df_of(fit.term_directions)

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
        if self.outlying is not None and len(values):
            # Turned so that each outlying score swamps one direction, and no more.
            turn = np.linalg.svd(directions @ self.outlying.T)[0].T
            directions, values = turn @ directions, turn @ values
        matrix = self.matrix(directions)
        if not len(values) or not np.isfinite(matrix).all():
            return math.nan
        if not matrix.any():
            return math.inf if values.any() else math.nan
        from scipy.linalg import lapack, solve_triangular

        limit = 1e-13 * replace(self, outlying=None)._variances(directions).max()
        root, order, rank, _ = lapack.dpstrf(matrix.T, tol=limit, lower=True, overwrite_a=True)
        if rank < len(values):
            return math.nan
        return float(np.mean(solve_triangular(root, values[order - 1], lower=True) ** 2))

    def state(self) -> dict[str, Any]:
        """What a saved model keeps."""
        return {
            **self.vcov.state(),
            "description": self.description,
            "cluster_counts": self.clusters,
            "df": self.df,
            "meat": self.meat,
            "undefined": self.undefined,
            "removed": self.removed,
            "outlying": self.outlying,
            "few_clusters": list(self.few_clusters.items()),
        }
