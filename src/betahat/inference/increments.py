"""What some columns add to others: a sum of squares, and the F test that it is only noise."""

import math
from dataclasses import dataclass

import numpy as np

from betahat.estimators.linear_fit import LinearFit
from betahat.inference.vcov.covariance import Covariance, FTest
from betahat.numerics.double import Double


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
        if not np.any(covariance.meat) and not covariance.noise:
            test = FTest(math.inf if self.squares else math.nan, self.df, covariance.df)
        elif covariance.spherical:
            test = FTest(self.squares / self.df / float(covariance.meat), self.df, covariance.df)
        else:
            assert self.along is not None
            test = covariance.f_test(*self.along)
        return test.statistic, test.pvalue


def between(fit: LinearFit, gap: Double, df: int, directions: np.ndarray | None) -> Increment:
    """From the difference of two nested fits, as one row that combines the fit's terms."""
    products = fit.equations.times(gap, slice(gap.shape[1]))
    squares = max(float((products * gap).T.sum().high[0]), 0.0)
    if directions is None:
        return Increment(df, squares)
    return Increment(df, squares, (directions, directions @ fit.whitened(gap)[0]))
