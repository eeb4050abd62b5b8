"""Products with large matrices that are mostly zeros, as the factors of many levels are."""

import numpy as np

_LARGE = 250_000
_THIN = 0.02  # the share of entries below which a sparse product beats BLAS


def product(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """left @ right, quickly where `left` is mostly zeros."""
    if left.size < _LARGE or np.count_nonzero(left) > _THIN * left.size:
        return left @ right
    from scipy import sparse

    return np.asarray(sparse.csr_array(left) @ np.ascontiguousarray(right))


def sandwich(bread: np.ndarray, filling: np.ndarray) -> np.ndarray:
    """bread @ filling @ bread.T, for a symmetric filling."""
    return product(bread, product(bread, filling).T)
