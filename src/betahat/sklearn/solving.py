"""From training data or its moments to coefficients, by the route that suits their shape."""

from dataclasses import dataclass

import numpy as np

from betahat.estimators.attempts import attempts
from betahat.estimators.digits import warn_of_few_digits
from betahat.estimators.ols import least_squares, solve_in_float64
from betahat.selection.nonnegative import nonnegative
from betahat.selection.ridge import ridge_of
from betahat.sklearn.iterative import iterate
from betahat.sklearn.training_data import TrainingData
from betahat.sklearn.wide import RowSpace
from betahat.sums.equations import require_rows
from betahat.sums.layout import layout_of
from betahat.sums.moments import Moments

_NARROW = 256  # columns that always go through X'X
_MOST_FACTORED = 2_000  # past this, sparse and positive problems are solved by iteration


@dataclass(frozen=True, slots=True)
class Coefficients:
    coef: np.ndarray  # targets x terms, after any intercept
    route: str
    moments: Moments | None = None  # of the columns, or on the route "XX'" of their row space
    iterations: int = 1


def solve_problem(
    training: TrainingData, alphas: np.ndarray, positive: bool, estimator: str
) -> Coefficients:
    """`alphas` has a penalty for each target."""
    rows, columns = training.X.shape
    wide = columns > max(_NARROW, 2 * rows) and not positive
    large = (rows if wide else columns) > _MOST_FACTORED and (training.is_sparse or positive)
    if large or wide:
        training.refuse_not_finite(estimator)
    if large:
        coef, iterations = iterate(training, alphas, positive)
        return Coefficients(coef, "iterative", None, iterations)
    if wide:
        space = RowSpace(training)
        solved = from_moments(space.moments, alphas, False)
        return Coefficients(space.coefficients(solved.coef), "XX'", space.moments)
    if positive or training.is_sparse:
        return from_moments(training.exact_moments(), alphas, positive)
    data = training.opened()
    if not alphas.any():
        fits = least_squares(data, "min_norm")
        warn_of_few_digits(fits[0].solution.error.max())
        return Coefficients(np.array([fit.beta for fit in fits]), "X'X", fits[0].variables.moments)
    for cross_products in attempts(data, solve_in_float64):
        if found := _penalised(cross_products.over(data.source), alphas, cross_products.exact):
            break
    assert found is not None
    return found


def from_moments(moments: Moments, alphas: np.ndarray, positive: bool) -> Coefficients:
    if not positive:
        solved = _penalised(moments, alphas, True)
        assert solved is not None
        return solved
    require_rows(moments)
    ridge, _ = ridge_of(moments, layout_of(moments))
    coef = np.empty((len(alphas), ridge.equations.terms))
    for target, alpha in enumerate(alphas.tolist()):
        equations, _, scales = ridge.penalised(alpha)
        found = nonnegative(equations, ridge.intercept, target)
        coef[target] = ridge.in_original_units(found, scales)[target]
    return Coefficients(coef, "X'X", moments)


def _penalised(moments: Moments, alphas: np.ndarray, final: bool) -> Coefficients | None:
    require_rows(moments)
    distinct = sorted(set(alphas.tolist()))
    path = ridge_of(moments, layout_of(moments))[0].path_if_accurate(np.array(distinct), final)
    if path is None:
        return None
    warn_of_few_digits(path.error.max())
    return Coefficients(
        path.coef[np.searchsorted(distinct, alphas), range(len(alphas))], "X'X", moments
    )
