"""Orthonormal sets of directions in a fit's whitened basis, which is where every test is made."""

import numpy as np

from betahat.numerics.double import Double
from betahat.numerics.elimination import eliminate

_CANCELLATION = 1e4  # past this, float64 would leave fewer than 12 digits


def orthonormalise(
    directions: Double, values: Double, given: int = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Gram-Schmidt on independent rows, with their estimates carried along.

    The first `given` rows are taken out of the others, and are not returned.
    """
    exponents = -np.frexp(np.abs(directions.high).max(1))[1]
    directions, values = directions.ldexp(exponents[:, None]), values.ldexp(exponents)
    axes, triangle = np.linalg.qr(directions.high.T)
    inverse = np.linalg.inv(triangle).T
    estimates = inverse @ values.high
    growth = np.abs(inverse).max() * np.abs(estimates).max()
    if growth <= _CANCELLATION * np.abs(estimates[given:]).max():
        return axes.T[given:], estimates[given:]
    # The rough inverse leaves rows so nearly orthogonal that their products lose nothing.
    rows = Double(inverse) @ Double.join([directions, values[:, None]], 1)
    products = rows[:, :-1] @ rows[:, :-1].T
    rows = eliminate(products, len(rows), lambda _: 0.0).whitened[given:] @ rows
    return rows.high[:, :-1], rows.high[:, -1]


def complement(inner: np.ndarray) -> np.ndarray:
    """Orthonormal rows for all the directions that the independent rows `inner` do not span."""
    return np.linalg.qr(inner.T, "complete")[0].T[len(inner) :]
