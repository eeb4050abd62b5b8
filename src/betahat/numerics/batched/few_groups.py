"""The compiled sums of a few long groups, read from the columns where they lie.

Rows are taken in order, and each waits with its group until that has a whole run. So nothing is
sorted or copied, and a run's rows are still in the cache. Each lane of a vector holds a row.
"""

from typing import Any

import numpy as np

from betahat.numerics.batched.grids import (
    RUN,
    add_product,
    aligned,
    difference,
    grid,
    rounded,
    spread,
    zero_like,
)
from betahat.numerics.batched.records import BatchedMoments, Columns
from betahat.numerics.compiling import inline, kernel, step
from betahat.numerics.kernels.panel import address_of
from betahat.numerics.kernels.simd import peek, prefetch
from betahat.numerics.kernels.vectors import LANES

_ROWS = RUN * LANES  # of a run


@inline
def _gather(address: int, rows: Any, count: int, out: Any, padding: float) -> None:
    for at in range(np.uintp(count)):
        out[at] = peek(address + 8 * rows[at])
    for at in range(count, count + -count % LANES):
        out[at] = padding


@step
def _add_run(addresses: Any, rows: Any, count: int, shift: Any, words: Any, space: Any) -> None:
    """`shifted` has the run by column, and then the same weighted. Its column 0 is all ones."""
    (high, low, taken), width = space, len(shift)
    sums = grid((words[0], words[1], words[2]))
    shifted, gathered = grid((high, low)), grid((taken,))
    weighted = width if addresses[0, 0] else 0
    if weighted:
        _gather(addresses[0, 0], rows, count, high[width], 0.0)
    for j in range(1, width):
        _gather(addresses[j, 0], rows, count, taken[0], shift[j])
        if addresses[j, 1]:
            _gather(addresses[j, 1], rows, count, taken[1], 0.0)
        for at in range(0, count, LANES):
            value = difference(gathered[0, at], shift[j])
            if addresses[j, 1]:
                value = value + gathered[1, at]
            shifted[j, at] = value
            if weighted:
                shifted[width + j, at] = value * shifted[width, at].high
    for i in range(0 if weighted else 1, width):
        for j in range(i + 1):
            run, entry = shifted[weighted + i, 0] * shifted[j, 0], i * (i + 1) // 2 + j
            for at in range(LANES, count, LANES):
                run = add_product(run, shifted[weighted + i, at], shifted[j, at])
            sums[entry, 0] = sums[entry, 0] + run


@kernel
def _sums(addresses: Any, groups: Any, state: Any, space: Any, result: Any) -> None:
    (heaviest, waiting, counts, words), (out_high, out_low, shift) = state, result
    unmet = len(shift)
    for row in range(len(groups)):
        weight = peek(addresses[0, 0] + 8 * row) if addresses[0, 0] else 1.0
        if groups[row] >= 0 and weight > heaviest[groups[row]]:
            heaviest[groups[row]], unmet = weight, unmet - 1
            for j in range(1, len(addresses)):
                shift[groups[row], j] = peek(addresses[j, 0] + 8 * row)
            if not (unmet or addresses[0, 0]):  # with no weights, each group's first row will do
                break
    for row in range(len(groups)):
        for j in range(0 if row % 8 else len(addresses)):
            prefetch(addresses[j, 0] + 8 * row)
        if groups[row] >= 0:
            at = np.uintp(groups[row])
            count = counts[at]
            waiting[at, np.uintp(count % _ROWS)], counts[at] = row, count + 1
            if count % _ROWS == _ROWS - 1:
                _add_run(addresses, waiting[at], np.intp(_ROWS), shift[at], words[at], space)
    for group in range(len(shift)):
        own = words[group]
        if counts[group] % _ROWS:
            _add_run(addresses, waiting[group], counts[group] % _ROWS, shift[group], own, space)
        sums, finished = grid((own[0], own[1], own[2])), grid((own[0], own[1]))
        for entry in range(own.shape[1]):
            total = zero_like(sums[entry, 0])
            finished[entry, 0] = rounded(sums[entry, 0])
            for lane in range(LANES):
                total = total + spread(finished, (entry, lane))
            finished[entry, 0] = rounded(total)
            out_high[group, entry], out_low[group, entry] = own[0, entry, 0], own[1, entry, 0]
        if not addresses[0, 0]:
            out_high[group, 0] = counts[group]


def group_sums(columns: Columns, groups: np.ndarray, count: int) -> BatchedMoments:
    """Each group's sums, shifted by its heaviest row. A row of the group -1 is left out."""
    pairs = [(columns.weights, None), *zip(columns.high, columns.low, strict=True)]
    addresses = np.array([[0 if a is None else address_of(a) for a in pair] for pair in pairs])
    width, groups = len(pairs), np.require(groups, np.intp, ["C", "W"])
    out = BatchedMoments.zeros(count, width)
    # The extra rows spread the columns over the cache.
    shapes = (count, 3, out.products.shape[1], LANES), *[(2 * width, _ROWS + 8)] * 2, (2, _ROWS)
    words, high, low, taken = aligned(*shapes)
    state = np.zeros(count), np.empty((count, _ROWS), np.int32), np.zeros(count, np.intp), words
    high[0] = 1
    _sums(addresses, groups, state, (high, low, taken), out.arrays)
    return out
