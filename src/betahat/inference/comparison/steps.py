"""From the smallest fit to the largest: that each step is nested, and what it gains."""

import math
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from betahat.errors import BetahatError
from betahat.estimators.choice import fit_moments
from betahat.formula.matrix import by_name
from betahat.inference.comparison.by_moments import by_moments
from betahat.inference.comparison.by_rows import by_rows
from betahat.inference.increments import Increment
from betahat.inference.model import Model
from betahat.inference.vcov.classical import CLASSICAL

if TYPE_CHECKING:
    import pandas as pd

_ROUNDING = 1e-11  # relative; moments of the same rows agree far better than this


def compare(models: Sequence[Model]) -> "pd.DataFrame":
    """A row for each fit, with the test of what it adds to the one before."""
    import pandas as pd

    for model in models:
        model.fit.require_projection("compare()")
    models = sorted(models, key=lambda model: model.fit.parameters)
    steps: list[tuple[float, ...]] = [(math.nan,) * 4]
    for smaller, larger in pairwise(models):
        _check_same_data(smaller, larger)
        gain = _increment(smaller, larger)
        if not gain.df or not smaller.fit.residual_squares:  # what is left is rounding
            gain = replace(gain, squares=0.0)
        steps.append(_step(gain, larger, models[-1]))
    columns = {
        "df_resid": np.array([model.df_resid for model in models]),
        "rss": np.array([model.rss for model in models]),
        **dict(zip(("df", "sum_sq", "fstat", "pvalue"), np.array(steps).T, strict=True)),
    }
    return pd.DataFrame(columns, [model.design.formula for model in models], copy=False)


def _increment(smaller: Model, larger: Model) -> Increment:
    robust = not larger.covariance.spherical
    small, large = (
        {*zip(model.absorbed.names, model.absorbed.levels, strict=True), *model.design.slopes}
        if model.absorbed
        else set()
        for model in (smaller, larger)
    )
    if small == large and (gain := by_moments(smaller.fit, larger.fit, robust)):
        return gain
    if not small and not large:
        return by_rows(smaller, larger, robust)
    plain = [
        fit_moments(model.design, model.moments)[model.fit.response] for model in (smaller, larger)
    ]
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
    rss = (smaller.fit.residual_unit / larger.fit.residual_unit) ** 2 * smaller.fit.residual_squares
    return Increment(
        smaller.df_resid - larger.df_resid, max(rss - larger.fit.residual_squares, 0.0)
    )


def _step(gain: Increment, model: Model, largest: Model) -> tuple[float, ...]:
    """A robust test uses the fit's covariance; a classical one, as in R, the largest's sigma."""
    if model.covariance.vcov == CLASSICAL:
        squares = (model.fit.residual_unit / largest.fit.residual_unit) ** 2 * gain.squares
        test = Increment(gain.df, squares).test(CLASSICAL.of(largest.fit))
    else:
        test = gain.test(model.covariance)
    return gain.df, model.fit.residual_unit**2 * gain.squares, *test


def _check_same_data(first: Model, second: Model) -> None:
    pair = f"{first.design.formula!r} and {second.design.formula!r}"
    if first.nobs != second.nobs:
        raise BetahatError(
            f"{pair} were fitted to different rows: {first.nobs:,} and {second.nobs:,}. Drop the "
            "rows that either one lacks a value for, and fit both again."
        )
    weights = [
        (math.log(m.moments.gram.high[0, 0]) + 2 * m.moments.scaling.root_weight_unit.log)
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
    common = max((model.fit.response_unit for model in (first, second)), key=lambda unit: unit.log)
    means, spreads = [], []
    for model in (first, second):
        gram, scaling = model.moments.gram, model.moments.scaling
        at = len(gram) - model.moments.structure.responses + model.fit.response
        mean, unit = gram[0, at] / gram[0, 0], scaling.unit(at) / common
        variance = max(float((gram[at, at] / gram[0, 0] - mean * mean).high), 0.0)
        means.append(unit * (mean + scaling.working_shift[at]))
        spreads.append(unit * math.sqrt(variance))
    slack = _ROUNDING * max(spreads) + 1e-20 * abs(means[0].high)
    return bool(max(abs((means[0] - means[1]).high), abs(spreads[0] - spreads[1])) <= slack)
