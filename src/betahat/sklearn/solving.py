"""From training data or its moments to coefficients, by the route that suits their shape."""

from dataclasses import dataclass

import numpy as np

from betahat.estimators.attempts import attempts
from betahat.estimators.digits import warn_of_few_digits
from betahat.estimators.ols import least_squares, solve_in_float64
from betahat.selection.nonnegative import nonnegative
from betahat.selection.ridge_solver import RidgeEquations
from betahat.sklearn.iterative import iterate
from betahat.sklearn.training_data import TrainingData
from betahat.sklearn.wide import RowSpace
from betahat.sums.moments import Moments

_NARROW = 256  # columns that always go through X'X
_MOST_FACTORED = 2_000  # past this, sparse and positive problems are solved by iteration


@dataclass(frozen=True, slots=True)
class Coefficients:
    coef: np.ndarray  # targets x terms, after any intercept
    route: str
    moments: Moments | None = None  # of the columns, or on the route "XX'" of their row space
    iterations: int = 1


def from_rows(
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
    data = training.dataset()
    if not alphas.any():
        fits = least_squares(data, "min_norm")
        warn_of_few_digits(fits[0].solution.error.max())
        return Coefficients(np.array([fit.beta for fit in fits]), "X'X", fits[0].variables.moments)
    tries = (
        _ridge_if_accurate(cross_products.over(data.source), alphas, cross_products.exact)
        for cross_products in attempts(data, solve_in_float64)
    )
    return next(filter(None, tries))


def from_moments(moments: Moments, alphas: np.ndarray, positive: bool) -> Coefficients:
    """The coefficients from exact moments."""
    if not positive:
        solved = _ridge_if_accurate(moments, alphas, exact=True)
        assert solved is not None
        return solved
    ridge = RidgeEquations.of(moments)
    coef = np.empty((len(alphas), ridge.equations.terms))
    for target, alpha in enumerate(alphas.tolist()):
        equations, _, further = ridge.penalised(alpha)
        unit = ridge.coefficient_units(ridge.units.times(further))[target]
        coef[target] = unit * nonnegative(equations, ridge.intercept, target)
    return Coefficients(coef, "X'X", moments)


def _ridge_if_accurate(moments: Moments, alphas: np.ndarray, exact: bool) -> Coefficients | None:
    distinct = sorted(set(alphas.tolist()))
    path = RidgeEquations.of(moments).path_if_accurate(np.array(distinct), exact)
    if path is None:
        return None
    warn_of_few_digits(path.error.max())
    coef = path.coef[np.searchsorted(distinct, alphas), range(len(alphas))]
    return Coefficients(coef, "X'X", moments)
