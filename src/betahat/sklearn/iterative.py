"""Problems too large to factor, solved by iteration in float64 to the limit of its precision."""

import warnings
from typing import Any

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.sparse.linalg import LinearOperator, lsmr
from sklearn.exceptions import ConvergenceWarning

from betahat.sklearn.training_data import TrainingData

_MOST_ITERATIONS = 20_000


def iterate(training: TrainingData, alphas: np.ndarray, positive: bool) -> tuple[np.ndarray, int]:
    """The coefficients, targets x terms after any intercept, and the most iterations taken."""
    X, y = training.X.astype(np.float64, copy=False), training.y
    weights = np.ones(len(y)) if training.weights is None else training.weights
    shares, roots = weights / weights.sum() * training.intercept, np.sqrt(weights)
    means, centres, transposed = shares @ X, shares @ y, X.T
    centred = LinearOperator(
        X.shape,
        matvec=lambda beta: roots * (X @ beta - means @ beta),
        rmatvec=lambda errors: transposed @ (roots * errors) - means * (roots @ errors),
        dtype=np.float64,
    )
    solver, targets = _positive if positive else _shortest, (y - centres).T * roots
    found = [solver(centred, *pair) for pair in zip(targets, alphas, strict=True)]
    coef, iterations = np.array([beta for beta, _ in found]), max(count for _, count in found)
    if iterations >= _MOST_ITERATIONS:
        warnings.warn(
            f"The fit has not converged after {iterations:,} iterations. Scale the columns alike, "
            "or use a larger ridge penalty.",
            ConvergenceWarning,
            stacklevel=2,
        )
    if training.intercept:
        coef = np.column_stack([centres - coef @ means, coef])
    return coef, iterations


def _shortest(X: Any, y: np.ndarray, alpha: float) -> tuple[np.ndarray, int]:
    beta, _, iterations, *_ = lsmr(X, y, alpha**0.5, 1e-14, 1e-14, 0, _MOST_ITERATIONS)
    return beta, iterations


def _positive(X: Any, y: np.ndarray, alpha: float) -> tuple[np.ndarray, int]:
    # The optimiser's tests of progress assume an objective and a step of moderate size.
    size, pull = np.linalg.norm(y), X.rmatvec(y).clip(0)
    if not pull.any():
        return pull, 1
    pull /= np.linalg.norm(pull)
    length = np.hypot(np.linalg.norm(X.matvec(pull)), alpha**0.5)

    def objective(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        beta = scaled / length
        errors = X.matvec(beta) - y / size
        return errors @ errors + alpha * beta @ beta, 2 * (
            X.rmatvec(errors) + alpha * beta
        ) / length

    options = {"ftol": 0, "gtol": 1e-14, "maxiter": _MOST_ITERATIONS, "maxfun": np.inf}
    start = np.zeros(X.shape[1])
    result = minimize(
        objective, start, method="L-BFGS-B", jac=True, bounds=Bounds(0), options=options
    )
    return result.x * size / length, result.nit
