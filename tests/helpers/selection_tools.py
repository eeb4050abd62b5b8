"""Ridge and shortest solutions in exact rational arithmetic, on the stored values."""

import numpy as np
from flint import fmpq, fmpq_mat
from rationals import matrix, rational, root, scale_rows, to_float

VANISHING = fmpq(1, 10**1500)  # a penalty whose solution is the shortest, to every digit


def exact_ridge(X, y, alpha, weights=None, intercept=True):
    """The coefficients, their variances for errors of variance one, and the pieces."""
    design = matrix(np.column_stack([np.ones(len(y)), X]) if intercept else X)
    factors = [fmpq(1)] * len(y) if weights is None else [rational(w) for w in weights]
    weighted = scale_rows(design, factors).transpose()
    plain = weighted * design
    gram = fmpq_mat(plain)
    for j in range(intercept, gram.nrows()):
        gram[j, j] += rational(alpha) if alpha else VANISHING
    inverse = gram.inv()
    coef = inverse * (weighted * matrix(y))
    spread = inverse * plain * inverse
    return (
        coef.entries(),
        [spread[j, j] for j in range(gram.nrows())],
        (design, factors, coef, inverse),
    )


def ridge_error(got, X, y, alpha, weights=None, intercept=True, posterior=False):
    """The worst error against |coefficient| + standard error, or + the posterior's spread."""
    coef, variances, (design, factors, vector, inverse) = exact_ridge(
        X, y, alpha, weights, intercept
    )
    residuals = matrix(y) - design * vector
    variance = (residuals.transpose() * scale_rows(residuals, factors))[0, 0] / len(y)
    if posterior and alpha:
        variances = [inverse[j, j] for j in range(len(coef))]
        variance += rational(alpha) * sum(b * b for b in coef[intercept:]) / len(y)
    errors = [0.0]
    for value, exact, spread in zip(got, coef, variances, strict=True):
        se = root(variance * spread) if variance * spread else 0
        errors.append(to_float(abs(rational(value) - exact) / (abs(exact) + rational(se + 1e-300))))
    return max(errors)


def ridge_coef(X, y, alpha, weights=None, intercept=True):
    return np.array([to_float(value) for value in exact_ridge(X, y, alpha, weights, intercept)[0]])
