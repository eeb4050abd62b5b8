"""The moments of a sparse matrix, exactly, without making it dense."""

import numpy as np

from betahat.data.rows import ZERO_WEIGHT
from betahat.data.structure import Structure
from betahat.numerics.kernels.sparse_kernel import (
    ROUNDING,
    SparseRows,
    column_summaries,
    sparse_gram,
)
from betahat.sums.moments import Moments
from betahat.sums.scaling import Scaling


def sparse_moments(rows: SparseRows, structure: Structure) -> Moments:
    """[1 X y]'W[1 X y] for finite values. No column is shifted, since that would fill it."""
    width, weights = len(structure.numerics) - 1 - structure.responses, rows.weights
    largest = np.concatenate([[1], column_summaries(rows, width)[2], np.abs(rows.y).max(0)])
    exponents = np.frexp(largest)[1].clip(-1000, 1000)
    exponents[np.abs(exponents) <= 40] = 0
    weight_exponent = int(np.frexp(weights.max())[1]) // 2 * 2
    working = rows._replace(weights=np.ldexp(weights, -weight_exponent))
    gram, used = sparse_gram(working, np.ldexp(1.0, -exponents)), weights[weights > 0]
    return Moments(
        structure,
        Scaling(np.zeros(len(gram)), exponents if exponents.any() else None, weight_exponent),
        gram,
        ROUNDING * gram.high.diagonal(),
        len(used),
        float(np.log(used).sum()),
        {ZERO_WEIGHT: len(weights) - len(used)} if len(used) < len(weights) else {},
    )
