"""Cross-validation from the moments of each fold.

A fold's training moments are those before it merged with those after it. Nothing is subtracted,
so a huge value in one fold leaves no trace in the fit that holds it out. The fold's own moments G
then give its error, e'We = v'Gv with v = (-beta, 1).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np

from betahat.data.dataset import Dataset
from betahat.data.design import Design
from betahat.data.fold import Source
from betahat.errors import BetahatError, DataChanged, is_whole, listing, warn
from betahat.estimators.attempts import attempts
from betahat.estimators.digits import warn_of_few_digits
from betahat.estimators.ols import solve_in_float64
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import PROMISE
from betahat.selection.estimable import NO_ESTIMATE, EstimableProducts, training_equation
from betahat.selection.folds import GivenFolds, SeededFolds, check_fold_count
from betahat.selection.ridge import RidgeModels, as_penalties, ridge_models
from betahat.selection.ridge_solver import RidgeEquations, squared_errors
from betahat.selection.ridge_spectrum import RidgeSolutions
from betahat.sums.equations import require_rows
from betahat.sums.layout import layout_of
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
    """What puts rows in folds: the design's column of folds if it has one, and else a seed."""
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
    data.design.require_plain("Cross-validation")
    given = as_penalties("alphas", 0 if alphas is None else alphas)
    penalties, data = np.append(0.0, given[given > 0]), data.surveyed()
    if data.structure.factors and not data.source.replayable:
        data = data.kept()  # a rare level takes a second pass
    for cross_products in attempts(data, solve_in_float64):
        fits = _fit_folds(rule.run(data.source, cross_products), penalties, cross_products.exact)
        if fits and fits.error < PROMISE:
            break
    assert fits is not None
    warn_of_few_digits(fits.error)
    if fits.deficient and not _leave_out_inestimable(fits, data, rule):
        for name in fits.deficient:
            fits.losses[name][0] = np.nan
        if not given.all():
            warn(
                f"Least squares has no cross-validated error, so it is NaN: {fits.deficiency}. "
                "Remove terms, or give a small penalty in alphas."
            )
    paths = ridge_models(data.design, fits.whole, penalties, fits.path, single=False)
    return [_summarise(fits, at, path, rule, data.source) for at, path in enumerate(paths)]


class _TrainingFit(NamedTuple):
    moments: Moments
    ridge: RidgeEquations
    beta: Double


@dataclass(slots=True)
class _FoldFits:
    """In the working units of all rows together."""

    total: Moments
    whole: RidgeEquations
    path: RidgeSolutions  # on all rows
    folds: dict[str, Moments]  # of the rows that are scored
    losses: dict[str, np.ndarray]  # each fold's e'We when held out, penalties x responses
    deficient: dict[str, _TrainingFit]  # without each fold that alone determines some term
    error: float  # the largest of any training fit

    @property
    def deficiency(self) -> str:
        fold, fit = next(iter(self.deficient.items()))
        lost, always = ({r.column for r in x.unpenalised.aliased} for x in (fit.ridge, self.whole))
        terms = listing(self.whole.layout.names[column] for column in sorted(lost - always))
        return f"without fold {fold}, the other rows cannot estimate {terms}"


def _fit_folds(folds: dict[str, Moments], alphas: np.ndarray, exact: bool) -> _FoldFits | None:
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
    whole = RidgeEquations.of(total, layout)
    if (path := whole.path_if_accurate(alphas, exact)) is None:
        return None
    fits = _FoldFits(total, whole, path, folds, {}, {}, 0.0)
    for name, training in _training(folds, before):
        ridge = RidgeEquations.of(training, layout)
        if (path := ridge.path_if_accurate(alphas, exact)) is None:
            return None
        fits.losses[name] = _held_out(ridge, path.beta, folds[name], total.scaling)
        if exact and ridge.unpenalised.rank < whole.unpenalised.rank:
            fits.deficient[name] = _TrainingFit(training, ridge, path.beta)
        fits.error = max(fits.error, path.error.max())
    return fits


def _leave_out_inestimable(fits: _FoldFits, data: Dataset, rule: SeededFolds | GivenFolds) -> bool:
    """Whether the folds could be scored again without the rows that least squares cannot predict.

    Every penalty loses those rows, so that all are compared on the same ones. That is not done
    where they are the majority, as with more terms than rows.
    """
    if not data.source.replayable:
        return False
    trained = fits.deficient.values()
    equations = tuple(training_equation(data.design, fit.moments, fit.ridge) for fit in trained)
    scored = rule.run(data.source, EstimableProducts(data.design, True, data.size, None, equations))
    if any(
        scored[n].nobs != fold.nobs for n, fold in fits.folds.items() if n not in fits.deficient
    ):
        raise DataChanged
    lacking = fits.total.nobs - sum(fold.nobs for fold in scored.values())
    if 2 * lacking > fits.total.nobs or sum(fold.nobs > 0 for fold in scored.values()) < 2:
        return False
    for name, fit in fits.deficient.items():
        if scored[name].nobs:
            fits.folds[name] = scored[name]
            fits.losses[name] = _held_out(fit.ridge, fit.beta, scored[name], fits.total.scaling)
        else:
            del fits.folds[name]
    warn(
        f"{lacking:,} of the rows have no estimate when held out, and are left out of the errors: "
        f"{fits.deficiency}. Merge rare levels to score them."
    )
    return True


def _training(
    folds: dict[str, Moments], before: dict[str, Moments]
) -> Iterator[tuple[str, Moments]]:
    """From the last fold to the first, the moments of all the others."""
    after = None
    for name in reversed(folds):
        yield name, reduce(Moments.merge, filter(None, (before.get(name), after)))
        after = folds[name] if after is None else folds[name].merge(after)


def _held_out(ridge: RidgeEquations, beta: Double, fold: Moments, total: Scaling) -> np.ndarray:
    """The fold's e'We under a training fit, in the units of the `total`."""
    scaling, beta = ridge.for_other_rows(beta)
    gram = ridge.layout.gram(fold.rescaled(replace(total, shift=scaling.shift)))
    conversion = ridge.coefficient_units(ridge.units / total.unit(ridge.layout.numerics))
    return squared_errors(gram, conversion * beta)


def _summarise(
    fits: _FoldFits,
    response: int,
    path: RidgeModels,
    rule: SeededFolds | GivenFolds,
    source: Source,
) -> Validation:
    losses = np.array([fits.losses[name][:, response] for name in fits.folds])
    folds = fits.folds.values()
    common = fits.total.scaling.root_weight_unit
    weights = np.array(
        [(m.scaling.root_weight_unit / common) ** 2 * m.gram.high[0, 0] for m in folds]
    )
    errors, mse = losses / weights[:, None], losses.sum(0) / weights.sum()
    se = np.sqrt(weights @ (errors - mse) ** 2 / weights.sum() / (len(weights) - 1))
    best = None if np.isnan(mse).all() else int(np.nanargmin(mse))
    squared = fits.whole.units[fits.whole.layout.terms + response] ** 2
    errors, mse, se = squared * errors, squared * mse, squared * se
    sizes = np.array([moments.nobs for moments in folds])
    lacking = fits.total.nobs - int(sizes.sum())
    dropped = dict(sorted(fits.total.dropped.items())) | ({NO_ESTIMATE: lacking} if lacking else {})
    return Validation(path, list(fits.folds), sizes, errors, mse, se, best, dropped, rule, source)
