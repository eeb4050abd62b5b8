"""Orthonormal sets of directions in a fit's whitened basis, which is where every test is made."""

import numpy as np

from betahat.numerics.double import Double
from betahat.numerics.elimination import eliminate

_CANCELLATION = 1e4  # past this, float64 would leave fewer than 12 digits


def orthonormalise(
    directions: Double, values: Double, given: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Gram-Schmidt on independent rows, with a vector or matrix of estimates carried along.

    The first `given` rows are taken out of the others, and are not returned.
    """
    exponents = -np.frexp(np.abs(directions.high).max(1))[1]
    directions, values = directions.ldexp(exponents[:, None]), values.T.ldexp(exponents).T
    axes, triangle = np.linalg.qr(directions.high.T)
    inverse = np.linalg.inv(triangle).T
    estimates = inverse @ values.high
    growth = np.abs(inverse).max() * np.abs(estimates).max(initial=0)
    if growth <= _CANCELLATION * np.abs(estimates[given:]).max(initial=0):
        return axes.T[given:], estimates[given:]
    # The rough inverse leaves rows so nearly orthogonal that their products lose nothing.
    width, one = directions.shape[1], values.high.ndim == 1
    rows = Double(inverse) @ Double.join([directions, values[:, None] if one else values], 1)
    products = rows[:, :width] @ rows[:, :width].T
    rows = eliminate(products, len(rows), lambda _: 0.0).whitened[given:] @ rows
    return rows.high[:, :width], rows.high[:, width] if one else rows.high[:, width:]


def complement(inner: np.ndarray) -> np.ndarray:
    """Orthonormal rows for all the directions that the independent rows `inner` do not span."""
    return np.linalg.qr(inner.T, "complete")[0].T[len(inner) :]
