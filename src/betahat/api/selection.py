"""`cross_validate`: the error on rows that the fit has not seen."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from betahat.api.arguments import Inputs, prepare, refuse_idle, refuse_unknown
from betahat.data.responses import by_own_rows
from betahat.errors import BetahatError
from betahat.results.by_response import ByResponse, one_or_several

if TYPE_CHECKING:
    from betahat.results.selection import CrossValidation


def cross_validate(
    formula: str | None = None,
    data: Any = None,
    folds: Any = 10,
    alphas: Any = None,
    seed: int = 0,
    *,
    X: Any = None,
    y: Any = None,
    intercept: bool = True,
    weights: Any = None,
    frequency: Any = None,
    subset: Any = None,
    panel: str | None = None,
    time: str | None = None,
    progress: bool | None = None,
    threads: int | None = None,
    **unknown: Any,
) -> CrossValidation | ByResponse[CrossValidation]:
    """Exact k-fold error for least squares and for each ridge penalty in `alphas`, in one pass.

    `folds` is their number, dealt by `seed`, or gives each row's fold: a column's name with a
    formula, an array with `X` and `y`. The other options are `ols`'s. Returns a CrossValidation,
    or a mapping of them by response.
    """
    from betahat.results.selection import CrossValidation
    from betahat.selection import validation

    refuse_unknown(unknown, cross_validate)
    labelled = isinstance(folds, str) if X is None else np.ndim(folds) == 1
    inputs = Inputs(formula, data, X, y, intercept, weights, frequency, progress, threads, subset)
    if X is not None and (panel is not None or time is not None):
        raise BetahatError("panel and time place the rows for a formula's lags. Leave them out.")
    fold = folds if labelled else None
    dataset, _ = prepare("cross_validate", inputs, fold, panel=panel, time=time)
    refuse_idle(dataset.design, panel, time)
    rule = validation.fold_rule(dataset.design, folds, seed)
    results = by_own_rows(dataset, lambda some: validation.cross_validate(some, rule, alphas))
    return one_or_several([CrossValidation(result) for result in results])
