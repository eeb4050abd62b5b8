"""Packing: a few hundred rows of any type and stride become a float64 panel in the cache.

A panel holds each column's rows side by side, PITCH bytes from one column to the next, and is
named by its address.
"""

from typing import Any

import numpy as np
from numba import types

from betahat.numerics.arithmetic import two_sum
from betahat.numerics.compiling import inline, shared, step
from betahat.numerics.kernels.simd import (
    ELEMENT_TYPES,
    fma,
    load,
    load_transposed,
    peek,
    prefetch,
    read,
    read_vectors,
    splat,
    store,
)
from betahat.numerics.kernels.vectors import LANES
from betahat.numerics.working_rows import WorkingRows

PANEL_ROWS = 64 * LANES  # so that each lane adds as many products on any processor
PITCH = 8 * (PANEL_ROWS + 8)  # not a power of two, or all columns would share cache sets
STEP = 8 * LANES  # bytes in a vector

# A strip's row in the table that `describe` makes.
ADDRESS, ROW_STRIDE, COLUMN_STRIDE, COLUMNS, ELEMENT, SIZE, FIRST, IS_LOW = range(8)

_AHEAD = 16  # rows fetched before they are needed
_EVERY_ROW = np.empty(0, np.intp)
_UNWEIGHTED = np.empty(0)


def address_of(array: np.ndarray) -> int:
    return int(array.__array_interface__["data"][0])


def weights_of(rows: WorkingRows) -> np.ndarray:
    """The weights as kernels take them: empty where there are none."""
    return _UNWEIGHTED if rows.weights is None else np.require(rows.weights, np.float64, ("C", "W"))


def describe(rows: WorkingRows) -> tuple[tuple[Any, ...], list[np.ndarray]]:
    """The rows as kernels take them, and the arrays that must outlive the call."""
    _load_gather()
    table: list[list[int]] = []
    alive, first = [], 1
    for strip in rows.strips:
        for is_low, values in enumerate(strip):
            if values is None:
                continue
            if values.dtype not in ELEMENT_TYPES:
                values = values.astype(np.float64)
            alive.append(values)
            element = ELEMENT_TYPES.index(values.dtype)
            row = [
                address_of(values),
                *values.strides,
                values.shape[1],
                element,
                values.itemsize,
                first,
                is_low,
            ]
            if table and _continues(table[-1], row):
                table[-1][COLUMNS] += 1
                table[-1][COLUMN_STRIDE] = values.itemsize
            else:
                table.append(row)
        first += strip.high.shape[1]
    kept = _EVERY_ROW if rows.kept is None else np.ascontiguousarray(rows.kept, np.intp)
    scale = np.ones(rows.width) if rows.exponents is None else np.ldexp(1.0, -rows.exponents)
    strips = np.array(table, np.intp).reshape(-1, 8)
    return (strips, kept, rows.size, scale, np.array(rows.working_shift), rows.has_low), alive


def _continues(strip: list[int], column: list[int]) -> bool:
    """Whether a column is the next in a strip's rows, as in a frame over a row-major matrix."""
    return (
        column[ADDRESS] == strip[ADDRESS] + strip[COLUMNS] * strip[SIZE]
        and column[COLUMNS] == 1
        and (strip[COLUMNS] == 1 or strip[COLUMN_STRIDE] == strip[SIZE])
        and column[FIRST] == strip[FIRST] + strip[COLUMNS]
        and all(column[field] == strip[field] for field in (ROW_STRIDE, ELEMENT, IS_LOW))
    )


def allocate(columns: int) -> tuple[np.ndarray, int]:
    """A zeroed panel, and its address, which starts a cache line."""
    memory = np.zeros(columns * PITCH // 8 + 8)
    return memory, -(-address_of(memory) // 64) * 64


def allocate_exact(columns: int) -> tuple[np.ndarray, tuple[int, int, int]]:
    """The three panels that `pack` takes."""
    memory, first = allocate(3 * columns)
    return memory, (first, first + columns * PITCH, first + 2 * columns * PITCH)


@inline
def times(a: Any, a_low: Any, b: Any, b_low: Any) -> Any:
    """A double-double product by fused multiply-adds, not renormalised."""
    product = a * b
    return product, fma(a, b_low, fma(a_low, b, fma(a, b, -product)))


@inline
def _store_four(at: int, columns: Any) -> None:
    store(at, columns[0])
    store(at + PITCH, columns[1])
    store(at + 2 * PITCH, columns[2])
    store(at + 3 * PITCH, columns[3])


def gather(strips: Any, kept: Any, start: int, count: int, high: int, low: int) -> None:
    """Copy `count` rows into the panels of high and low parts."""
    for s in range(len(strips)):
        down, across = strips[s, ROW_STRIDE], strips[s, COLUMN_STRIDE]
        columns, element, size = strips[s, COLUMNS], strips[s, ELEMENT], strips[s, SIZE]
        target = (low if strips[s, IS_LOW] else high) + strips[s, FIRST] * PITCH
        origin = strips[s, ADDRESS] + start * down
        done = 0
        if len(kept) == 0 and down == size:
            done = count - count % (2 * LANES)
            for j in range(columns):
                column, at = origin + j * across, target + j * PITCH
                for i in range(0, done, 2 * LANES):
                    prefetch(column + (i + count) * size)  # for the next panel
                    first, second = read_vectors(column + i * size, size, element)
                    store(at + 8 * i, first)
                    store(at + 8 * i + STEP, second)
        elif len(kept) == 0 and across == size and columns >= 4:
            done = count - count % LANES
            for i in range(0, done, LANES):
                for group in range(0, columns, 4):
                    j = group if group + 4 <= columns else columns - 4
                    four = load_transposed(origin + i * down + size * j, down, None, element)
                    _store_four(target + j * PITCH + 8 * i, four)
        elif len(kept) == 0 and across == size and down == columns * size:
            # Of two or three columns, four numbers reach into the next row, so there must be one.
            done = (count - 1) // LANES * LANES
            for i in range(0, done, LANES):
                four = load_transposed(origin + i * down, down, None, element)
                store(target + 8 * i, four[0])
                store(target + PITCH + 8 * i, four[1])
                store(target + (columns - 1) * PITCH + 8 * i, four[2] if columns == 3 else four[1])
        elif element == 0 and across == 8 and columns >= 4:
            done, origin = count - count % LANES, strips[s, ADDRESS]
            for i in range(start, start + done, LANES):
                # The processor cannot foresee scattered rows.
                for later in range(
                    i + _AHEAD, i + _AHEAD + LANES * (i + _AHEAD + LANES <= len(kept))
                ):
                    for line in range(0, 8 * columns + 56, 64):
                        prefetch(origin + kept[later] * down + line)
                for group in range(0, columns, 4):
                    j = group if group + 4 <= columns else columns - 4
                    positions = np.intp(kept.ctypes.data) + 8 * i
                    four = load_transposed(origin + 8 * j, down, positions, None)
                    _store_four(target + j * PITCH + 8 * (i - start), four)
        for j in range(columns):
            column, at = strips[s, ADDRESS] + j * across, target + j * PITCH
            if element == 0 and len(kept):
                for i in range(done, count):
                    store(at + 8 * i, peek(column + kept[np.uintp(start + i)] * down))
                continue
            for i in range(done, count):
                row = kept[start + i] if len(kept) else start + i
                store(at + 8 * i, read(column + row * down, element))


_load_gather = shared(
    gather,
    *(types.Array(types.intp, axes, "C", readonly=True) for axes in (2, 1)),
    *[types.intp] * 4,
)


@step
def pack(source: Any, start: int, count: int, raw_low: int, high: int, low: int) -> bool:
    """Gather rows and put them in working units exactly, the constant included.

    Returns whether it wrote any low parts. A column that needs no change keeps those that it had,
    so they must start as zeros.
    """
    strips, kept, _, scale, shift, has_low = source
    gather(strips, kept, start, count, high, raw_low)
    for at in range(0, 8 * count, STEP):
        store(high + at, splat(1.0))
    changed = False
    for j in range(1, len(shift)):
        if shift[j] == 0 and scale[j] == 1 and not has_low:
            continue
        changed, factor, minus_shift = True, splat(scale[j]), splat(-shift[j])
        for at in range(j * PITCH, j * PITCH + 8 * count, STEP):
            value, error = two_sum(load(high + at) * factor, minus_shift)
            store(high + at, value)
            store(low + at, error)
        for at in range(j * PITCH, j * PITCH + 8 * count * has_low, STEP):
            value, error = two_sum(load(high + at), load(low + at) + load(raw_low + at) * factor)
            store(high + at, value)
            store(low + at, error)
    for j in range(len(shift)):
        for i in range(count, count + -count % LANES):
            store(high + j * PITCH + 8 * i, 0.0)
            store(low + j * PITCH + 8 * i, 0.0)
    return changed
