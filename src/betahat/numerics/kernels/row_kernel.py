"""Compiled work on each row of a tall input: sums by cell, and products with a vector."""

from typing import Any

import numpy as np

from betahat.numerics.arithmetic import accumulate, two_sum
from betahat.numerics.compiling import inline, kernel, step
from betahat.numerics.double import Double
from betahat.numerics.kernels.panel import (
    PANEL_ROWS,
    PITCH,
    STEP,
    address_of,
    allocate,
    allocate_exact,
    describe,
    pack,
    times,
    weights_of,
)
from betahat.numerics.kernels.simd import (
    load,
    load_four,
    load_four_transposed,
    prefetch,
    splat,
    store,
)
from betahat.numerics.kernels.vectors import LANES
from betahat.numerics.working_rows import WorkingRows

_AHEAD = 16  # rows by which the fetching of cells leads


@step
def _products(panels: Any, weighted: bool, pairs: Any, count: int, out: int) -> None:
    """Up to four pairs' products into columns 0 to 3 of `out`, and their low parts into 4 to 7."""
    weights, high, low = panels
    for pair in range(len(pairs)):
        a, b = pairs[pair, 0] * PITCH, pairs[pair, 1] * PITCH
        for at in range(0, 8 * count, STEP):
            value, error = load(high + b + at), load(low + b + at)
            if a:
                value, error = times(value, error, load(high + a + at), load(low + a + at))
            if weighted:
                value, error = times(value, error, load(weights + at), splat(0.0))
            store(out + pair * PITCH + at, value)
            store(out + (4 + pair) * PITCH + at, error)


@inline
def _add_to_cell(at: int, value: Any, error: Any, exact: bool) -> None:
    """Add to one cell's sums, which have three words if `exact` and else two."""
    high, middle = load_four(at), load_four(at + 32)
    if exact:
        high, middle, low = accumulate(high, middle, load_four(at + 64), value, error)
        store(at + 64, low)
    else:
        high, carry = two_sum(high, value)
        middle = middle + (carry + error)
    store(at, high)
    store(at + 32, middle)


@kernel
def _cell_sums(
    source: Any, panels: Any, weights: Any, codes: Any, pairs: Any, products: int, sums: Any
) -> None:
    raw_low, high, low = panels
    size, exact, cell = source[2], sums.shape[2] == 3, sums.strides[1]
    for start in range(0, size, PANEL_ROWS):
        count = min(PANEL_ROWS, size - start)
        pack(source, start, count, raw_low, high, low)
        for i in range(count if len(weights) else 0):  # the constant has no low part to gather
            store(raw_low + 8 * i, weights[start + i])
        for group in range(len(sums)):
            _products(panels, len(weights) > 0, pairs[4 * group : 4 * group + 4], count, products)
            table = np.intp(sums.ctypes.data) + group * sums.strides[0]
            for i in range(0, count, 4):
                values = load_four_transposed(products + 8 * i, PITCH, None, None)
                errors = load_four_transposed(products + 4 * PITCH + 8 * i, PITCH, None, None)
                for row in range(min(4, count - i)):
                    prefetch(table + codes[min(start + i + row + _AHEAD, size - 1)] * cell)
                    _add_to_cell(
                        table + codes[start + i + row] * cell, values[row], errors[row], exact
                    )


def cell_sums(
    rows: WorkingRows,
    codes: np.ndarray,
    cells: int,
    left: np.ndarray,
    right: np.ndarray,
    exact: bool,
) -> Double:
    """Sums of w z_left z_right by cell, cells x pairs. Four pairs are added at a time."""
    source, _alive = describe(rows)
    (_memory, panels), (_more, products) = allocate_exact(rows.width), allocate(8)
    pairs, codes = (
        np.column_stack([left, right]).astype(np.intp),
        np.require(codes, np.intp, ("C", "W")),
    )
    sums = np.zeros((-(-len(pairs) // 4), cells, 3 if exact else 2, 4))
    _cell_sums(source, panels, weights_of(rows), codes, pairs, products, sums)
    first, second, *third = (
        word.reshape(cells, 4 * len(sums))[:, : len(pairs)] for word in sums.transpose(2, 1, 0, 3)
    )
    total = Double(*two_sum(first, second))
    return total + third[0] if exact else total


@kernel
def _combine(source: Any, panels: Any, vector: Any, out_high: int, out_low: int) -> None:
    raw_low, high, low = panels
    size = source[2]
    for start in range(0, size, PANEL_ROWS):
        count = min(PANEL_ROWS, size - start)
        pack(source, start, count, raw_low, high, low)
        for at in range(0, 8 * count, STEP):
            value = error = splat(0.0)
            for j in range(vector.shape[1]):
                here, b, b_low = j * PITCH + at, splat(vector[0, j]), splat(vector[1, j])
                product, lost = times(load(high + here), load(low + here), b, b_low)
                value, carry = two_sum(value, product)
                error = error + (carry + lost)
            value, error = two_sum(value, error)
            store(out_high + 8 * start + at, value)
            store(out_low + 8 * start + at, error)


def combine(rows: WorkingRows, coefficients: Double) -> Double:
    """Each row times a vector."""
    source, _alive = describe(rows)
    _memory, panels = allocate_exact(rows.width)
    high, low = np.empty((2, rows.size + LANES))
    vector = np.array([coefficients.high, coefficients.low])
    _combine(source, panels, vector, address_of(high), address_of(low))
    return Double(high[: rows.size], low[: rows.size])
