"""Cross-products by matrix multiplication: for inputs too small to repay loading numba.

The two Gram matrices are formed wherever the rows lie, and only they leave a device.
"""

from typing import Any

import numpy as np

from betahat.numerics.arithmetic import UNIT, Pair, add, multiply, square_root, two_sum
from betahat.numerics.device import HOST
from betahat.numerics.double import Double
from betahat.numerics.sliced import leading_bits, power_above, row_products
from betahat.numerics.working_rows import JITTER, WorkingRows

_RUN = 256  # rows that BLAS sums in float64
_SLICED_RUN = 2048


def fast_gram(rows: WorkingRows) -> tuple[Double, np.ndarray]:
    """Z'WZ from float64 products, and a bound on each diagonal entry's rounding error."""
    device, xp = rows.device, rows.device.xp
    if rows.size <= _RUN:
        columns = rows.rounded(slice(None))
        if rows.weights is not None:
            columns *= xp.sqrt(rows.weights)
        gram = device.fetch(columns @ columns.T)
        return Double(gram), gram.diagonal() * (UNIT * (4 + rows.size / 4))

    run = _RUN * max(1, min(rows.width // 32, 8))
    dither = device.put(rows.dither(-(-rows.size // run)))
    scales = device.cycle(JITTER, (dither.shape[0], run)) * dither[:, None]
    scales = xp.reshape(scales, (-1,))[: rows.size]
    if rows.weights is not None:
        scales *= xp.sqrt(rows.weights)
    sums = []
    for piece in rows.pieces(multiple=run):
        columns = rows.rounded(piece)
        columns *= scales[piece]
        sums += [runs @ runs.mT for runs in _runs(columns, run, xp)]
    by_run = xp.concat(sums)
    by_run /= (dither * dither)[:, None, None]
    diagonals = xp.linalg.diagonal(by_run)
    squares = xp.sum(diagonals, axis=0)
    # Squares that are kept lie within 2 ** 200 of one, so their own squares are in range.
    spread = xp.sqrt(xp.vecdot(diagonals.T, diagonals.T))
    rounding = device.fetch(UNIT * run**0.5 * spread + UNIT / 2 * squares)
    # Rounded to the last place of a number above all of their sums, the runs add exactly.
    norms = xp.sqrt(4 * squares)
    above = norms[:, None] * norms
    leading = (by_run + above) - above
    high, low = xp.sum(leading, axis=0), xp.sum(by_run - leading, axis=0)
    return Double(*two_sum(device.fetch(high), device.fetch(low))), rounding


def _runs(columns: Any, run: int, xp: Any) -> list[Any]:
    """Columns x rows as stacks of runs x columns x rows: the whole runs, then any shorter one."""
    width, size = columns.shape
    whole = size // run * run
    stacks = [] if whole == size else [columns[None, :, whole:]]
    if whole:
        runs = xp.reshape(columns[:, :whole], (width, -1, run))
        stacks.insert(0, xp.permute_dims(runs, (1, 0, 2)))
    return stacks


def exact_gram(rows: WorkingRows) -> Double:
    """Z'WZ to about 1e-32 of the products of the columns' norms."""
    device, total = rows.device, None
    for piece in rows.pieces(fewest=min(4 * rows.width, 2048)):
        columns = rows.exact(piece)
        pair = (columns.high, columns.low)
        if rows.weights is not None:
            pair = multiply(*pair, *square_root(rows.weights[piece], 0.0))
        gram = row_products(pair, pair) if device is HOST else _products_by_run(pair, device.xp)
        total = gram if total is None else add(*total, *gram)
    if total is None:
        return Double.zeros(rows.width, rows.width)
    return Double(*map(device.fetch, total))


def _products_by_run(columns: Pair, xp: Any) -> Pair:
    """A device's pieces are long, and their slices would be too thin. Runs keep every digit."""
    stacks = zip(*(_runs(part, _SLICED_RUN, xp) for part in columns), strict=True)
    products = [row_products(pair, pair, xp) for pair in stacks]
    high, low = (xp.concat(parts) for parts in zip(*products, strict=True))
    while half := high.shape[0] // 2:
        first, second, odd = slice(half), slice(half, 2 * half), slice(2 * half, None)
        sums = add(high[first, ...], low[first, ...], high[second, ...], low[second, ...])
        if high.shape[0] % 2:
            sums = xp.concat([sums[0], high[odd, ...]]), xp.concat([sums[1], low[odd, ...]])
        high, low = sums
    return high[0, ...], low[0, ...]


def cell_sums(
    rows: WorkingRows,
    codes: np.ndarray,
    cells: int,
    left: np.ndarray,
    right: np.ndarray,
    exact: bool,
) -> Double:
    """Sums of w z_left z_right by cell, cells x pairs. Slices make `bincount` add exactly."""
    total, pairs = None, len(left)
    if not exact and rows.size > _RUN:  # beside `fast_gram`, each row must have the same jitter
        jitter = np.resize(JITTER * JITTER, rows.size)
        rows = rows.weighted(jitter if rows.weights is None else jitter * rows.weights)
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


def combine(rows: WorkingRows, coefficients: Double, exact: bool) -> Double:
    """Each row times a vector."""
    result = Double.zeros(rows.size)
    for piece in rows.pieces():
        if exact:
            result[piece] = (rows.exact(piece) * coefficients[:, None]).sum()
        else:
            result.high[piece] = coefficients.high @ rows.rounded(piece)
    return result
