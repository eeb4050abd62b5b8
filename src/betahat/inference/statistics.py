"""Information criteria, of one fit or of arrays of them. As in R, sigma counts as a parameter."""

from typing import Any


def aic(deviance: Any, parameters: Any) -> Any:
    """The deviance is -2 times the log-likelihood."""
    return deviance + 2 * (parameters + 1)


def bic(deviance: Any, parameters: Any, log_nobs: Any) -> Any:
    return deviance + (parameters + 1) * log_nobs
