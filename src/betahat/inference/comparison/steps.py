"""From the smallest fit to the largest: that each step is nested, and what it gains."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from betahat.errors import BetahatError
from betahat.estimators.ols import estimates
from betahat.formula.matrix import by_name
from betahat.inference.comparison.by_moments import by_moments
from betahat.inference.comparison.by_rows import by_rows
from betahat.inference.covariance import classical
from betahat.inference.increments import Increment
from betahat.inference.model import Model

if TYPE_CHECKING:
    import pandas as pd

_ROUNDING = 1e-11  # relative; moments of the same rows agree far better than this


def compare(models: Sequence[Model]) -> "pd.DataFrame":
    """A row for each fit, with the test of what it adds to the one before."""
    import pandas as pd

    for model in models:
        if model.instrumented:
            model.require_plain("compare()")
    models = sorted(models, key=lambda model: model.fit.parameters)
    steps: list[tuple[float, ...]] = [(math.nan,) * 4]
    for smaller, larger in pairwise(models):
        _check_same_data(smaller, larger)
        gain = _increment(smaller, larger)
        if not gain.df or not smaller.fit.rss:  # what is left is rounding
            gain = replace(gain, squares=0.0)
        steps.append(_step(gain, larger, models[-1]))
    columns = {
        "df_resid": np.array([model.df_resid for model in models]),
        "rss": np.array([model.rss for model in models]),
        **dict(zip(("df", "sum_sq", "fstat", "pvalue"), np.array(steps).T, strict=True)),
    }
    return pd.DataFrame(columns, [model.design.formula for model in models], copy=False)


def _increment(smaller: Model, larger: Model) -> Increment:
    robust = isinstance(larger.covariance.meat, np.ndarray)
    small, large = (
        set(zip(model.absorbed.names, model.absorbed.levels, strict=True))
        if model.absorbed
        else set()
        for model in (smaller, larger)
    )
    if small == large and (gain := by_moments(smaller.fit, larger.fit, robust)):
        return gain
    if not small and not large:
        return by_rows(smaller, larger, robust)
    plain = [estimates(model.moments)[model.fit.response] for model in (smaller, larger)]
    if not small < large or not by_moments(plain[0], plain[1], False):
        raise BetahatError(
            f"{larger.design.formula!r} does not have all the terms and effects of "
            f"{smaller.design.formula!r}. With absorbed effects, they must agree in name and value."
        )
    if robust:
        raise BetahatError(
            "Absorbed effects have no robust covariance to be tested with. Compare fits that have "
            "the same effects, or classical errors."
        )
    rss = math.ldexp(smaller.fit.rss, 2 * (smaller.residual_exponent - larger.residual_exponent))
    return Increment(smaller.df_resid - larger.df_resid, max(rss - larger.fit.rss, 0.0))


@np.errstate(over="ignore")
def _step(gain: Increment, model: Model, largest: Model) -> tuple[float, ...]:
    """A robust test uses the fit's covariance; a classical one, as in R, the largest's sigma."""
    if model.covariance.choice.kind == "iid":
        by = 2 * (model.residual_exponent - largest.residual_exponent)
        test = Increment(gain.df, math.ldexp(gain.squares, by)).test(classical(largest.fit))
    else:
        test = gain.test(model.covariance)
    return gain.df, float(np.ldexp(gain.squares, 2 * model.residual_exponent)), *test


def _check_same_data(first: Model, second: Model) -> None:
    pair = f"{first.design.formula!r} and {second.design.formula!r}"
    if first.nobs != second.nobs:
        raise BetahatError(
            f"{pair} were fitted to different rows: {first.nobs:,} and {second.nobs:,}. Drop the "
            "rows that either one lacks a value for, and fit both again."
        )
    weights = [
        (math.log(m.moments.gram.high[0, 0]) + m.moments.scaling.weight_exponent * math.log(2))
        for m in (first, second)
    ]
    logs = [model.moments.log_weights / model.nobs for model in (first, second)]
    if not all(math.isclose(*sums, rel_tol=1e-13, abs_tol=_ROUNDING) for sums in (weights, logs)):
        raise BetahatError(f"{pair} have different weights or rows. Fit both with the same ones.")
    if _offsets(first) != _offsets(second):
        same = first.response == second.response
    else:
        same = _same_response(first, second)
    if not same and first.response != second.response:
        raise BetahatError(
            f"{pair} have different responses, so their sums of squares cannot be compared."
        )
    if not same:
        raise BetahatError(
            f"{pair} were fitted to different rows: both have {first.nobs:,}, but {first.response} "
            "has other values in them. Drop the rows that either one lacks a value for, and fit "
            "both again."
        )


def _offsets(model: Model) -> set[str]:
    return set(by_name(model.design).parsed.offsets)


def _same_response(first: Model, second: Model) -> bool:
    """Whether its weighted mean and spread agree."""
    exponent = max(model.fit.response_exponent for model in (first, second))
    means, spreads = [], []
    for model in (first, second):
        gram, scaling = model.moments.gram, model.moments.scaling
        at = len(gram) - model.moments.structure.responses + model.fit.response
        mean, by = gram[0, at] / gram[0, 0], int(scaling.scales[at]) - exponent
        variance = max(float((gram[at, at] / gram[0, 0] - mean * mean).high), 0.0)
        means.append((mean + scaling.working_shift[at]).ldexp(by))
        spreads.append(math.ldexp(math.sqrt(variance), by))
    slack = _ROUNDING * max(spreads) + 1e-20 * abs(means[0].high)
    return bool(max(abs((means[0] - means[1]).high), abs(spreads[0] - spreads[1])) <= slack)
