"""Cross-products of tall inputs, compiled: pack a panel of rows, then sweep tiles over it."""

from typing import Any

import numpy as np

from betahat.numerics.arithmetic import UNIT
from betahat.numerics.compiling import inline, kernel, step
from betahat.numerics.double import Double
from betahat.numerics.kernels.panel import (
    ADDRESS,
    COLUMN_STRIDE,
    COLUMNS,
    PANEL_ROWS,
    PITCH,
    ROW_STRIDE,
    STEP,
    address_of,
    allocate,
    allocate_exact,
    describe,
    gather,
    pack,
    shifted,
    times,
    weights_of,
)
from betahat.numerics.kernels.simd import fma, load, peek, splat, store, total
from betahat.numerics.kernels.tiles import exact_tile, fast_tile
from betahat.numerics.kernels.vectors import LANES
from betahat.numerics.working_rows import JITTER, JITTER_PERIOD, WorkingRows

_EXACT_ROWS = 32 * LANES  # longer runs would let the compensation's own error near the alias bound
_BAND = 96  # columns that stay in the second-level cache while every other passes them
_WRAPPED_JITTER = np.concatenate([JITTER, JITTER[:PANEL_ROWS]])


@inline
def _upcoming(source: Any, row: int, rows: int) -> tuple[int, int]:
    """The address and length of the next panel's input, where it is one run of memory."""
    strips, kept = source[0], source[1]
    if len(strips) == 0 or len(kept):
        return 0, 0
    down, across = strips[0, ROW_STRIDE], strips[0, COLUMN_STRIDE]
    if not 0 < across < down <= 16 * strips[0, COLUMNS]:
        return 0, 0
    return strips[0, ADDRESS] + row * down, rows * down


@step
def _sweep(
    left: int, right: int, count: int, sums: Any, upcoming: Any, norms: int, scale: float
) -> None:
    """Add left'right to the upper tiles of `sums`: exactly if `norms` is not 0, else scaled."""
    width, length = sums.shape[1], 8 * count
    share = upcoming[1] // (width // 4 * (width // 4 + 1) // 2)
    ahead, pace = upcoming[0] if share else left, (share * STEP + length - 1) // length
    for band in range(0, width, _BAND):
        end = min(band + _BAND, width)
        for i in range(0, end, 4):
            for j in range(max(i, band), end, 4):
                a, b, fetch = left + i * PITCH, right + j * PITCH, (ahead, pace)
                target = (np.intp(sums.ctypes.data) + 8 * (i * width + j), 8 * width, 8 * width**2)
                if norms:
                    exact_tile(a, b, length, target, fetch, (norms + 8 * i, norms + 8 * j))
                else:
                    fast_tile(a, b, length, target, fetch, scale)
                ahead += share


@step
def _pack_rounded(
    source: Any, start: int, count: int, panels: Any, spread: Any, undo: float
) -> bool:
    """Gather rows, shifted and times the constant's column. False if a value is not finite."""
    (strips, kept, _, scale, shift, has_low), (panel, low) = source, panels
    gather(strips, kept, start, count, panel, low)
    for j in range(len(shift)):
        for i in range(count, count + -count % LANES):
            store(panel + j * PITCH + 8 * i, 0.0)
        factor, minus_shift, squares = splat(scale[j]), splat(-shift[j]), splat(0.0)
        column, plain = j * PITCH, shift[j] == 0 and scale[j] == 1 and not has_low
        for at in range(0, 8 * count, STEP):
            value, here = load(panel + at), column + at
            if j and plain:
                value = load(panel + here) * value
            elif j:
                high, error = shifted(panel + here, low + here, has_low, factor, minus_shift)
                value = fma(high, value, error * value)
            store(panel + here, value)
            squares = fma(value, value, squares)
        spread[j] += (total(squares) * undo) ** 2
        if not spread[j] < np.inf:
            return False
    return True


@kernel
def _fast(
    source: Any, weights: Any, noise: Any, low: int, panel: int, sums: Any, spread: Any
) -> bool:
    size, (jitter, dither) = source[2], noise
    for start in range(0, size, PANEL_ROWS):
        count, factor = min(PANEL_ROWS, size - start), dither[start // PANEL_ROWS]
        scales = jitter.ctypes.data + 8 * (start % JITTER_PERIOD)
        for at in range(0, 8 * count, STEP):
            store(panel + at, load(scales + at) * splat(factor))
        for i in range(count if len(weights) else 0):
            store(panel + 8 * i, peek(panel + 8 * i) * np.sqrt(weights[start + i]))
        undo = 1 / (factor * factor)
        if not _pack_rounded(source, start, count, (panel, low), spread, undo):
            return False
        _sweep(panel, panel, count, sums, _upcoming(source, start + count, count), np.intp(0), undo)
    return True


@step
def _norms(panel: int, count: int, width: int, norms: int) -> float:
    """Write each column's norm, and return their sum."""
    every = 0.0
    for j in range(width):
        squares = splat(0.0)
        for at in range(j * PITCH, j * PITCH + 8 * count, STEP):
            squares = fma(load(panel + at), load(panel + at), squares)
        norm = np.sqrt(total(squares))
        store(norms + 8 * j, norm)
        every += norm
    return every


@step
def _weigh(weights: Any, start: int, count: int, width: int, high: int, low: int) -> None:
    """Multiply each row by the root of its weight, which the constant's column then holds."""
    for i in range(count):
        weight = weights[start + i]
        root = np.sqrt(weight)
        store(high + 8 * i, root)
        store(low + 8 * i, fma(-root, root, weight) / (2 * root + 1e-300))
    for j in range(1, width):
        for at in range(0, 8 * count, STEP):
            here = j * PITCH + at
            value, error = times(
                load(high + here), load(low + here), load(high + at), load(low + at)
            )
            store(high + here, value)
            store(low + here, error)


@kernel
def _exact(source: Any, weights: Any, panels: Any, sums: Any, norms: int) -> bool:
    raw_low, high, low = panels
    size, width, plain = source[2], len(source[4]), np.intp(0)
    for start in range(0, size, _EXACT_ROWS):
        count = min(_EXACT_ROWS, size - start)
        pack(source, start, count, raw_low, high, low)
        if len(weights):
            _weigh(weights, start, count, width, high, low)
        low_matters = _norms(low, count, width, norms) > 0
        if not _norms(high, count, width, norms) < np.inf:
            return False
        _sweep(high, high, count, sums, _upcoming(source, start + count, count), norms, 1.0)
        if low_matters:
            _sweep(high, low, count, sums, (plain, plain), plain, 1.0)
            _sweep(low, high, count, sums, (plain, plain), plain, 1.0)
    return True


@kernel
def _mirror(sums: Any) -> None:
    for part in range(2):
        for i in range(sums.shape[1]):
            for j in range(i):
                sums[part, i, j] = sums[part, j, i]


def _finished(sums: np.ndarray, width: int, finite: bool) -> Double:
    _mirror(sums)
    if not finite:
        sums.fill(np.nan)
    return Double(sums[0, :width, :width], sums[1, :width, :width])


def fast_gram(rows: WorkingRows) -> tuple[Double, np.ndarray]:
    """Z'WZ from float64 products, and a bound on each diagonal entry's rounding error."""
    source, _alive = describe(rows)
    padded = rows.width + -rows.width % 4
    (_memory, panel), (_low_memory, low) = allocate(padded), allocate(padded * rows.has_low)
    sums, spread = np.zeros((2, padded, padded)), np.zeros(rows.width)
    noise = _WRAPPED_JITTER, rows.dither(rows.size // PANEL_ROWS + 1)
    finite = _fast(source, weights_of(rows), noise, low, panel, sums, spread)
    gram = _finished(sums, rows.width, finite)
    # Errors add in quadrature over panels. Where one panel dominates, so may one lane of it.
    spread = np.sqrt(spread)
    concentration = spread / (gram.high.diagonal() + 1e-300)
    return gram, UNIT * spread * (4 + 6 * concentration) * (8 / LANES) ** 0.5


def exact_gram(rows: WorkingRows) -> Double:
    """Z'WZ to about 1e-31 of the products of the columns' norms."""
    source, _alive = describe(rows)
    padded = rows.width + -rows.width % 4
    _memory, panels = allocate_exact(padded)
    sums, norms = np.zeros((2, padded, padded)), np.zeros(padded)
    finite = _exact(source, weights_of(rows), panels, sums, address_of(norms))
    return _finished(sums, rows.width, finite)
