"""Compiled work on tables that have a row of four columns for each level of an effect."""

from typing import Any

import numpy as np

from betahat.numerics.arithmetic import two_sum
from betahat.numerics.compiling import inline, kernel
from betahat.numerics.kernels.panel import (
    PANEL_ROWS,
    PITCH,
    address_of,
    allocate_exact,
    describe,
    pack,
)
from betahat.numerics.kernels.simd import load_four, peek, prefetch, splat_four, store
from betahat.numerics.working_rows import WorkingRows

_ROW = 32  # bytes
_AHEAD = 24  # rows whose levels are fetched early, since the processor cannot foresee them


@kernel
def _through(starts: Any, columns: Any, weights: Any, inverses: Any, given: int, sums: int) -> None:
    for row in range(len(inverses)):
        mean = splat_four(0.0)
        for at in range(starts[row], starts[row + 1]):
            mean = mean + splat_four(weights[at]) * load_four(given + _ROW * columns[at])
        mean = mean * splat_four(inverses[row])
        for at in range(starts[row], starts[row + 1]):
            there = sums + _ROW * columns[at]
            store(there, load_four(there) + splat_four(weights[at]) * mean)


def through(table: Any, inverses: np.ndarray, rows: slice, given: np.ndarray) -> np.ndarray:
    """C' diag(inverses) C times four columns, over some rows of the sparse matrix C."""
    given, sums = np.ascontiguousarray(given), np.zeros(given.shape)
    starts, addresses = table.indptr[rows.start :], (address_of(given), address_of(sums))
    _through(starts, table.indices, table.data, inverses[rows], *addresses)
    return sums


@inline
def _transpose(panel: int, width: int, count: int, out: int, pitch: int) -> None:
    for j in range(width):
        for i in range(count):
            store(out + i * pitch + 8 * j, peek(panel + (j + 1) * PITCH + 8 * i))


@kernel
def _subtract(source: Any, panels: Any, codes: Any, tables: Any, out: Any, pitch: int) -> None:
    raw_low, high, low = panels
    size, width = source[2], len(source[4]) - 1
    for start in range(0, size, PANEL_ROWS):
        count = min(PANEL_ROWS, size - start)
        pack(source, start, count, raw_low, high, low)
        highs = out[0] + start * pitch
        _transpose(high, width, count, highs, pitch)
        if out[1]:
            lows = out[1] + start * pitch
            _transpose(low, width, count, lows, pitch)
            for i in range(count):
                for at in range(0, pitch, _ROW):
                    value, error = (
                        load_four(highs + i * pitch + at),
                        load_four(lows + i * pitch + at),
                    )
                    for table in tables:
                        for effect in range(len(codes)):
                            level = table + pitch * codes[effect, start + i]
                            value, lost = two_sum(value, -load_four(level + at))
                            error = error + lost
                    value, error = two_sum(value, error)
                    store(highs + i * pitch + at, value)
                    store(lows + i * pitch + at, error)
        else:
            for table in tables:
                for effect in range(len(codes)):
                    levels = codes[effect, start : start + count]
                    for at in range(0, pitch, _ROW):
                        for i in range(count):
                            here = highs + i * pitch + at
                            store(here, load_four(here) - load_four(table + pitch * levels[i] + at))


def subtract(
    rows: WorkingRows,
    codes: np.ndarray,
    tables: list[np.ndarray],
    high: np.ndarray,
    low: np.ndarray | None,
) -> None:
    """Write each row less its levels' rows of the tables: exactly, if there is a `low`."""
    source, _alive = describe(rows)
    _memory, panels = allocate_exact(rows.width)
    addresses = np.array([address_of(table) for table in tables], np.intp)
    out = (address_of(high), 0 if low is None else address_of(low))
    _subtract(source, panels, np.ascontiguousarray(codes), addresses, out, 8 * high.shape[1])


@kernel
def _add_rows(values: int, pitch: int, codes: Any, sums: int) -> None:
    size = codes.shape[1]
    for i in range(size):
        for effect in range(len(codes)):
            prefetch(sums + pitch * codes[effect, min(i + _AHEAD, size - 1)])
            here, level = values + i * pitch, sums + pitch * codes[effect, i]
            for at in range(0, pitch, _ROW):
                store(level + at, load_four(level + at) + load_four(here + at))


def add_rows(values: np.ndarray, codes: np.ndarray, sums: np.ndarray) -> None:
    """Add each row to its levels' rows of `sums`."""
    values, codes = np.ascontiguousarray(values), np.ascontiguousarray(codes)
    _add_rows(address_of(values), 8 * values.shape[1], codes, address_of(sums))
