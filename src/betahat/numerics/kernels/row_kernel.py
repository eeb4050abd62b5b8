"""Compiled work on each row of a tall input: its product with a vector, and its kind of values."""

from typing import Any

import numpy as np

from betahat.numerics.arithmetic import if_above, two_sum
from betahat.numerics.compiling import kernel
from betahat.numerics.double import Double
from betahat.numerics.kernels.panel import (
    PANEL_ROWS,
    PITCH,
    STEP,
    address_of,
    allocate,
    allocate_exact,
    describe,
    gather,
    pack,
    times,
)
from betahat.numerics.kernels.simd import load, splat, store, total
from betahat.numerics.kernels.vectors import LANES
from betahat.numerics.working_rows import WorkingRows

_ROUNDER = 1.5 * 2.0**52  # adding it leaves no fraction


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


@kernel
def _add_misses(source: Any, panel: int, limit: float, misses: Any) -> None:
    size = source[2]
    for start in range(0, size, PANEL_ROWS):
        count = PANEL_ROWS if start + PANEL_ROWS < size else size - start
        gather(source[0], source[1], start, count, panel, panel)
        for j in range(1, len(misses)):
            miss = splat(0.0)
            # A last vector may reach into earlier rows of the same column, or zeros.
            for at in range(panel + j * PITCH, panel + j * PITCH + 8 * count, STEP):
                value = abs(load(at))
                fraction = abs(value + _ROUNDER - _ROUNDER - value)
                miss = miss + if_above(splat(limit), value, fraction, 1.0)
            misses[j] += total(miss)


def holds_small_integers(rows: WorkingRows, limit: float) -> np.ndarray:
    """For each stored column, whether its values are all integers of sizes below `limit`."""
    source, _alive = describe(rows)
    (_memory, panel), misses = allocate(rows.width), np.zeros(rows.width)
    _add_misses(source, panel, limit, misses)
    return misses[1:] == 0
