"""Sums over rows, by whichever kernel suits the size of the job."""

import numpy as np

from betahat.numerics.by_level import Entries, add_rows, padded, total_of
from betahat.numerics.double import Double
from betahat.numerics.kernels import matrix_kernel
from betahat.numerics.thin_rows import is_thin, thin_gram
from betahat.numerics.working_rows import WorkingRows

# The exact kernels' error, against the product of two columns' norms. The compiled kernel
# comes near its figure only where the same values repeat; otherwise it is ten times better.
_SLICED_ROUNDING, COMPENSATED_ROUNDING = 1e-31, 2e-29


def gram(rows: WorkingRows, exact: bool) -> tuple[Double, np.ndarray]:
    """Z'WZ and its rounding r: entry (i, j) is good to about sqrt(r_i r_j).

    Some diagonal entry is not finite if any value was not.
    """
    if rows.compiled:
        from betahat.numerics.kernels import vector_kernel

    kernels = vector_kernel if rows.compiled else matrix_kernel
    if not exact:
        return kernels.fast_gram(rows)
    if is_thin(rows):
        products, rounding = thin_gram(rows)
        if (rounding <= COMPENSATED_ROUNDING * products.high.diagonal()).all():
            return products, rounding
    products = kernels.exact_gram(rows)
    relative = COMPENSATED_ROUNDING if rows.compiled else _SLICED_ROUNDING
    return products, relative * products.high.diagonal()


def cell_sums(
    rows: WorkingRows,
    codes: np.ndarray,
    cells: int,
    left: np.ndarray,
    right: np.ndarray,
    exact: bool,
) -> Double:
    """For each cell and pair p, the sum of w z_left[p] z_right[p] over the rows coded for it."""
    if not rows.compiled:
        return matrix_kernel.cell_sums(rows, codes, cells, left, right, exact)
    first, lefts = int(right.min()), sorted(set(left.tolist()))
    sums = np.zeros((len(lefts), cells, 2 + exact, padded(int(right.max()) + 1 - first)))
    entries = (entries_of(rows, codes, at).weighted(rows.weights, True) for at in lefts)
    add_rows(rows, (), list(zip(entries, sums, strict=True)), True, first)
    return total_of(sums[np.searchsorted(lefts, left), :, :, right - first].transpose(1, 2, 0))


def entries_of(rows: WorkingRows, codes: np.ndarray, column: int) -> Entries:
    """The sparse matrix that has each row's value of a column at its code."""
    if not column:
        return Entries(codes)
    values = column_of(rows, column)
    return Entries(codes, values.high, values.low)


def column_of(rows: WorkingRows, column: int) -> Double:
    return combine(rows, Double(np.eye(1, rows.width, column)[0]), True)


def combine(rows: WorkingRows, coefficients: Double, exact: bool) -> Double:
    """Z times a vector. Exact products keep a small result of large terms."""
    if rows.compiled:
        from betahat.numerics.kernels import row_kernel

        return row_kernel.combine(rows, coefficients)
    return matrix_kernel.combine(rows, coefficients, exact)
