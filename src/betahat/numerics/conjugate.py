"""Preconditioned conjugate gradients for several right-hand sides, with an estimate of the error.

The matrix S may be singular. An iterate's error e has e'Se <= r'M^-1 r / lambda, with lambda the
least non-zero eigenvalue of M^-1 S. The iterations' coefficients give the trace of the inverse of
the Lanczos matrix, which stands in for 1 / lambda (Meurant and Tichy, 2019).
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

Operator = Callable[[np.ndarray], np.ndarray]

TOLERANCE = 1e-12
_NEAR = 1e-9  # below this, an error that stops falling has reached the floor that rounding sets
_USEFUL = 1e-4  # and below this, one that has grown again by _DIVERGED
_DIVERGED = 100
_PATIENCE = 12


class Iterate(NamedTuple):
    values: np.ndarray  # unknowns x columns
    errors: np.ndarray  # sqrt(e'Se), for each column
    iterations: int
    converged: bool


def _dots(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Not by BLAS, whose sums depend on its number of threads."""
    return np.einsum("ij,ij->j", left, right)


@np.errstate(all="ignore")
def conjugate_gradients(
    times: Operator,
    precondition: Operator,
    right: np.ndarray,
    scales: np.ndarray,
    limit: int,
    hasty: bool,
) -> Iterate:
    """Bring each column's error under TOLERANCE times its scale, in at most `limit` iterations.

    Rounding may stop it short of that. The result counts as converged if it has gained enough
    digits for another run, on exact residuals, to finish the job.
    A `hasty` run gives up as soon as it falls behind the pace that the limit requires.
    """
    values, best, residual = np.zeros_like(right), np.zeros_like(right), right.copy()
    direction = precondition(residual)
    squares = _dots(residual, direction)
    live = squares > 0
    errors, stale = np.where(live, np.inf, 0), np.zeros(len(squares), int)
    trace, best_trace, growth = np.zeros(len(squares)), np.ones(len(squares)), np.ones(len(squares))
    energy, sizes, iterations = np.zeros(len(squares)), scales.copy(), 0

    while live.any() and iterations < limit:
        iterations += 1
        product = times(direction)
        step = squares / _dots(direction, product)
        # A direction with no curvature is rounding noise in the null space.
        flat = live & ~((step > 0) & (step < np.inf))
        errors[flat] = np.minimum(errors, np.sqrt(squares * best_trace))[flat]
        live &= ~flat
        step[~live] = 0
        values += step * direction
        energy += step * squares
        residual -= step * product
        smoothed = precondition(residual)
        earlier, squares = squares, _dots(residual, smoothed).clip(0)
        ratio = np.where(live, squares / earlier, 0)
        direction = smoothed + ratio * direction
        trace, growth = trace + step * growth, 1 + ratio * growth

        estimates = np.sqrt(squares * trace)
        better = live & (estimates < errors)
        np.copyto(best, values, where=better)
        errors[better], best_trace[better] = estimates[better], trace[better]
        sizes[better] = np.maximum(scales, np.sqrt(energy))[better]
        stale = np.where(better, 0, stale + 1)
        live &= errors > TOLERANCE * sizes
        floor = np.where(estimates > _DIVERGED * errors, _USEFUL, _NEAR) * sizes
        live &= (stale < _PATIENCE) | (errors > floor)
        behind = errors > scales * TOLERANCE ** (iterations / limit)
        if hasty and 8 * iterations >= limit and (live & behind).any():
            return Iterate(best, errors, iterations, False)
    converged = not live.any() and bool((errors <= _USEFUL * sizes).all())
    if iterations and converged:
        # The recurrence's residual goes on falling where the true one has stopped.
        residual = right - times(best)
        errors = np.fmax(errors, np.sqrt(_dots(residual, precondition(residual)) * best_trace))
    return Iterate(best, errors, iterations, converged)
