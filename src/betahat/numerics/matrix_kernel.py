"""Cross-products by matrix multiplication: for inputs too small to repay loading numba."""

import numpy as np

from betahat.numerics.arithmetic import UNIT
from betahat.numerics.double import Double
from betahat.numerics.rows import JITTER, Rows
from betahat.numerics.sliced import leading_bits, power_above, row_products

_RUN = 256  # rows that BLAS sums in float64


def fast_gram(rows: Rows) -> tuple[Double, np.ndarray]:
    """Z'WZ from float64 products, and a bound on each diagonal entry's rounding error."""
    if rows.size <= _RUN:
        columns = rows.rounded(slice(None))
        if rows.weights is not None:
            columns *= np.sqrt(rows.weights)
        gram = columns @ columns.T
        return Double(gram), gram.diagonal() * (UNIT * (4 + rows.size / 4))

    run = _RUN * max(1, min(rows.width // 32, 8))
    dither = rows.dither(-(-rows.size // run))
    scales = (np.resize(JITTER, (len(dither), run)) * dither[:, None]).ravel()[: rows.size]
    if rows.weights is not None:
        scales *= np.sqrt(rows.weights)
    sums = []
    for piece in rows.pieces(multiple=run):
        columns = rows.rounded(piece)
        columns *= scales[piece]
        whole = columns.shape[1] // run * run
        runs = columns[:, :whole].reshape(rows.width, -1, run).transpose(1, 0, 2)
        sums.append(runs @ runs.mT)
        if whole < columns.shape[1]:
            sums.append((columns[:, whole:] @ columns[:, whole:].T)[None])
    by_run = np.concatenate(sums)
    by_run /= (dither * dither)[:, None, None]
    diagonals = by_run.diagonal(axis1=1, axis2=2)
    squares = diagonals.sum(0)
    rounding = UNIT * (run**0.5 * np.hypot.reduce(diagonals, 0) + squares / 2)
    norms = power_above(np.sqrt(squares))
    leading = leading_bits(by_run, norms[:, None] * norms, 50)
    by_run -= leading
    return Double(leading.sum(0)) + by_run.sum(0), rounding


def exact_gram(rows: Rows) -> Double:
    """Z'WZ to about 1e-32 of the products of the columns' norms."""
    total = None
    for piece in rows.pieces(fewest=min(4 * rows.width, 2048)):
        columns = rows.exact(piece)
        if rows.weights is not None:
            columns = columns * Double(rows.weights[piece]).sqrt()
        pair = (columns.high, columns.low)
        gram = Double(*row_products(pair, pair))
        total = gram if total is None else total + gram
    return Double.zeros(rows.width, rows.width) if total is None else total


def cell_sums(
    rows: Rows, codes: np.ndarray, cells: int, left: np.ndarray, right: np.ndarray, exact: bool
) -> Double:
    """Sums of w z_left z_right by cell, cells x pairs. Slices make `bincount` add exactly."""
    total, pairs = None, len(left)
    for piece in rows.pieces(fewest=2 * cells):
        columns: Double | np.ndarray = rows.exact(piece) if exact else rows.rounded(piece)
        products = columns[right]
        if left.any():
            products = products * columns[left]
        if rows.weights is not None:
            products = products * rows.weights[piece]
        high = products.high if isinstance(products, Double) else products
        bins = (codes[piece] * np.intp(pairs) + np.arange(pairs)[:, None]).ravel()
        bits = 52 - high.shape[1].bit_length()
        ceiling = power_above(np.abs(high).max(1, keepdims=True))
        slices = []
        for depth in range(2 if exact else 1):
            slices.append(leading_bits(high, ceiling * 2.0 ** (-bits * depth), bits))
            high = high - slices[-1]
        slices.append(high + products.low if isinstance(products, Double) else high)
        for values in slices:
            sums = np.bincount(bins, values.ravel(), cells * pairs).reshape(cells, pairs)
            total = Double(sums) if total is None else total + sums
    return Double.zeros(cells, pairs) if total is None else total


def combine(rows: Rows, coefficients: Double, exact: bool) -> Double:
    """Each row times a vector."""
    result = Double.zeros(rows.size)
    for piece in rows.pieces():
        if exact:
            result[piece] = (rows.exact(piece) * coefficients[:, None]).sum()
        else:
            result.high[piece] = coefficients.high @ rows.rounded(piece)
    return result
