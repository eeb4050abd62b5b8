"""Cross-products of tall inputs, compiled: pack a panel of rows, then sweep tiles over it."""

from typing import Any

import numpy as np

from betahat.numerics.arithmetic import UNIT
from betahat.numerics.compiling import inline, kernel, step
from betahat.numerics.double import Double
from betahat.numerics.panel import (
    ADDRESS,
    COLUMN_STRIDE,
    COLUMNS,
    PANEL_ROWS,
    PITCH,
    ROW_STRIDE,
    STEP,
    allocate,
    describe,
    gather,
    pack,
    shifted,
)
from betahat.numerics.rows import JITTER, JITTER_PERIOD, Rows
from betahat.numerics.simd import LANES, fma, load, peek, splat, store, total
from betahat.numerics.tiles import exact_tile, fast_tile

_EXACT_ROWS = 32 * LANES  # longer runs would let the compensation's own error near the alias bound
_BAND = 96  # columns that stay in the second-level cache while every other passes them
_UNWEIGHTED = np.empty(0)
_WRAPPED_JITTER = np.concatenate([JITTER, JITTER[:PANEL_ROWS]])


def address_of(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def weights_of(rows: Rows) -> np.ndarray:
    """The weights as kernels take them: empty where there are none."""
    return _UNWEIGHTED if rows.weights is None else np.require(rows.weights, np.float64, "CW")


@inline
def _upcoming(source: Any, row: int, rows: int, tile: int, tiles: int) -> tuple[int, int]:
    """The part of the next panel's input that one tile should fetch: an address and its bytes."""
    strips, kept = source[0], source[1]
    if len(strips) == 0 or len(kept) or not 0 < strips[0, COLUMN_STRIDE] < strips[0, ROW_STRIDE]:
        return 0, 0
    if strips[0, ROW_STRIDE] > 16 * strips[0, COLUMNS]:
        return 0, 0
    share = rows * strips[0, ROW_STRIDE] // tiles + 1
    return strips[0, ADDRESS] + row * strips[0, ROW_STRIDE] + tile * share, share


@step
def _sweep(
    left: int, right: int, count: int, sums: Any, norms: int, source: Any, next_row: int
) -> None:
    """Add left'right to the upper tiles of `sums`, exactly if `norms` is not 0."""
    width = sums.shape[1]
    pitch, lows, length = 8 * width, 8 * width * width, 8 * count
    tile, tiles = 0, width // 4 * (width // 4 + 1) // 2
    first, share = _upcoming(source, next_row, count, 0, tiles)
    pace = share * STEP // length + 1 if share else 0
    first = first if share else left
    for band in range(0, width, _BAND):
        end = min(band + _BAND, width)
        for i in range(0, end, 4):
            for j in range(max(i, band), end, 4):
                a, b, at = left + i * PITCH, right + j * PITCH, sums.ctypes.data + i * pitch + 8 * j
                ahead = first + tile * share
                if norms:
                    a_norms, b_norms = norms + 8 * i, norms + pitch + 8 * j
                    exact_tile(a, b, length, at, pitch, lows, ahead, pace, a_norms, b_norms)
                else:
                    fast_tile(a, b, length, at, pitch, lows, ahead, pace)
                tile += 1


@step
def _pack_rounded(source: Any, start: int, count: int, low: int, panel: int, spread: Any) -> bool:
    """Gather rows, shifted and times the constant's column. False if a value is not finite."""
    strips, kept, _, scale, shift, has_low = source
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
        spread[j] += total(squares) ** 2
        if not spread[j] < np.inf:
            return False
    return True


@kernel
def _fast(
    source: Any, weights: Any, jitter: Any, low: int, panel: int, sums: Any, spread: Any
) -> bool:
    size = source[2]
    for start in range(0, size, PANEL_ROWS):
        count = min(PANEL_ROWS, size - start)
        scales = jitter.ctypes.data + 8 * (start % JITTER_PERIOD)
        for at in range(0, 8 * count, STEP):
            store(panel + at, load(scales + at))
        for i in range(count if len(weights) else 0):
            store(panel + 8 * i, peek(panel + 8 * i) * np.sqrt(weights[start + i]))
        if not _pack_rounded(source, start, count, low, panel, spread):
            return False
        _sweep(panel, panel, count, sums, np.intp(0), source, start + count)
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
def _weigh(weights: int, count: int, width: int, panels: Any) -> None:
    _, high, low, weighted_high, weighted_low = panels
    for j in range(width):
        for at in range(0, 8 * count, STEP):
            here, weight = j * PITCH + at, load(weights + at)
            product = load(high + here) * weight
            error = fma(load(high + here), weight, -product)
            store(weighted_high + here, product)
            store(weighted_low + here, fma(load(low + here), weight, error))


@kernel
def _exact(source: Any, weights: Any, panels: Any, sums: Any, norms: int) -> bool:
    raw_low, high, low, left_high, left_low = panels
    size, width, padded, plain = source[2], len(source[4]), sums.shape[1], np.intp(0)
    for start in range(0, size, _EXACT_ROWS):
        count = min(_EXACT_ROWS, size - start)
        pack(source, start, count, raw_low, high, low)
        if len(weights):
            for i in range(count):  # the constant's column of `raw_low` is otherwise unused
                store(raw_low + 8 * i, weights[start + i])
            _weigh(raw_low, count, width, panels)
        left_low_matters = _norms(left_low, count, width, norms) > 0
        low_matters = _norms(low, count, width, norms) > 0 if len(weights) else left_low_matters
        every = _norms(left_high, count, width, norms)
        if not every + _norms(high, count, width, norms + 8 * padded) < np.inf:
            return False
        _sweep(left_high, high, count, sums, norms, source, start + count)
        if low_matters:
            _sweep(left_high, low, count, sums, plain, source, start + count)
        if left_low_matters:
            _sweep(left_low, high, count, sums, plain, source, start + count)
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


def fast_gram(rows: Rows) -> tuple[Double, np.ndarray]:
    """Z'WZ from float64 products, and a bound on each diagonal entry's rounding error."""
    source, _alive = describe(rows)
    padded = rows.width + -rows.width % 4
    (_memory, panel), (_low_memory, low) = allocate(padded), allocate(padded * rows.has_low)
    sums, spread = np.zeros((2, padded, padded)), np.zeros(rows.width)
    finite = _fast(source, weights_of(rows), _WRAPPED_JITTER, low, panel, sums, spread)
    gram = _finished(sums, rows.width, finite)
    # Errors add in quadrature over panels. Where one panel dominates, so may one lane of it.
    spread = np.sqrt(spread)
    concentration = spread / (gram.high.diagonal() + 1e-300)
    return gram, UNIT * spread * (4 + 6 * concentration) * (8 / LANES) ** 0.5


def exact_gram(rows: Rows) -> Double:
    """Z'WZ to about 1e-31 of the products of the columns' norms."""
    source, _alive = describe(rows)
    padded = rows.width + -rows.width % 4
    _memory, first = allocate(5 * padded)
    raw_low, high, low, left_high, left_low = (first + i * padded * PITCH for i in range(5))
    if rows.weights is None:
        left_high, left_low = high, low
    sums, norms = np.zeros((2, padded, padded)), np.zeros(2 * padded)
    panels = (raw_low, high, low, left_high, left_low)
    return _finished(
        sums, rows.width, _exact(source, weights_of(rows), panels, sums, address_of(norms))
    )
