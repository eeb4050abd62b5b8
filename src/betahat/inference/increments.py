"""What some columns add to others: a sum of squares, and the F test that it is only noise."""

import math
from dataclasses import dataclass

import numpy as np

from betahat.estimators.linear_fit import LinearFit
from betahat.inference.covariance import Covariance
from betahat.inference.distributions import f_pvalue
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import NormalEquations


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


def between(fit: LinearFit, gap: Double, df: int, directions: np.ndarray | None) -> Increment:
    """From the difference of two nested fits, as one row that combines the estimate's terms."""
    products = times_gram(fit.equations, gap, slice(gap.shape[1]))
    squares = max(float((products * gap).T.sum().high[0]), 0.0)
    if directions is None:
        return Increment(df, squares)
    return Increment(df, squares, (directions, directions @ whitened(fit, gap)[0]))


def times_gram(
    equations: NormalEquations, combinations: Double, columns: slice | list[int]
) -> Double:
    """The products of combinations of the system's leading columns with some of its columns."""
    width = combinations.shape[1]
    return combinations.balanced_product(
        equations.gram[:width, columns], equations.gram.balance()[:width]
    )


def whitened(fit: LinearFit, combinations: Double) -> np.ndarray:
    """Combinations of the system's leading columns, projected onto the whitened basis."""
    equations, whitener = fit.equations, fit.solution.whitener
    if fit.magnification < 300 and len(combinations) > 1:
        gram = equations.gram.high[: combinations.shape[1], : equations.terms]
        return combinations.high @ gram @ whitener.high.T
    products = times_gram(equations, combinations, slice(equations.terms))
    balance = equations.gram.balance()[: equations.terms]
    return (products.ldexp(-balance) @ whitener.ldexp(balance).T).high


def effects_of(fit: LinearFit, whitener: Double, shifted: bool = True) -> Double:
    """The response's coordinates along each row of a whitener.

    Its shift moves only those along rows that are not orthogonal to the constant.
    """
    equations, response = fit.equations, fit.response_column
    effects = times_gram(equations, whitener, [response])[:, 0]
    if shifted or equations.constant_column is None or equations.shift is None:
        return effects
    return (
        effects
        + times_gram(equations, whitener, [equations.constant_column])[:, 0]
        * equations.shift[response]
    )
