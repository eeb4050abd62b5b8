"""Sparse least squares and ridge by conjugate gradients, with every digit or with no result.

With X centred, S = X'WX + alpha I is only ever applied to vectors, and its diagonal D is the
preconditioner. A second run starts from exact residuals, and so removes the first one's rounding.

Iteration could overlook a direction in which X hardly varies. So random vectors z are fitted
alongside with no penalty, as starting points for a response of zero. What is left of these probes
lies in such directions. Either X is zero there, up to the rounding of its values, and the shortest
solution and every ridge solution are orthogonal to them; or the problem is left to another route.
"""

import operator
from collections.abc import Callable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from betahat.numerics.arithmetic import UNIT
from betahat.numerics.conjugate import conjugate_gradients
from betahat.numerics.kernels import sparse_kernel
from betahat.numerics.kernels.sparse_kernel import GROUP, SparseRows
from betahat.numerics.normal_equations import ALIAS_TOLERANCE, PROMISE
from betahat.sources.threads import ordered_map

_FEWEST_PROBES, _MOST_PROBES = 3, 32
_THREADED_ENTRIES = 150_000
_MOST_RUNS = 4
_LEFT_OVER = 1e-7  # of a probe's unit entries: anything smaller was fitted away
_OFFSET = 1e-6  # a column with less of its squares left by centring is left to X'X
_RANGE = 1e100  # of sums of squares


@np.errstate(all="ignore")
def solve_by_gradients(
    rows: SparseRows, width: int, alphas: np.ndarray, intercept: bool, limit: int
) -> tuple[np.ndarray, int] | None:
    """The coefficients, targets x terms after any intercept, and the iterations taken."""
    targets, lengths = len(alphas), np.diff(rows.starts)
    # One-hot columns give every row as many entries as there are relations among them.
    relations = int(lengths.min()) if lengths.max() == lengths.min() else 0
    probes = min(max(relations + 1, _FEWEST_PROBES), _MOST_PROBES)
    probes += -(targets + probes) % GROUP
    penalties = np.append(alphas, np.zeros(probes))
    count = 1 if len(rows.values) < _THREADED_ENTRIES else 2 + len(rows.values) // 2**22 * 2
    problem = _Problem(rows.split(count), width, penalties, intercept)
    sizes = np.append(rows.weights @ rows.y**2, problem.squares[problem.largest > 0])
    in_range = sizes.min() > 1 / _RANGE and np.append(sizes, alphas).max() < _RANGE
    if not (in_range and problem.centres_well):
        return None
    vectors, iterations = np.zeros((1 + width, len(penalties))), 0
    norms = np.sqrt(problem.diagonal[:, -1:])
    vectors[1:, targets:] = np.random.default_rng(0).standard_normal((width, probes))
    vectors[1:] *= np.sqrt(problem.inverse_diagonal)
    for attempt in range(_MOST_RUNS):
        if (run := problem.improved(vectors, targets, limit)) is None:
            return None
        vectors, squares, iterations = run.vectors, run.squares, iterations + run.iterations
        if np.abs(vectors[1:, targets:] * norms).max() < _LEFT_OVER:
            vectors[:, targets:] = squares[targets:] = 0  # no direction was overlooked
        if attempt and run.accurate:
            break
    else:
        return None
    if not (squares[targets:] <= ALIAS_TOLERANCE**2).all():
        return None
    sigma = np.sqrt(squares[:targets].clip(0) / len(lengths))
    coef = _shortest(vectors[:, :targets], vectors[:, targets:], problem.diagonal[:, -1:], sigma)
    return None if coef is None else (coef[not intercept :].T, iterations)


class _Improvement(NamedTuple):
    vectors: np.ndarray
    squares: np.ndarray  # the penalised sum of squares that each leaves
    iterations: int
    accurate: bool  # against the standard errors, and the length of its own step


class _Problem:
    """Vectors have a row for the intercept, and a column for each target and each probe."""

    def __init__(
        self, parts: list[SparseRows], width: int, penalties: np.ndarray, intercept: bool
    ) -> None:
        self.parts, self.penalties = parts, penalties
        summaries = self._summed(partial(sparse_kernel.column_summaries, width=width))
        sums, self.squares, self.largest = summaries
        self.share = intercept / sum(part.weights.sum() for part in parts)
        self.means = sums * self.share
        centred = self.squares - sums * self.means
        self.centres_well = bool((centred >= _OFFSET * self.squares).all())
        self.diagonal = centred[:, None] + penalties
        self.inverse_diagonal = np.where(self.diagonal > 0, 1 / self.diagonal, 0)

    def _summed(self, function: Callable[[SparseRows], Any]) -> Any:
        return reduce(operator.add, ordered_map(function, self.parts, None))

    def _centred(self, slopes: np.ndarray) -> np.ndarray:
        return np.vstack([-self.means @ slopes, slopes])

    def _times(self, slopes: np.ndarray) -> np.ndarray:
        product = self._summed(partial(sparse_kernel.normal_product, vectors=self._centred(slopes)))
        return np.asarray(product[1:] - self.means[:, None] * product[0] + self.penalties * slopes)

    def improved(self, vectors: np.ndarray, targets: int, limit: int) -> _Improvement | None:
        """One run from the exact residuals of these vectors, if it converges."""
        sums = self._summed(partial(sparse_kernel.residual_products, vectors=vectors))
        slopes, constant = vectors[1:], sums.high[0]
        pull = (sums[1:-1] - sums[:1] * self.means[:, None] - self.penalties * slopes).high
        squares = sums.high[-1] - constant**2 * self.share
        squares += self.penalties * np.vecdot(slopes.T, slopes.T)
        # An error e with e'Se below (tolerance sigma)^2 moves no coefficient by more than the
        # tolerance times its standard error.
        scales = np.sqrt(squares.clip(0) / sum(len(part.y) for part in self.parts)) / 4
        scales[targets:] = 1e-4
        precondition = partial(np.multiply, self.inverse_diagonal)
        run = conjugate_gradients(self._times, precondition, pull, scales, limit, hasty=False)
        if not run.converged:
            return None
        gained, step = np.vecdot(run.values.T, pull.T), self._centred(run.values)
        step[0] += constant * self.share
        accurate = bool((run.errors <= 4 * PROMISE * (scales + np.sqrt(np.abs(gained)))).all())
        return _Improvement(vectors + step, squares - gained, run.iterations, accurate)


def _shortest(
    coef: np.ndarray, probes: np.ndarray, diagonal: np.ndarray, sigma: np.ndarray
) -> np.ndarray | None:
    """The coefficients less their part along the null vectors that the probes have become.

    None if the probes may have missed a null vector, or their rounding would cost digits.
    """
    _, sizes, mixes = np.linalg.svd(probes[1:] * np.sqrt(diagonal), full_matrices=False)
    if not (found := sizes > _LEFT_OVER).any():
        return coef
    if found.all():
        return None
    null = probes @ (mixes[found].T / sizes[found])
    lifted = null @ np.linalg.inv(null[1:].T @ null[1:])
    for _ in range(2):
        coef = coef - lifted @ (null[1:].T @ coef[1:])
    # Rounding in a null vector counts for much on a column in small units.
    deviations = np.where(diagonal > 0, diagonal**-0.5, 0)
    noise = 4 * UNIT / sizes[found].min() * np.linalg.norm(coef[1:] * deviations, axis=0)
    errors = np.abs(lifted[1:]).sum(1, keepdims=True) * noise
    return coef if (errors <= PROMISE * (np.abs(coef[1:]) + sigma * deviations)).all() else None
