"""Compiled work on tables that have a row for each level: see `numerics.by_level`.

One kernel does it all, so that little is compiled. A few rows at a time are laid out side by side,
as a table's are. Tables' rows are taken from them, and then they are added to tables of sums.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from betahat.numerics.arithmetic import accumulate, two_sum
from betahat.numerics.compiling import inline, kernel, step
from betahat.numerics.kernels.panel import (
    PANEL_ROWS,
    PITCH,
    address_of,
    allocate_exact,
    describe,
    pack,
    times,
)
from betahat.numerics.kernels.simd import (
    fma,
    load_four,
    load_four_transposed,
    peek,
    peek_code,
    splat_four,
    store,
)
from betahat.numerics.working_rows import WorkingRows

_ROW = 32  # bytes in four columns
_BLOCK_CELLS = 1536  # of the rows in hand, whose high and low parts stay in the first-level cache
_ONE_AND_ZERO = np.array([1.0, 0.0])
_ONE = address_of(_ONE_AND_ZERO)

# A sparse matrix and its table, as a row of addresses and strides.
_CODES, _HIGH, _HIGH_STRIDE, _LOW, _LOW_STRIDE, _TABLE, _TABLE_STRIDE, _WORDS = range(8)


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


@step
def _lay_out(panel: int, columns: int, count: int, out: int, pitch: int) -> None:
    """A panel's columns as rows, four of each at a time. Past `columns` they are zero."""
    for j in range(0, columns, 4):
        for i in range(0, count, 4):
            four = load_four_transposed(panel + j * PITCH + 8 * i, PITCH, None, None)
            at = out + i * pitch + 8 * j
            store(at, four[0])
            store(at + pitch, four[1])
            store(at + 2 * pitch, four[2])
            store(at + 3 * pitch, four[3])
    for j in range(8 * columns, pitch, _ROW):
        for i in range(count):
            store(out + i * pitch + j, splat_four(0.0))


@inline
def _entry(matrix: Any, row: int) -> Any:
    """The address of a row's level in the table, and the high and low parts of its value."""
    return (
        matrix[_TABLE] + matrix[_TABLE_STRIDE] * peek_code(matrix[_CODES] + 4 * row),
        splat_four(peek(matrix[_HIGH] + matrix[_HIGH_STRIDE] * row)),
        splat_four(peek(matrix[_LOW] + matrix[_LOW_STRIDE] * row)),
    )


@step
def _take_out(matrix: Any, start: int, count: int, high: int, low: int, pitch: int) -> None:
    """Exactly, if there is a `low`."""
    for i in range(count):
        level, size, size_low = _entry(matrix, start + i)
        at, end = i * pitch, (i + 1) * pitch
        while at < end:
            share, value = -load_four(level), load_four(high + at)
            if low:
                product, error = times(share, splat_four(0.0), size, size_low)
                value, carry = two_sum(value, product)
                store(low + at, load_four(low + at) + (carry + error))
            else:
                value = fma(share, size, value)
            store(high + at, value)
            at, level = at + _ROW, level + _ROW


@step
def _add_in(matrix: Any, start: int, count: int, high: int, low: int, pitch: int) -> None:
    words = matrix[_WORDS]
    for i in range(count):
        level, size, size_low = _entry(matrix, start + i)
        at, end = i * pitch, (i + 1) * pitch
        while at < end:
            value, total = load_four(high + at), load_four(level)
            if words == 1:
                total = fma(value, size, total)
            else:
                value, error = times(value, load_four(low + at), size, size_low)
                middle = load_four(level + pitch)
                if words == 2:
                    total, carry = two_sum(total, value)
                    middle = middle + (carry + error)
                else:
                    last = load_four(level + 2 * pitch)
                    total, middle, last = accumulate(total, middle, last, value, error)
                    store(level + 2 * pitch, last)
                store(level + pitch, middle)
            store(level, total)
            at, level = at + _ROW, level + _ROW


@kernel
def _by_level(source: Any, panels: Any, shape: Any, out: Any, matrices: Any) -> None:
    """The matrices with no words are taken out. `out` moves on by `advance` bytes for each row."""
    (raw_low, packed, packed_low), (first, columns, pitch, block, exact) = panels, shape
    size, (out_high, out_low, advance) = source[2], out
    for start in range(0, size, block):
        count = block if start + block < size else size - start
        high, low = out_high + start * advance, out_low + start * advance
        pack(source, start, count, raw_low, packed, packed_low)
        for part in range(1 + exact):
            panel = (packed_low if part else packed) + first * PITCH
            _lay_out(panel, columns, count, low if part else high, pitch)
        for m in range(len(matrices)):
            matrix = (
                matrices[m, 0],
                matrices[m, 1],
                matrices[m, 2],
                matrices[m, 3],
                matrices[m, 4],
                matrices[m, 5],
                matrices[m, 6],
                matrices[m, 7],
            )
            if matrix[_WORDS]:
                _add_in(matrix, start, count, high, low, pitch)
            else:
                _take_out(matrix, start, count, high, low * exact, pitch)
        for at in range(0, count * advance * exact, _ROW):
            value, error = two_sum(load_four(high + at), load_four(low + at))
            store(high + at, value)
            store(low + at, error)


def _described(tables: Sequence[Any]) -> tuple[np.ndarray, list[np.ndarray]]:
    """The matrices as the kernel takes them, and the arrays that must outlive the call."""
    described, alive = [], []
    for (codes, *values), table in tables:
        alive.append(np.ascontiguousarray(codes, np.int32))
        row = [address_of(alive[-1])]
        for part, default in zip(values, (_ONE, _ONE + 8), strict=True):
            if part is None:
                row += default, 0
            else:
                alive.append(np.asarray(part, np.float64))
                row += address_of(alive[-1]), alive[-1].strides[0]
        words = table.shape[1] if table.ndim == 3 else 0
        described.append([*row, address_of(table), table.strides[0], words])
    return np.array(described, np.intp).reshape(-1, 8), alive


def _block(width: int) -> int:
    return min(max(_BLOCK_CELLS // width // 8 * 8, 64), PANEL_ROWS)


def _run(
    rows: WorkingRows, first: int, tables: Sequence[Any], exact: bool, out: Any, kept: bool
) -> None:
    (source, _alive), (matrices, _more) = describe(rows), _described(tables)
    _memory, panels = allocate_exact(rows.width + 3)
    width, own = out[0].shape[1], rows.width - first
    shape = first, min(width, own + -own % 4), 8 * width, _block(width), int(exact)
    addresses = address_of(out[0]), address_of(out[-1]), 8 * width * kept
    _by_level(source, panels, shape, addresses, matrices)


def subtract(
    rows: WorkingRows, first: int, width: int, tables: Sequence[Any], exact: bool
) -> np.ndarray:
    """The high parts, and after them if `exact` the low ones."""
    out = np.empty((1 + exact, rows.size + 3, width))
    _run(rows, first, tables, exact, out, True)
    return out[:, : rows.size]


def add_rows(
    rows: WorkingRows,
    first: int,
    width: int,
    tables: Sequence[Any],
    sums: Sequence[Any],
    exact: bool,
) -> None:
    _run(rows, first, [*tables, *sums], exact, np.zeros((2, _block(width), width)), False)
