"""From training data or its moments to coefficients, by the route that suits their shape."""

from collections.abc import Callable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from betahat.data.structure import Structure
from betahat.estimators.attempts import attempts
from betahat.estimators.digits import warn_of_few_digits
from betahat.numerics import tuning
from betahat.numerics.normal_equations import PROMISE, NormalEquations
from betahat.numerics.products import COMPENSATED_ROUNDING
from betahat.selection.nonnegative import nonnegative
from betahat.selection.ridge_solver import RidgeEquations
from betahat.sklearn.iterative import iterate
from betahat.sklearn.relations import FastSolution, made_to_obey, solve_fast
from betahat.sklearn.training_data import TrainingData
from betahat.sklearn.wide import RowSpace
from betahat.sources.blas import same_bits
from betahat.sums.bordered import bordered_moments
from betahat.sums.moments import Moments

_NARROW = 256  # columns that always go through X'X
_MOST_FACTORED = 2_000  # past this, sparse and positive problems are solved by iteration
_FEWEST_STEPS, _MOST_STEPS = 100, 1_000  # of conjugate gradients, before they are given up
_PLAINLY_APART = 1e5  # a magnification that no duplicate in float32 leaves


@dataclass(frozen=True, slots=True)
class Coefficients:
    coef: np.ndarray  # targets x terms, after any intercept
    route: str
    moments: Moments | None = None  # of the columns, or on the route "XX'" of their row space
    iterations: int = 1
    deferred: Callable[[], Moments] | None = None  # makes the moments, once they are wanted
    related: bool = False  # the moments include fast ones that were made to obey relations

    def with_moments(self) -> "Coefficients":
        if self.deferred is None:
            return self
        return replace(self, moments=self.deferred(), deferred=None)

    def with_rows(self, later: Moments, alphas: np.ndarray, positive: bool) -> "Coefficients":
        """Of the earlier rows and these. The moments must have been made."""
        assert self.moments is not None
        merged = replace(self, moments=self.moments.merge(later), iterations=1, route="X'X")
        return replace(merged, coef=from_moments(merged.for_solving(), alphas, positive).coef)

    def for_solving(self) -> Moments:
        """Fast moments that obey their relations are the exact ones of rows that hardly differ.

        None of their rounding lies along a relation, so it cannot hide a later row that breaks one.
        """
        assert self.moments is not None
        if not self.related:
            return self.moments
        squares = self.moments.gram.high.diagonal()
        return replace(self.moments, rounding=COMPENSATED_ROUNDING * squares)


def from_rows(
    training: TrainingData, alphas: np.ndarray, positive: bool, estimator: str
) -> list[Coefficients]:
    """For each block of targets. `alphas` has a penalty for each target."""
    if not positive and (solved := _all_at_once(training, alphas)):
        return solved
    return [_of_block(some, alphas[at], positive, estimator) for at, some in training.in_blocks()]


def _all_at_once(training: TrainingData, alphas: np.ndarray) -> list[Coefficients] | None:
    """The coefficients of many targets from one fast pass, if it makes them all accurate."""
    (rows, columns), targets = training.X.shape, range(len(alphas))
    if training.is_sparse or not tuning.worth_bordering(rows, 1 + columns, len(targets)):
        return None
    if (alphas != alphas[0]).any() or not (moments := bordered_moments(training.dataset())):
        return None
    ridge = RidgeEquations.of(moments.of_responses(targets[:1], training.structure(1)))
    if not (solution := _from_fast_sums(ridge, alphas[0], training.X, moments.equations_of_all)):
        return None

    def moments_of(chosen: range, structure: Structure) -> Moments:
        return made_to_obey(solution.relations, moments.of_responses(chosen, structure))

    solved = []
    for at, _ in training.in_blocks():
        deferred = partial(moments_of, targets[at], training.structure(len(targets[at])))
        solved.append(Coefficients(solution.coef[at], "X'X", None, 1, deferred, solution.related))
    return solved


def _of_block(
    training: TrainingData, alphas: np.ndarray, positive: bool, estimator: str
) -> Coefficients:
    rows, columns = training.X.shape
    wide = columns > max(_NARROW, 2 * rows) and not positive
    large = (rows if wide else columns) > _MOST_FACTORED and (training.is_sparse or positive)
    if large or wide:
        training.refuse_not_finite(estimator)
    tall_and_sparse = training.is_sparse and columns < rows and not positive
    if tall_and_sparse and (solved := _by_gradients(training, alphas, large)):
        return solved
    if large:
        coef, iterations = iterate(training, alphas, positive)
        return Coefficients(coef, "iterative", None, iterations)
    if wide:
        space = RowSpace(training)
        solved = from_moments(space.moments, alphas, False)
        return Coefficients(space.coefficients(solved.coef), "XX'", space.moments)
    if positive or training.is_sparse:
        return from_moments(training.exact_moments(), alphas, positive)
    return _as_sparse(training, alphas, estimator) or _as_dense(training, alphas)


def _by_gradients(training: TrainingData, alphas: np.ndarray, large: bool) -> Coefficients | None:
    """The coefficients by iteration, or None where X'X is quicker or is needed for the digits."""
    (rows, columns), entries = training.X.shape, training.X.nnz
    # Both in nanoseconds, roughly.
    direct = columns**3 / 20 + 100 * columns**2 + 2 * (entries + 2 * rows) ** 2 / rows
    iteration = 150_000 + (entries + 4 * rows) * (1 + len(alphas) // 4)
    worth = direct > tuning.FEWEST_ITERATIONS * iteration
    # The rows are kept in place of their moments, so they must not be much the larger.
    if not large and not (worth and entries <= 8 * columns**2):
        return None
    limit = _MOST_STEPS if large else min(max(int(direct / iteration), _FEWEST_STEPS), _MOST_STEPS)
    from betahat.sklearn.gradients import solve_by_gradients

    found = solve_by_gradients(training.sparse_rows(), columns, alphas, training.intercept, limit)
    if found is None:
        return None
    deferred = None if large else deepcopy(training).exact_moments
    return Coefficients(found[0], "iterative", None, found[1], deferred)


def _as_sparse(training: TrainingData, alphas: np.ndarray, estimator: str) -> Coefficients | None:
    """The coefficients from sparse sums, for an array that is mostly zeros; or else None.

    Such sums have no shift and no stored precision, so a doubtful result is left to dense ones.
    """
    if (thin := training.as_sparse()) is None:
        return None
    thin.refuse_not_finite(estimator)
    moments = thin.exact_moments()
    ridge = RidgeEquations.of(moments, coefficients_only=True)
    coef, error = _coefficients(ridge, alphas)
    plain = alphas.all() or ridge.unpenalised.magnification < _PLAINLY_APART
    return Coefficients(coef, "X'X", moments) if plain and error < PROMISE else None


def _as_dense(training: TrainingData, alphas: np.ndarray) -> Coefficients:
    data = training.dataset()

    def trial(equations: NormalEquations) -> FastSolution | None:
        return solve_fast(equations, equations, training.intercept, None)

    for cross_products in attempts(data, trial):
        moments = cross_products.over(data.source)
        ridge = RidgeEquations.of(moments, coefficients_only=True)
        if cross_products.exact or (alphas != alphas[0]).any() or not ridge.units.is_one:
            coef, error = _coefficients(ridge, alphas, cross_products.exact)
            if error < PROMISE:
                break
        elif solution := _from_fast_sums(ridge, alphas[0], training.X):
            deferred = partial(made_to_obey, solution.relations, moments)
            return Coefficients(solution.coef, "X'X", moments, 1, deferred, solution.related)
    warn_of_few_digits(error)
    return Coefficients(coef, "X'X", moments)


def _from_fast_sums(
    ridge: RidgeEquations,
    alpha: float,
    X: np.ndarray,
    with_all_targets: Callable[[NormalEquations], NormalEquations] = lambda equations: equations,
) -> FastSolution | None:
    """The solution for columns in the user's units, if it is accurate."""
    penalised, _, further = ridge.penalised(float(alpha))
    if not further.is_one:
        return None
    return solve_fast(with_all_targets(penalised), ridge.equations, ridge.intercept, X)


def from_moments(moments: Moments, alphas: np.ndarray, positive: bool) -> Coefficients:
    """The coefficients from exact moments."""
    with same_bits(len(moments.gram)):
        ridge = RidgeEquations.of(moments, coefficients_only=True)
        if not positive:
            coef, error = _coefficients(ridge, alphas)
            warn_of_few_digits(error)
            return Coefficients(coef, "X'X", moments)
        coef = np.empty((len(alphas), ridge.equations.terms))
        for target, alpha in enumerate(alphas.tolist()):
            equations, _, further = ridge.penalised(alpha)
            unit = ridge.coefficient_units(ridge.units.times(further))[target]
            coef[target] = unit * nonnegative(equations, ridge.intercept, target)
    return Coefficients(coef, "X'X", moments)


def _coefficients(
    ridge: RidgeEquations, alphas: np.ndarray, exact: bool = True
) -> tuple[np.ndarray, float]:
    """The coefficients and their error: infinite if moments that are not `exact` fall short."""
    distinct = np.array(sorted(set(alphas.tolist())))
    if (path := ridge.path_if_accurate(distinct, exact)) is None:
        return np.empty(0), np.inf
    coef = path.coef[np.searchsorted(distinct, alphas), np.arange(len(alphas))]
    return coef, float(path.error.max())
