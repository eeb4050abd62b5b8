"""Ordinary least squares that is exact, fast and works at any size."""

from betahat.api.comparison import compare
from betahat.api.groups import ols_by, rolling
from betahat.api.moments import moments
from betahat.api.regression import ols
from betahat.api.selection import cross_validate
from betahat.api.storage import load
from betahat.api.tables import table
from betahat.errors import BetahatError, BetahatWarning
from betahat.results.by_response import ByResponse
from betahat.results.estimates import Estimates
from betahat.results.fit import Fit
from betahat.results.groups import Groups
from betahat.results.moments import Moments
from betahat.results.windows import Windows
from betahat.sources import read, sql
from betahat.views.markup import Latex

__version__ = "0.1.0"

__all__ = [
    "BetahatError",
    "BetahatWarning",
    "ByResponse",
    "Estimates",
    "Fit",
    "Groups",
    "Latex",
    "Moments",
    "Windows",
    "compare",
    "cross_validate",
    "load",
    "moments",
    "ols",
    "ols_by",
    "read",
    "rolling",
    "sql",
    "table",
]
