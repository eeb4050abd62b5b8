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
    allocate,
    allocate_exact,
    describe,
    gather,
    pack,
    times,
    weights_of,
)
from betahat.numerics.kernels.simd import fma, load, peek, splat, store, total
from betahat.numerics.kernels.tiles import (
    IS_LONG,
    LOW_NORM,
    NORM,
    TILE_ROWS,
    exact_tile,
    fast_tile,
    norms_of,
)
from betahat.numerics.kernels.vectors import LANES
from betahat.numerics.working_rows import JITTER, JITTER_PERIOD, WorkingRows

_PADDING = 3  # columns of zeros, into which the last tiles reach
_BAND = 96  # columns that stay in the second-level cache while every other passes them
# Multiples of 2^-8 in columns of smaller norms have products that float64 sums with no rounding.
_ROUNDER, _SHORT_NORM = 1.5 * 2.0**44, 2.0**18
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


def _sweeper(tile: Any) -> Any:
    """A step that adds a panel's products to the upper triangle of `sums`, a tile at a time."""

    @step
    def sweep(panel: int, count: int, sums: Any, upcoming: Any, option: Any) -> None:
        pitch, length = sums.shape[1], 8 * count
        width = pitch - _PADDING
        share = upcoming[1] * 8 * TILE_ROWS // (width * (width + 4)) if upcoming[1] else 0
        ahead, pace = upcoming[0] if share else panel, (share * STEP + length - 1) // length
        for band in range(0, width, _BAND):
            end = band + _BAND if band + _BAND < width else width
            for i in range(0, end, TILE_ROWS):
                for j in range(i if i >= band else band + i % 4, end, 4):
                    target = np.intp(sums.ctypes.data) + 8 * (i * pitch + j)
                    places = (target, 8 * pitch, 8 * pitch * pitch)
                    a, b = panel + i * PITCH, panel + j * PITCH
                    tile(a, b, length, places, (ahead, pace), option, i, j)
                    ahead += share

    return sweep


_sweep_fast, _sweep_exactly = _sweeper(fast_tile), _sweeper(exact_tile)


@step
def _pack_rounded(source: Any, start: int, count: int, panel: int, low: int) -> None:
    """Gather rows, shifted and times the constant's column."""
    strips, kept, _, scale, shift, has_low = source
    gather(strips, kept, start, count, panel, low)
    for j in range(1, len(shift)):
        factor, centre, column = splat(scale[j]), splat(shift[j]), panel + j * PITCH
        if shift[j] == 0 and scale[j] == 1 and not has_low:
            for at in range(0, 8 * count, 2 * STEP):
                store(column + at, load(column + at) * load(panel + at))
                store(column + at + STEP, load(column + at + STEP) * load(panel + at + STEP))
            continue
        for at in range(0, 8 * count, STEP):
            # (x - shift) w = (x w - t) - (shift w - t), which loses nothing to t's rounding
            weight = load(panel + at)
            t = centre * weight
            value = fma(load(column + at) * factor, weight, -t) - fma(centre, weight, -t)
            store(column + at, value)
        for at in range(0, 8 * count * has_low, STEP):
            part = load(low + j * PITCH + at) * factor
            store(column + at, fma(part, load(panel + at), load(column + at)))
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
        _sweep_fast(panel, count, sums, upcoming, 1 / (factor * factor))
        for j in range(spread.shape[1]):
            squares = sums[0, j, j] - spread[1, j]
            if not squares < np.inf:
                return False
            spread[0, j], spread[1, j] = spread[0, j] + squares * squares, sums[0, j, j]
    return True


@step
def _survey(high: int, low: int, count: int, survey: Any) -> bool:
    """Fill the survey that `exact_tile` reads. Returns whether the values are finite.

    `low` is 0 where no column has low parts.
    """
    first, pitch, width = np.intp(survey.ctypes.data), survey.strides[0], survey.shape[1] - _PADDING
    norms_of(high, 8 * count, width, first + NORM * pitch)
    if low:
        norms_of(low, 8 * count, width, first + LOW_NORM * pitch)
    for j in range(width):
        if not survey[NORM, j] < np.inf:
            return False
        if survey[NORM, j] > _SHORT_NORM:
            survey[IS_LONG, j] = 1.0
        if survey[IS_LONG, j] == 0:  # a column that once was long is not tried again
            rest = splat(0.0)
            for at in range(high + j * PITCH, high + j * PITCH + 8 * count, STEP):
                rest = rest + abs(load(at) + _ROUNDER - _ROUNDER - load(at))
            survey[IS_LONG, j] = total(rest)
    return True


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
def _exact(source: Any, weights: Any, panels: Any, sums: Any, survey: Any) -> bool:
    raw_low, high, low = panels
    size, width = source[2], len(source[4])
    known = np.intp(survey.ctypes.data), low - high, width
    for start in range(0, size, PANEL_ROWS):
        count = PANEL_ROWS if start + PANEL_ROWS < size else size - start
        has_low = pack(source, start, count, raw_low, high, low) or len(weights) > 0
        if len(weights):
            _weigh(weights, start, count, width, high, low)
        if not _survey(high, low * has_low, count, survey):
            return False
        _sweep_exactly(high, count, sums, _upcoming(source, start + count, count), known)
        for at in range(low, low + width * PITCH if len(weights) else low, STEP):
            store(at, splat(0.0))  # as `pack` expects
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
    sums, survey = np.zeros((2, padded, padded)), np.zeros((3, padded))
    finite = _exact(source, weights_of(rows), panels, sums, survey)
    return _finished(sums, rows.width, finite)
