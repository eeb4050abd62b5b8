"""Compiled whitening of narrow rows, and what checks need of them, while they are in the cache."""

from typing import Any, NamedTuple

import numpy as np

from betahat.numerics.compiling import kernel, step
from betahat.numerics.kernels.panel import (
    PANEL_ROWS,
    PITCH,
    STEP,
    address_of,
    allocate,
    describe,
    gather,
)
from betahat.numerics.kernels.simd import fma, load, load_transposed, peek, splat, store, total
from betahat.numerics.kernels.vectors import LANES
from betahat.numerics.working_rows import WorkingRows

_SPAN = 4 * LANES  # rows at a time, whose four sums do not wait for each other


class Whitened(NamedTuple):
    """Of rows z. The last three are of the series (residual, z times the root of the weight)."""

    lengths: np.ndarray  # z'z
    along: np.ndarray  # d'z, directions x rows
    products: np.ndarray  # the sum of s s' over the steps s from row to row
    lagged: np.ndarray  # for each column, the sum of each step times the one before
    ends: np.ndarray  # the first two rows and the last two


@step
def _combine(panel: int, length: int, matrix: Any, out: int, pitch: int) -> None:
    """Write a column for each row of the matrix. Half of a whitener is trailing zeros."""
    for k in range(len(matrix)):
        row = np.intp(matrix.ctypes.data) + 8 * k * matrix.shape[1]
        last = matrix.shape[1]
        while last and not peek(row + 8 * last - 8):
            last -= 1
        for at in range(0, length, 4 * STEP):
            a = b = c = d = splat(0.0)
            for j in range(last):
                by, here = splat(peek(row + 8 * j)), panel + j * PITCH + at
                a, b = fma(load(here), by, a), fma(load(here + STEP), by, b)
                c, d = fma(load(here + 2 * STEP), by, c), fma(load(here + 3 * STEP), by, d)
            here = out + k * pitch + at
            store(here, a)
            store(here + STEP, b)
            store(here + 2 * STEP, c)
            store(here + 3 * STEP, d)


@step
def _add_levels(table: Any, codes: int, values: int, length: int, out: int) -> None:
    """Add to each row its value times the table's row at its code."""
    for k in range(0, table.shape[1], 4):
        first = np.intp(table.ctypes.data) + 8 * k
        for at in range(0, length, STEP):
            a, b, c, d = load_transposed(first, 8 * table.shape[1], codes + at, None)
            by, here = load(values + at), out + k * PITCH + at
            store(here, fma(a, by, load(here)))
            store(here + PITCH, fma(b, by, load(here + PITCH)))
            store(here + 2 * PITCH, fma(c, by, load(here + 2 * PITCH)))
            store(here + 3 * PITCH, fma(d, by, load(here + 3 * PITCH)))


@step
def _dot(left: int, right: int, length: int) -> float:
    a = b = c = d = splat(0.0)
    for at in range(0, length, 4 * STEP):
        x, y = left + at, right + at
        a, b = fma(load(x), load(y), a), fma(load(x + STEP), load(y + STEP), b)
        c = fma(load(x + 2 * STEP), load(y + 2 * STEP), c)
        d = fma(load(x + 3 * STEP), load(y + 3 * STEP), d)
    return total((a + b) + (c + d))


@step
def _add_steps(series: int, steps: int, count: int, opening: bool, sums: Any) -> None:
    """Before each column's first place there is room for the last of the panel before."""
    products, lagged, ends = sums
    for k in range(len(lagged)):
        values, changes = series + k * PITCH, steps + k * PITCH
        if opening:
            ends[0, k], ends[1, k], ends[3, k] = peek(values), peek(values + 8), peek(values)
        store(values - 8, ends[3, k])
        ends[2, k], ends[3, k] = peek(values + 8 * count - 16), peek(values + 8 * count - 8)
        for at in range(0, 8 * count, STEP):
            store(changes + at, load(values + at) - load(values + at - 8))
        for i in range(count, count + -count % _SPAN):
            store(changes + 8 * i, 0.0)
        lagged[k] += _dot(changes, changes - 8, 8 * count)
        store(changes - 8, peek(changes + 8 * count - 8))
        for j in range(k + 1):
            products[k, j] = products[j, k] = products[k, j] + _dot(
                changes, steps + j * PITCH, 8 * count
            )


@kernel
def _whiten(source: Any, whitener: Any, given: Any, panels: Any, out: Any, sums: Any) -> None:
    (strips, kept, size, scale, shift, has_low), (dense, table, codes, numerics) = source, whitener
    (directions, residuals, roots), (high, low, series, steps) = given, panels
    whitened, lengths = series + PITCH, np.intp(out.ctypes.data)
    for start in range(0, size, PANEL_ROWS):
        count = PANEL_ROWS if start + PANEL_ROWS < size else size - start
        length, here, pitch = 8 * count, lengths + 8 * start, 8 * out.shape[1]
        gather(strips, kept, start, count, high, low)
        for j in range(1, len(shift)):
            for at in range(j * PITCH, j * PITCH + length, STEP):
                value = load(high + at) * scale[j] - shift[j]
                store(high + at, value + load(low + at) * scale[j] if has_low else value)
        _combine(high, length, dense, whitened, np.intp(PITCH))
        for i in range(len(codes)):
            first = np.intp(codes.ctypes.data) + 8 * (i * codes.shape[1] + start)
            _add_levels(table, first, high + numerics[i] * PITCH, length, whitened)
        _combine(whitened, length, directions, here + pitch, pitch)
        for at in range(0, length, STEP):
            squares = splat(0.0)
            for k in range(whitened + at, whitened + at + len(dense) * PITCH, PITCH):
                squares = fma(load(k), load(k), squares)
            store(here + at, squares)
        if len(residuals):
            for i in range(count):
                store(series + 8 * i, residuals[np.uintp(start + i)])
            for k in range(len(dense) if len(roots) else 0):
                for i in range(count):
                    at = whitened + k * PITCH + 8 * i
                    store(at, peek(at) * roots[np.uintp(start + i)])
            _add_steps(series, steps, count, start == 0, sums)


def whiten(
    rows: WorkingRows,
    dense: np.ndarray,
    raw: np.ndarray,
    indicators: list[tuple[np.ndarray, int]],
    directions: np.ndarray,
    residuals: np.ndarray | None,
) -> Whitened:
    """z is a row times `dense`, plus for each indicator a row of `raw` times a numeric column.

    With `residuals`, of two rows or more, the steps are summed too.
    """
    (source, _alive), rank, size = describe(rows), dense.shape[1], rows.size
    padded, room = rank + -rank % 4, size + -size % _SPAN
    table, codes = np.zeros((len(raw), padded)), np.zeros((len(indicators), room), np.intp)
    table[:, :rank] = raw
    for own, (columns, _) in zip(codes, indicators, strict=True):
        own[:size] = columns
    numerics = np.array([numeric for _, numeric in indicators], np.intp)
    memory, high = allocate(2 * (rows.width + 1 + padded))
    memory[(high - address_of(memory)) // 8 :][:PANEL_ROWS] = 1
    low, series = high + rows.width * PITCH, high + 2 * rows.width * PITCH
    weights = None if residuals is None else rows.weights
    given = (
        np.array(directions, order="C"),
        np.empty(0) if residuals is None else np.require(residuals, float, ("C", "W")),
        np.empty(0) if weights is None else np.sqrt(weights),
    )
    out = np.empty((1 + len(directions), room))
    sums = np.zeros((1 + rank, 1 + rank)), np.zeros(1 + rank), np.zeros((4, 1 + rank))
    panels = high, low, series, series + (1 + padded) * PITCH
    _whiten(source, (dense.T.copy(), table, codes, numerics), given, panels, out, sums)
    return Whitened(out[0, :size], out[1:, :size], *sums)
