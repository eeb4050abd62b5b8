"""`moments`: one pass over some rows, to add to others and to fit later."""

from typing import Any

from betahat.api.arguments import Inputs, prepare, refuse_unknown
from betahat.errors import BetahatError
from betahat.inference.updating import measure
from betahat.inference.vcov import OPTIONS
from betahat.results.moments import Moments


def moments(
    formula: str | None = None,
    data: Any = None,
    *,
    X: Any = None,
    y: Any = None,
    intercept: bool = True,
    weights: Any = None,
    frequency: Any = None,
    subset: Any = None,
    progress: bool | None = None,
    threads: int | None = None,
    **unknown: Any,
) -> Moments:
    """The exact cross-products of a formula's columns, or of `X` and `y`. Options are `ols`'s.

    Moments of different rows add with `+`, and `fit()` then equals one fit on all of them.
    """
    if unknown.keys() & {"panel", "time"}:
        raise BetahatError(
            "Moments take no panel or time: a lag or a robust covariance needs rows of the other "
            "parts. Call ols on all the data, as a list or folder of parts."
        )
    if unknown.keys() & {"vcov", *OPTIONS}:
        raise BetahatError(
            "Moments give the classical covariance only: a robust one needs each row's residual. "
            "Call ols on all the data, as a list or folder of parts."
        )
    refuse_unknown(unknown, moments)
    inputs = Inputs(formula, data, X, y, intercept, weights, frequency, progress, threads, subset)
    return Moments(measure(prepare("moments", inputs)[0]))
