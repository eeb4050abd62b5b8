"""Ordinary least squares that is exact, fast and works at any size."""

from betahat.api.regression import ols
from betahat.errors import BetahatError, BetahatWarning
from betahat.results.fit import Fit
from betahat.sources import read, sql

__all__ = [
    "BetahatError",
    "BetahatWarning",
    "Fit",
    "ols",
    "read",
    "sql",
]
