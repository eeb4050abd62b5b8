"""Exact cross-products of sparse rows, compiled. The work is the sum of squared row lengths."""

from typing import Any

import numpy as np

from betahat.numerics.arithmetic import accumulate, two_sum
from betahat.numerics.compiling import kernel
from betahat.numerics.double import Double
from betahat.numerics.kernels.panel import times

ROUNDING = 1e-31


@kernel
def _products(starts: Any, columns: Any, values: Any, weights: Any, sums: Any) -> None:
    for row in range(len(weights)):
        for a in range(starts[row], starts[row + 1]):
            left, left_low = times(values[a], 0.0, weights[row], 0.0)
            i = columns[a]
            for b in range(a, starts[row + 1]):
                value, error = times(left, left_low, values[b], 0.0)
                j = columns[b]
                total = accumulate(sums[i, j, 0], sums[i, j, 1], sums[i, j, 2], value, error)
                sums[i, j, 0], sums[i, j, 1], sums[i, j, 2] = total


def sparse_gram(rows: Any, weights: np.ndarray) -> Double:
    """Z'WZ for a float64 CSR matrix whose indices are sorted and distinct."""
    sums = np.zeros((rows.shape[1], rows.shape[1], 3))
    starts, columns = rows.indptr.astype(np.int64), rows.indices.astype(np.int32, copy=False)
    _products(starts, columns, rows.data, weights, sums)
    upper = Double(*two_sum(sums[..., 0], sums[..., 1])) + sums[..., 2]
    return Double(upper.high + np.triu(upper.high, 1).T, upper.low + np.triu(upper.low, 1).T)
