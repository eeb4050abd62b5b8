"""A square root of the cross-products, as accurate as a QR decomposition of the rows."""

import numpy as np

from betahat.numerics.normal_equations import NormalEquations, Solution


def whitened_columns(equations: NormalEquations, solution: Solution, intercept: bool) -> np.ndarray:
    """The original columns in the whitened basis, rank x columns. An intercept centres them all."""
    gram, terms = equations.gram, equations.terms
    products = gram[:terms]
    if intercept:
        products = products - gram[:terms, :1] * (gram[0] / gram[0, 0])
    elif equations.shift is not None:
        products = products + gram[:terms, equations.constant_column, None] * equations.shift
    return solution.whitener.balanced_product(products, gram.balance()[:terms]).high


def triangular(matrices: np.ndarray) -> np.ndarray:
    """R of the QR decomposition."""
    return np.asarray(np.linalg.qr(matrices, "r"))
