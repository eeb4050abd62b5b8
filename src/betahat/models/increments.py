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
    directions: np.ndarray | None = None  # orthonormal and whitened; a robust test needs them

    def test(self, covariance: Covariance, effects: np.ndarray) -> tuple[float, float]:
        """F and its p-value. `effects` is the response in the whitened basis."""
        if not self.df:
            return math.nan, math.nan
        if isinstance(covariance.meat, np.ndarray):
            assert self.directions is not None
            fstat = covariance.wald(self.directions, self.directions @ effects)
        elif covariance.meat == 0:
            fstat = math.inf if self.squares else math.nan
        else:
            fstat = self.squares / self.df / covariance.meat
        return fstat, f_pvalue(fstat, self.df, covariance.df)


def times_gram(system: System, combinations: Double, columns: slice = slice(None)) -> Double:
    """The products of combinations of the system's leading columns with some of its columns."""
    width = combinations.shape[1]
    balance = np.frexp(np.sqrt(system.gram.high.diagonal()[:width]))[1]
    return combinations.ldexp(balance) @ system.gram[:width, columns].ldexp(-balance[:, None])


def whitened(estimate: Estimate, combinations: Double) -> np.ndarray:
    """Combinations of the system's leading columns, projected onto the whitened basis."""
    system, whitener = estimate.system, estimate.solution.whitener
    if estimate.solution.magnification < 300 and len(combinations) > 1:
        gram = system.gram.high[: combinations.shape[1], : system.terms]
        return combinations.high @ gram @ whitener.high.T
    products = times_gram(system, combinations, slice(system.terms))
    balance = np.frexp(np.sqrt(system.gram.high.diagonal()[: system.terms]))[1]
    return (products.ldexp(-balance) @ whitener.ldexp(balance).T).high


def effects_of(system: System, whitener: Double, response: int) -> Double:
    """The response's coordinates along each row of a whitener."""
    return times_gram(system, whitener, slice(response, response + 1))[:, 0]
