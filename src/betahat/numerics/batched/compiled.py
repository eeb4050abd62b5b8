"""The functions of `plain`, compiled, for large jobs.

While rows are summed, each lane of a vector holds a column. In the sweep, each holds a regression.
"""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numba.extending import overload

from betahat.numerics import tolerances, tuning
from betahat.numerics.batched.grids import (
    RUN,
    add_product,
    aligned,
    difference,
    grid,
    leading,
    rounded,
    spread,
    subtract_product,
    zero_like,
)
from betahat.numerics.batched.records import (
    DUPLICATES,
    ERROR,
    RANK,
    RSS,
    SOUND_ERROR,
    BatchedMoments,
    DenseRows,
    Systems,
)
from betahat.numerics.batched.sweep import (
    LACKS_LEVEL,
    NOBS,
    NOTES,
    PRECISION,
    SHIFT,
    STEPS,
    SYSTEM,
    subtract_multiple,
    sweep,
)
from betahat.numerics.compiling import inline, kernel, step
from betahat.numerics.kernels.simd import prefetch
from betahat.numerics.kernels.vectors import LANES

_WINDOW_SUMS = 2**15  # that are formed at a time, so that they are solved from the cache

for _function in STEPS:
    step(_function)
for _function in (
    tolerances.larger,
    tolerances.zero_bound,
    tolerances.storage_bound,
    tolerances.duplicate_bound,
    tolerances.relative_error,
    tolerances.coefficient_noise,
    tolerances.relation_bound,
):
    inline(_function)


@overload(subtract_multiple, strict=False, jit_options={"forceinline": True})
def _subtract_multiple(*_: Any) -> Any:
    def loop(cells: Any, target: int, source: int, start: int, stop: int, by: Any) -> None:
        for j in range(start, stop):
            cells[target, j] = subtract_product(cells[target, j], cells[source, j], by)

    return loop


def _padded(width: int) -> int:
    return width + -width % LANES


def _summing_space(width: int, *more: tuple[int, ...]) -> tuple[np.ndarray, ...]:
    """Room for Z'WZ in three words, and for the shift, a run of rows and those rows weighted."""
    return aligned((3, width, _padded(width)), (2, 1 + 2 * RUN, _padded(width)), *more)


@inline
def _take_row(matrix: Any, row: int, j: int, scratch: Any, place: int) -> None:
    """Copy one vector of a row, from column j on and less the shift, to `place` in the run."""
    high, low, weights = matrix
    count = high.shape[1] - j
    value = difference(leading(grid((high,)), (row, j), count), scratch[0, j].high)
    if len(low):
        value = value + leading(grid((low,)), (row, j), count)
    scratch[1 + place, j] = value
    if len(weights):
        scratch[1 + RUN + place, j] = value * weights[row]


@inline
def _add_run(matrix: Any, sums: Any, scratch: Any, count: int) -> None:
    """Add the products of the rows that were taken."""
    weighted = RUN if len(matrix[2]) else 0
    if not weighted:
        sums[0, 0] = sums[0, 0] + scratch[1, 0] * count
    for i in range(0 if weighted else 1, matrix[0].shape[1]):
        for j in range(0, i + 1, LANES):
            run = spread(scratch, (1 + weighted, i)) * scratch[1, j]
            for at in range(2, count + 1):
                run = add_product(run, spread(scratch, (at + weighted, i)), scratch[at, j])
            sums[i, j] = sums[i, j] + run


@inline
def _add_row(matrix: Any, sums: Any, scratch: Any, row: int) -> None:
    for j in range(0, matrix[0].shape[1], LANES):
        _take_row(matrix, row, j, scratch, 0)
    _add_run(matrix, sums, scratch, 1)


@inline
def _clear(sums: Any, width: int) -> None:
    for i in range(width):
        for j in range(0, i + 1, LANES):
            sums[i, j] = zero_like(sums[i, j])


@kernel
def _sort(codes: Any, edges: Any, order: Any) -> None:
    for row in range(len(codes)):
        edges[np.uintp(codes[row] + 2)] += 1
    for code in range(2, len(edges)):
        edges[code] += edges[code - 1]
    for row in range(len(codes)):
        edge = np.uintp(codes[row] + 1)
        place = edges[edge]
        order[np.uintp(place)], edges[edge] = row, place + 1


@kernel
def _group_sums(matrix: Any, order: Any, edges: Any, space: Any, result: Any) -> None:
    (high, _, weights), (words, rows), (out_high, out_low, shift) = matrix, space, result
    sums, scratch = grid((words[0], words[1], words[2])), grid((rows[0], rows[1]))
    finished, width, later = grid((words[0], words[1])), high.shape[1], order[RUN:]
    for group in range(len(edges) - 1):
        start, stop = edges[group], edges[group + 1]
        if stop == start:
            continue
        heaviest = order[start]
        for at in range(start, stop if len(weights) else start):
            if weights[order[at]] > weights[heaviest]:
                heaviest = order[at]
        for j in range(1, width):
            rows[0, 0, j] = shift[group, j] = high[heaviest, j]
        _clear(sums, width)
        for run in range(start, stop, RUN):
            count = min(RUN, stop - run)
            for j in range(0, width, LANES):
                for at in range(np.uintp(run), np.uintp(run + count)):
                    upcoming = np.intp(high.ctypes.data) + 8 * (width * later[at] + j)
                    prefetch(upcoming)
                    prefetch(upcoming + 8 * min(width - j, LANES) - 8)
                    _take_row(matrix, order[at], j, scratch, np.intp(at) - run)
            _add_run(matrix, sums, scratch, count)
        entry = 0
        for i in range(width):
            for j in range(0, i + 1, LANES):
                finished[i, j] = rounded(sums[i, j])
            for j in range(i + 1):
                out_high[group, entry], out_low[group, entry] = words[0, i, j], words[1, i, j]
                entry += 1


def sort_rows(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    edges, order = np.zeros(count + 2, np.intp), np.zeros(len(codes) + RUN, np.intp)
    _sort(np.require(codes, np.intp, ["C", "W"]), edges, order)
    return order, edges[:-1]


def group_sums(
    matrix: DenseRows, order: np.ndarray, edges: np.ndarray, out: BatchedMoments
) -> None:
    _group_sums(tuple(matrix), order, edges, _summing_space(out.shift.shape[1]), out.arrays)


@kernel
def _add_moments(total: Any, piece: Any, places: Any, start: int, stop: int, space: Any) -> None:
    """A new shift adds m to each row, so Z'WZ gains m s' + (s + s_0 m) m', where s = Z'W1."""
    (total_high, total_low, total_shift), (high, low, shift) = total, piece
    own, other = grid((total_high, total_low)), grid((high, low))
    scratch, width = grid((space[0], space[1])), shift.shape[1]
    for item in range(len(places)):
        group = places[item]
        if not start <= group < stop:
            continue
        for i in range(width):
            entry = i * (i + 1) // 2
            space[0, 0, i], space[1, 0, i] = high[item, entry], low[item, entry]
        for j in range(0, width, LANES):
            old = leading(grid((shift,)), (item, j), width - j)
            new = leading(grid((total_shift,)), (group, j), width - j)
            scratch[1, j] = difference(old, new)
            scratch[2, j] = scratch[0, j] + scratch[1, j] * spread(other, (item, 0))
        for i in range(width):
            entry, move, moved = i * (i + 1) // 2, spread(scratch, (1, i)), spread(scratch, (2, i))
            for j in range(0, i + 1, LANES):
                value = leading(other, (item, entry + j), i + 1 - j) + move * scratch[0, j]
                value = value + moved * scratch[1, j]
                scratch[3, j] = value + leading(own, (group, entry + j), i + 1 - j)
            for j in range(i + 1):
                total_high[group, entry + j] = space[0, 3, j]
                total_low[group, entry + j] = space[1, 3, j]


def add_moments(
    total: BatchedMoments, piece: BatchedMoments, places: np.ndarray, part: slice
) -> None:
    """Add each of a piece's sums to those at its place, if that is in `part`."""
    (space,) = aligned((2, 4, _padded(total.shift.shape[1])))
    places = np.require(places, np.intp, ["C", "W"])
    _add_moments(total.arrays, piece.arrays, places, part.start, part.stop, space)


@kernel
def _solve(sums: Any, given: Any, shape: Any, space: Any, out: Any) -> bool:
    (high, low, shift), (places, nobs, lacks_level, ahead_high, ahead_low) = sums, given
    (work, notes, report), width, one = space, np.uintp(shape[2]), np.uintp(1)
    sound, terms = True, shape[1] - shape[0]
    # Unsigned positions spare numba's test for negative ones, which would double the copying.
    for first in range(0, len(places), LANES):
        lanes = np.uintp(LANES if first + LANES < len(places) else len(places) - first)
        for lane in range(lanes):
            system, entry = np.uintp(first) + lane, np.uintp(0)
            place = np.uintp(places[system])
            for i in range(width):
                notes[SHIFT, i, lane] = shift[system, i]
                work[0, i, width, lane] = ahead_high[place, i] if len(ahead_high) else 0.0
                work[1, i, width, lane] = ahead_low[place, i] if len(ahead_low) else 0.0
                for j in range(i + one):
                    work[0, j, i, lane], work[1, j, i, lane] = (
                        high[system, entry],
                        low[system, entry],
                    )
                    entry += one
            notes[SYSTEM, NOBS, lane] = nobs[place]
            notes[SYSTEM, LACKS_LEVEL, lane] = lacks_level[place]
        sweep(grid((work[0], work[1])), grid((notes,)), grid((report,)), shape)
        for lane in range(lanes):
            place = np.uintp(places[np.uintp(first) + lane])
            for row in range(np.uintp(report.shape[0])):
                for j in range(np.uintp(report.shape[1])):
                    out[place, row, j] = report[row, j, lane]
                sound &= (report[row, RSS, lane] > 0) & (report[row, ERROR, lane] < SOUND_ERROR)
            sound &= (report[0, RANK, lane] == terms) & (report[0, DUPLICATES, lane] == 0)
    return sound


def solver(systems: Systems, out: np.ndarray) -> Callable[[BatchedMoments, np.ndarray], bool]:
    shape, precision, nobs, lacks_level, ahead = systems
    width = shape.width
    space = aligned((2, width, 2 * width + 2, LANES), (NOTES, width, LANES), (*shape.report, LANES))
    space[1][PRECISION:] = precision[:, :, None]
    given = nobs, lacks_level, ahead.high, ahead.low
    return lambda sums, places: _solve(sums.arrays, (places, *given), tuple(shape), space, out)


@kernel
def _window_sums(matrix: Any, starts: Any, stops: Any, state: Any, space: Any, result: Any) -> Any:
    """`tails` has the sums from each start up to the pivot, and `sums` those after the pivot."""
    (words, rows, tail_words), (out_high, out_low, shift) = space, result
    sums, scratch = grid((words[0], words[1], words[2])), grid((rows[0], rows[1]))
    tails, out = grid((tail_words[0], tail_words[1])), grid((out_high, out_low))
    (base, pivot, reached), width = state, shift.shape[1]
    room = tail_words.shape[1] // width
    for window in range(len(starts)):
        start, stop = starts[window], stops[window]
        if start > pivot or start - base >= room:
            base, pivot, reached = start, stop - 1, stop
            for j in range(1, width):
                rows[0, 0, j] = matrix[0][pivot, j]
            _clear(sums, width)
            for row in range(pivot, start - 1, -1):
                _add_row(matrix, sums, scratch, row)
                for i in range(width if row - base < room else 0):
                    for j in range(0, i + 1, LANES):
                        tails[(row - base) * width + i, j] = rounded(sums[i, j])
            _clear(sums, width)
        for row in range(reached, stop):
            _add_row(matrix, sums, scratch, row)
        reached = stop
        for i in range(width):
            shift[window, i] = rows[0, 0, i]
            for j in range(0, i + 1, LANES):  # lanes past the diagonal are overwritten next
                tail = tails[(start - base) * width + i, j]
                out[window, i * (i + 1) // 2 + j] = rounded(sums[i, j]) + tail
    return base, pivot, reached


def window_sums(
    matrix: DenseRows, starts: np.ndarray, stops: np.ndarray
) -> Iterator[tuple[slice, BatchedMoments]]:
    """Each result overwrites the one before."""
    width = matrix.high.shape[1]
    padded, count = _padded(width), min(len(starts), max(2 * _WINDOW_SUMS // width**2, 8 * LANES))
    wanted = min(int((stops - starts).max()), int(starts[-1] - starts[0])) + 1
    room = min(wanted, tuning.WINDOW_TAIL_BYTES // (16 * width * padded) + 1)
    space, state = _summing_space(width, (2, room * width, padded)), (-1, -1, -1)
    sums = BatchedMoments.zeros(count + LANES, width)  # the spare ones take the last vector's end
    for part in (slice(at, at + count) for at in range(0, len(starts), count)):
        state = _window_sums(tuple(matrix), starts[part], stops[part], state, space, sums.arrays)
        yield part, sums
