"""Compiled products of each row of a tall input with a vector."""

from typing import Any

import numpy as np

from betahat.numerics.arithmetic import two_sum
from betahat.numerics.compiling import kernel
from betahat.numerics.double import Double
from betahat.numerics.kernels.panel import (
    PANEL_ROWS,
    PITCH,
    STEP,
    address_of,
    allocate_exact,
    describe,
    pack,
    times,
)
from betahat.numerics.kernels.simd import load, splat, store
from betahat.numerics.kernels.vectors import LANES
from betahat.numerics.working_rows import WorkingRows


@kernel
def _combine(source: Any, panels: Any, vector: Any, out_high: int, out_low: int) -> None:
    raw_low, high, low = panels
    size = source[2]
    for start in range(0, size, PANEL_ROWS):
        count = PANEL_ROWS if start + PANEL_ROWS < size else size - start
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
