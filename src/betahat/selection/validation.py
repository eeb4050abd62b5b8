"""Cross-validation from the moments of each fold.

A fold's training moments are those before it merged with those after it. Nothing is subtracted,
so a huge value in one fold leaves no trace in the fit that holds it out.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate
from typing import Any

import numpy as np

from betahat.data.dataset import Dataset
from betahat.data.design import Design
from betahat.data.fold import Source
from betahat.errors import BetahatError, is_whole, listing, warn
from betahat.estimators.attempts import attempts
from betahat.estimators.digits import warn_of_few_digits
from betahat.estimators.ols import solve_in_float64
from betahat.numerics.double import Double
from betahat.selection.folds import GivenFolds, SeededFolds, check_fold_count
from betahat.selection.ridge import (
    RidgeModels,
    as_penalties,
    for_other_rows,
    ridge_models,
    ridge_of,
)
from betahat.selection.ridge_solver import Path, Ridge, squared_errors
from betahat.selection.submodel import require_plain
from betahat.sums.equations import require_rows
from betahat.sums.layout import Layout, layout_of
from betahat.sums.moments import Moments
from betahat.sums.scaling import Scaling


@dataclass(frozen=True, eq=False)
class Validation:
    """One response's errors in the user's units. The first penalty is zero."""

    path: RidgeModels  # on all rows
    folds: list[str]
    sizes: np.ndarray  # rows in each fold
    errors: np.ndarray  # folds x penalties: the weighted mean squared error of held-out rows
    mse: np.ndarray  # over all rows
    se: np.ndarray
    best: int | None  # the penalty with the least error, where any has one
    dropped: dict[str, int]
    rule: SeededFolds | GivenFolds
    source: Source


def fold_rule(design: Design, folds: Any, seed: Any) -> SeededFolds | GivenFolds:
    """The design has a key if a column gives the folds."""
    if not is_whole(seed) or not 0 <= int(seed) < 2**64:
        raise BetahatError(f"seed={seed!r:.80} is not a whole number from 0 to 2**64 - 1.")
    if design.roles.fold is not None:
        return GivenFolds(design.roles.fold)
    if not is_whole(folds) or int(folds) < 2:
        raise BetahatError(
            f"folds={folds!r:.80} is not a whole number, two or more, nor the name of a column of "
            "fold labels. With X and y, the labels are an array."
        )
    check_fold_count(int(folds), len(design.structure.numerics))
    return SeededFolds(int(folds), int(seed))


def cross_validate(data: Dataset, rule: SeededFolds | GivenFolds, alphas: Any) -> list[Validation]:
    """One for each response, from a design that is not yet surveyed."""
    require_plain(data.design, "Cross-validation")
    given = as_penalties("alphas", 0 if alphas is None else alphas)
    penalties = np.append(0.0, given[given > 0])
    data = data.surveyed()
    design, source = data.design, data.source
    for cross_products in attempts(data, solve_in_float64):
        if fits := _fit(rule.run(source, cross_products), penalties, cross_products.exact):
            break
    assert fits is not None
    warn_of_few_digits(fits.error)
    if fits.gaps and not given.all():
        fold, terms = next(iter(fits.gaps.items()))
        warn(
            f"Least squares has no cross-validated error, so it is NaN: without fold {fold}, the "
            f"other rows cannot estimate {listing(terms)}. Merge rare levels, remove the term, or "
            "give a small penalty in alphas."
        )
    paths = ridge_models(design, fits.layout, fits.scaling, fits.ridge, fits.path, False)
    return [_summarise(fits, at, path, rule, source) for at, path in enumerate(paths)]


@dataclass(slots=True)
class _Fits:
    """In the working units of all rows together."""

    total: Moments
    layout: Layout
    scaling: Scaling
    ridge: Ridge
    path: Path
    folds: dict[str, Moments]
    losses: list[np.ndarray]  # for each fold, penalties x responses
    gaps: dict[str, list[str]]  # folds whose rows alone determine some terms
    error: float


def _fit(folds: dict[str, Moments], alphas: np.ndarray, exact: bool) -> _Fits | None:
    """None if the moments are not `exact`, and some fit needs them to be."""
    *earlier, total = accumulate(folds.values(), Moments.merge)
    require_rows(total)
    before = dict(zip(list(folds)[1:], earlier, strict=True))
    folds = {name: moments for name, moments in folds.items() if moments.nobs}
    if len(folds) < 2:
        raise BetahatError(
            "Every row that can be used is in one fold, and two are needed at least."
        )
    layout = layout_of(total)
    check_fold_count(len(folds), layout.size)
    whole, scaling = ridge_of(total, layout)
    if (path := whole.path_if_accurate(alphas, exact)) is None:
        return None
    fits = _Fits(total, layout, scaling, whole, path, folds, [], {}, 0.0)
    for name, training in _training(folds, before):
        ridge, scaling = ridge_of(training, layout)
        if (path := ridge.path_if_accurate(alphas, exact)) is None:
            return None
        losses = _held_out(ridge, scaling, path.beta, folds[name], total.scaling, layout)
        if exact and ridge.unpenalised.rank < whole.unpenalised.rank:
            lost, always = ({r.column for r in x.unpenalised.aliased} for x in (ridge, whole))
            fits.gaps[name] = [layout.names[column] for column in sorted(lost - always)]
            losses[0], path.error[0] = np.nan, 0
        fits.losses.insert(0, losses)
        fits.error = max(fits.error, path.error.max())
    return fits


def _training(
    folds: dict[str, Moments], before: dict[str, Moments]
) -> Iterator[tuple[str, Moments]]:
    """From the last fold to the first, the moments of all the others."""
    after = None
    for name in reversed(folds):
        yield name, reduce(Moments.merge, filter(None, (before.get(name), after)))
        after = folds[name] if after is None else folds[name].merge(after)


def _held_out(
    ridge: Ridge, scaling: Scaling, beta: Double, fold: Moments, total: Scaling, layout: Layout
) -> np.ndarray:
    """The fold's e'We under a fit in `units`, on the scale of the `total`."""
    scaling, beta = for_other_rows(ridge, scaling, beta)
    common = replace(total, shift=scaling.shift)
    exponents = ridge.exponents - common.scales[layout.numerics]
    beta = beta.ldexp(exponents[layout.terms :, None] - exponents[: layout.terms])
    return squared_errors(layout.gram(fold.rescaled(common)), beta)


def _summarise(
    fits: _Fits, response: int, path: RidgeModels, rule: SeededFolds | GivenFolds, source: Source
) -> Validation:
    total, losses = fits.total, np.array(fits.losses)[:, :, response]
    weights = np.array(
        [
            math.ldexp(m.gram.high[0, 0], m.scaling.weight_exponent - total.scaling.weight_exponent)
            for m in fits.folds.values()
        ]
    )
    errors, mse = losses / weights[:, None], losses.sum(0) / weights.sum()
    se = np.sqrt(weights @ (errors - mse) ** 2 / weights.sum() / (len(weights) - 1))
    best = None if np.isnan(mse).all() else int(np.nanargmin(mse))
    with np.errstate(over="ignore"):
        exponent = 2 * fits.ridge.exponents[fits.layout.terms + response]
        errors, mse, se = (np.ldexp(values, exponent) for values in (errors, mse, se))
    sizes = np.array([moments.nobs for moments in fits.folds.values()])
    dropped = dict(sorted(total.dropped.items()))
    return Validation(path, list(fits.folds), sizes, errors, mse, se, best, dropped, rule, source)
