"""The moments of a sparse matrix, exactly, without making it dense."""

from typing import Any

import numpy as np
from scipy import sparse

from betahat.data.rows import ZERO_WEIGHT
from betahat.data.structure import Structure
from betahat.numerics.kernels.sparse_kernel import ROUNDING, sparse_gram
from betahat.sums.moments import Moments
from betahat.sums.scaling import Scaling


def sparse_moments(
    X: Any, y: np.ndarray, weights: np.ndarray | None, structure: Structure
) -> Moments:
    """[1 X y]'W[1 X y] for finite values. No column is shifted, since that would fill it."""
    size = len(y)
    blocks = [sparse.csr_array(block) for block in (np.ones((size, 1)), X, y)]
    rows = sparse.hstack(blocks, "csr", np.float64)
    rows.sum_duplicates()
    largest = np.zeros(rows.shape[1])
    np.maximum.at(largest, rows.indices, np.abs(rows.data))
    exponents = np.frexp(largest)[1]
    exponents[np.abs(exponents) <= 40] = 0
    if scaled := exponents.any():
        rows.data = np.ldexp(rows.data, -exponents[rows.indices])
    weights = np.ones(size) if weights is None else weights
    weight_exponent = int(np.frexp(weights.max())[1]) // 2 * 2
    gram = sparse_gram(rows, np.ldexp(weights, -weight_exponent))
    used = weights[weights > 0]
    return Moments(
        structure,
        Scaling(np.zeros(len(gram)), exponents if scaled else None, weight_exponent),
        gram,
        ROUNDING * gram.high.diagonal(),
        len(used),
        float(np.log(used).sum()),
        {ZERO_WEIGHT: size - len(used)} if len(used) < size else {},
    )
