"""What some columns add to others: a sum of squares, and the F test that it is only noise."""

import math
from dataclasses import dataclass

import numpy as np

from betahat.core.estimate import Estimate
from betahat.inference.covariance import Covariance
from betahat.inference.distributions import f_pvalue
from betahat.numerics.double import Double
from betahat.numerics.system import System


@dataclass(frozen=True, slots=True)
class Increment:
    df: int
    squares: float  # in working units
    # For a robust test: the new directions, orthonormal and whitened, and the fit along them.
    along: tuple[np.ndarray, np.ndarray] | None = None

    def test(self, covariance: Covariance) -> tuple[float, float]:
        """F and its p-value."""
        if not self.df:
            return math.nan, math.nan
        if not np.any(covariance.meat):
            fstat = math.inf if self.squares else math.nan
        elif isinstance(covariance.meat, np.ndarray):
            assert self.along is not None
            fstat = covariance.wald(*self.along)
        else:
            fstat = self.squares / self.df / covariance.meat
        return fstat, f_pvalue(fstat, self.df, covariance.df)


def between(estimate: Estimate, gap: Double, df: int, directions: np.ndarray | None) -> Increment:
    """From the difference of two nested fits, as one row that combines the estimate's terms."""
    products = times_gram(estimate.system, gap, slice(gap.shape[1]))
    squares = max(float((products * gap).T.sum().high[0]), 0.0)
    if directions is None:
        return Increment(df, squares)
    return Increment(df, squares, (directions, directions @ whitened(estimate, gap)[0]))


def times_gram(system: System, combinations: Double, columns: slice | list[int]) -> Double:
    """The products of combinations of the system's leading columns with some of its columns."""
    width = combinations.shape[1]
    return combinations.balanced_product(
        system.gram[:width, columns], system.gram.balance()[:width]
    )


def whitened(estimate: Estimate, combinations: Double) -> np.ndarray:
    """Combinations of the system's leading columns, projected onto the whitened basis."""
    system, whitener = estimate.system, estimate.solution.whitener
    if estimate.magnification < 300 and len(combinations) > 1:
        gram = system.gram.high[: combinations.shape[1], : system.terms]
        return combinations.high @ gram @ whitener.high.T
    products = times_gram(system, combinations, slice(system.terms))
    balance = system.gram.balance()[: system.terms]
    return (products.ldexp(-balance) @ whitener.ldexp(balance).T).high


def effects_of(estimate: Estimate, whitener: Double, shifted: bool = True) -> Double:
    """The response's coordinates along each row of a whitener.

    Its shift moves only those along rows that are not orthogonal to the constant.
    """
    system, response = estimate.system, estimate.response_column
    effects = times_gram(system, whitener, [response])[:, 0]
    if shifted or system.anchor is None or system.lift is None:
        return effects
    return effects + times_gram(system, whitener, [system.anchor])[:, 0] * system.lift[response]
