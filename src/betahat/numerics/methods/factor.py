"""A square root of the cross-products, as accurate as a QR decomposition of the rows."""

import numpy as np

from betahat.numerics.system import Solution, System


def whitened_columns(system: System, solution: Solution, intercept: bool) -> np.ndarray:
    """The original columns in the whitened basis, rank x columns. An intercept centres them all."""
    gram, terms = system.gram, system.terms
    products = gram[:terms]
    if intercept:
        products = products - gram[:terms, :1] * (gram[0] / gram[0, 0])
    elif system.lift is not None:
        products = products + gram[:terms, system.anchor, None] * system.lift
    return solution.whitener.balanced_product(products, gram.balance()[:terms]).high


def triangular(matrices: np.ndarray) -> np.ndarray:
    """R of the QR decomposition."""
    return np.asarray(np.linalg.qr(matrices, "r"))
