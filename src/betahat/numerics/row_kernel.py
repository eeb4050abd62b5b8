"""Compiled work on each row of a tall input: sums by cell, and products with a vector."""

from typing import Any

import numpy as np

from betahat.numerics.arithmetic import two_sum
from betahat.numerics.compiling import kernel
from betahat.numerics.double import Double
from betahat.numerics.panel import PANEL_ROWS, PITCH, STEP, allocate_exact, describe, pack, times
from betahat.numerics.rows import Rows
from betahat.numerics.simd import LANES, load, peek, splat, store
from betahat.numerics.vector_kernel import address_of, weights_of


@kernel
def _cell_sums(source: Any, panels: Any, weights: Any, codes: Any, pairs: Any, sums: Any) -> None:
    raw_low, high, low = panels
    size = source[2]
    for start in range(0, size, PANEL_ROWS):
        count = min(PANEL_ROWS, size - start)
        pack(source, start, count, raw_low, high, low)
        for i in range(count):
            cell = codes[start + i]
            for pair in range(len(pairs)):
                a, b = pairs[pair, 0] * PITCH + 8 * i, pairs[pair, 1] * PITCH + 8 * i
                value, error = peek(high + b), peek(low + b)
                if pairs[pair, 0]:
                    value, error = times(value, error, peek(high + a), peek(low + a))
                if len(weights):
                    value, error = times(value, error, weights[start + i], 0.0)
                # A third word keeps a long run of additions from wearing down the second.
                sums[cell, pair, 0], carry = two_sum(sums[cell, pair, 0], value)
                middle, carry = two_sum(sums[cell, pair, 1], carry)
                sums[cell, pair, 1], error = two_sum(middle, error)
                sums[cell, pair, 2] += carry + error


def cell_sums(
    rows: Rows, codes: np.ndarray, cells: int, left: np.ndarray, right: np.ndarray
) -> Double:
    """Sums of w z_left z_right by cell, cells x pairs."""
    source, _alive = describe(rows)
    _memory, panels = allocate_exact(rows.width)
    sums, pairs = np.zeros((cells, len(left), 3)), np.column_stack([left, right]).astype(np.intp)
    _cell_sums(source, panels, weights_of(rows), np.require(codes, np.intp, "CW"), pairs, sums)
    return Double(*two_sum(sums[..., 0], sums[..., 1])) + sums[..., 2]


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


def combine(rows: Rows, coefficients: Double) -> Double:
    """Each row times a vector."""
    source, _alive = describe(rows)
    _memory, panels = allocate_exact(rows.width)
    high, low = np.empty((2, rows.size + LANES))
    vector = np.array([coefficients.high, coefficients.low])
    _combine(source, panels, vector, address_of(high), address_of(low))
    return Double(high[: rows.size], low[: rows.size])
