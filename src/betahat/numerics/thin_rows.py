"""Exact cross-products of wide rows that are mostly zeros, as one-hot columns make them."""

import numpy as np

from betahat.numerics import tuning
from betahat.numerics.double import Double
from betahat.numerics.normal_equations import sheared
from betahat.numerics.working_rows import WorkingRows

_WIDEST = 2_000  # the sparse kernel's sums take nearly twice the memory of the dense one's
_SAMPLE = 32  # rows


def is_thin(rows: WorkingRows) -> bool:
    """Whether the sparse kernel would repay finding the entries."""
    if not rows.compiled or rows.has_low or not 2 * tuning.SPARSE_COLUMNS <= rows.width <= _WIDEST:
        return False
    sample = rows.unshifted(slice(0, rows.size, rows.size // _SAMPLE + 1))
    return bool(np.count_nonzero(sample) < tuning.SPARSE_SHARE / 2 * sample.size)


def thin_gram(rows: WorkingRows) -> tuple[Double, np.ndarray]:
    """Z'WZ and its rounding, which a large shift enlarges: it is applied to the sums."""
    from betahat.numerics.kernels.sparse_kernel import ROUNDING, SparseRows, sparse_gram

    lengths, columns, values = [np.zeros(1, np.intp)], [], []
    for piece in rows.pieces(fewest=256):
        block = rows.unshifted(piece)[1:]
        column, row = np.divmod(np.flatnonzero(block != 0), block.shape[1])
        order = np.argsort(row.astype(np.min_scalar_type(block.shape[1])), kind="stable")
        lengths.append(np.bincount(row, minlength=block.shape[1]))
        columns.append(column[order].astype(np.uint32))
        values.append(block[column, row][order])
    starts = np.concatenate(lengths).cumsum().astype(np.uint64)
    weights = np.ones(rows.size) if rows.weights is None else np.array(rows.weights, float)
    entries = np.concatenate(columns), np.concatenate(values)
    gram = sparse_gram(
        SparseRows(starts, *entries, np.empty((rows.size, 0)), weights), np.ones(rows.width)
    )
    norms, shift = np.sqrt(gram.high.diagonal()), rows.working_shift
    return sheared(gram, 0, Double(-shift)), ROUNDING * (norms + np.abs(shift) * norms[0]) ** 2
