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
    times,
    weights_of,
)
from betahat.numerics.kernels.simd import fma, load, peek, splat, store, total
from betahat.numerics.kernels.tiles import EXACT_TILE_ROWS, FAST_TILE_ROWS, exact_tile, fast_tile
from betahat.numerics.kernels.vectors import LANES
from betahat.numerics.working_rows import JITTER, JITTER_PERIOD, WorkingRows

_EXACT_ROWS = 32 * LANES  # longer runs would let the compensation's own error near the alias bound
_PADDING = 3  # columns of zeros, into which the last tiles reach
_BAND = 96  # columns that stay in the second-level cache while every other passes them
_LOWER = np.tri(32, k=-1, dtype=bool)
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


def _sweeper(tile: Any, rows: int) -> Any:
    """A step that adds left'right to the upper triangle of `sums`, a tile at a time."""

    @step
    def sweep(left: int, right: int, count: int, sums: Any, upcoming: Any, option: Any) -> None:
        pitch, length = sums.shape[1], 8 * count
        width = pitch - _PADDING
        share = upcoming[1] * 8 * rows // (width * (width + 4)) if upcoming[1] else 0
        ahead, pace = upcoming[0] if share else left, (share * STEP + length - 1) // length
        for band in range(0, width, _BAND):
            end = band + _BAND if band + _BAND < width else width
            for i in range(0, end, rows):
                for j in range(i if i >= band else band + i % 4, end, 4):
                    target = np.intp(sums.ctypes.data) + 8 * (i * pitch + j)
                    places = (target, 8 * pitch, 8 * pitch * pitch)
                    a, b = left + i * PITCH, right + j * PITCH
                    tile(a, b, length, places, (ahead, pace), option, i, j)
                    ahead += share

    return sweep


_sweep_fast = _sweeper(fast_tile, FAST_TILE_ROWS)
_sweep_exactly = _sweeper(exact_tile, EXACT_TILE_ROWS)


@step
def _pack_rounded(source: Any, start: int, count: int, panel: int, low: int) -> None:
    """Gather rows, shifted and times the constant's column."""
    strips, kept, _, scale, shift, has_low = source
    gather(strips, kept, start, count, panel, low)
    for j in range(1, len(shift)):
        factor, centre, column = splat(scale[j]), splat(shift[j]), panel + j * PITCH
        plain = shift[j] == 0 and scale[j] == 1 and not has_low
        for at in range(0, 8 * count, STEP):
            weight, value = load(panel + at), load(column + at)
            if plain:
                value = value * weight
            else:  # (x - shift) w = (x w - t) - (shift w - t), which loses nothing to t's rounding
                t = -(centre * weight)
                value = fma(value * factor, weight, t) - fma(centre, weight, t)
                if has_low:
                    value = fma(load(low + j * PITCH + at) * factor, weight, value)
            store(column + at, value)
    for i in range(count, count + -count % LANES):
        for j in range(len(shift)):
            store(panel + j * PITCH + 8 * i, 0.0)


@kernel
def _fast(
    source: Any, weights: Any, noise: Any, low: int, panel: int, sums: Any, spread: Any
) -> bool:
    """`spread` gains the square of each panel's sums of squares; its second row is scratch."""
    size, (jitter, dither) = source[2], noise
    for start in range(0, size, PANEL_ROWS):
        count = PANEL_ROWS if start + PANEL_ROWS < size else size - start
        factor = dither[start // PANEL_ROWS]
        scales = jitter.ctypes.data + 8 * (start % JITTER_PERIOD)
        for at in range(0, 8 * count, STEP):
            store(panel + at, load(scales + at) * splat(factor))
        for i in range(count if len(weights) else 0):
            store(panel + 8 * i, peek(panel + 8 * i) * np.sqrt(weights[start + i]))
        _pack_rounded(source, start, count, panel, low)
        upcoming = _upcoming(source, start + count, count)
        _sweep_fast(panel, panel, count, sums, upcoming, 1 / (factor * factor))
        for j in range(spread.shape[1]):
            squares = sums[0, j, j] - spread[1, j]
            if not squares < np.inf:
                return False
            spread[0, j], spread[1, j] = spread[0, j] + squares * squares, sums[0, j, j]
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
        count = _EXACT_ROWS if start + _EXACT_ROWS < size else size - start
        pack(source, start, count, raw_low, high, low)
        if len(weights):
            _weigh(weights, start, count, width, high, low)
        low_matters = _norms(low, count, width, norms) > 0
        if not _norms(high, count, width, norms) < np.inf:
            return False
        _sweep_exactly(high, high, count, sums, _upcoming(source, start + count, count), norms)
        if low_matters:
            _sweep_fast(high, low, count, sums, (plain, plain), 1.0)
            _sweep_fast(low, high, count, sums, (plain, plain), 1.0)
    return True


def _finished(sums: np.ndarray, width: int, finite: bool) -> Double:
    """The symmetric matrix of which `sums` has the upper triangle."""
    if not finite:
        sums.fill(np.nan)
    for start in range(0, width, len(_LOWER)):  # a band at a time stays in the cache
        band = slice(start, min(start + len(_LOWER), width))
        square, size = sums[:, band, band], band.stop - start
        np.copyto(square, square.mT, where=_LOWER[:size, :size])
        for part in sums if start else ():
            part[band, :start] = part[:start, band].T
    return Double(sums[0, :width, :width], sums[1, :width, :width])


def fast_gram(rows: WorkingRows) -> tuple[Double, np.ndarray]:
    """Z'WZ from float64 products, and a bound on each diagonal entry's rounding error."""
    source, _alive = describe(rows)
    padded = rows.width + _PADDING
    (_memory, panel), (_low_memory, low) = allocate(padded), allocate(padded * rows.has_low)
    sums, spread = np.zeros((2, padded, padded)), np.zeros((2, rows.width))
    noise = _WRAPPED_JITTER, rows.dither(rows.size // PANEL_ROWS + 1)
    finite = _fast(source, weights_of(rows), noise, low, panel, sums, spread)
    gram = _finished(sums, rows.width, finite)
    # Errors add in quadrature over panels. Where one panel dominates, so may one lane of it.
    spread = np.sqrt(spread[0])
    concentration = spread / (gram.high.diagonal() + 1e-300)
    return gram, UNIT * spread * (4 + 6 * concentration)


def exact_gram(rows: WorkingRows) -> Double:
    """Z'WZ to about 1e-31 of the products of the columns' norms."""
    source, _alive = describe(rows)
    padded = rows.width + _PADDING
    _memory, panels = allocate_exact(padded)
    sums, norms = np.zeros((2, padded, padded)), np.zeros(padded)
    finite = _exact(source, weights_of(rows), panels, sums, address_of(norms))
    return _finished(sums, rows.width, finite)
