"""The kernels in NumPy, for jobs too small to repay loading numba."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from betahat.numerics.batched.records import BatchedMoments, DenseRows, Systems, triangle
from betahat.numerics.batched.sweep import LACKS_LEVEL, NOBS, NOTES, PRECISION, SHIFT, SYSTEM, sweep
from betahat.numerics.double import Double


def _shifts(matrix: DenseRows, rows: np.ndarray) -> np.ndarray:
    shift = matrix.high[rows]
    shift[:, 0] = 0
    return shift


def _running_sums(rows: DenseRows, shift: np.ndarray, lengths: np.ndarray) -> Double:
    """Products of rows, summed from the start of each run. Each sum is of its own rows alone."""
    left, right = triangle(shift.shape[1])
    shifted = rows.exact() - shift.repeat(lengths, 0)
    weighted = shifted * rows.weights[:, None] if len(rows.weights) else shifted
    sums = weighted[:, left] * shifted[:, right]
    place = np.arange(len(sums)) - (lengths.cumsum() - lengths).repeat(lengths)
    for step in 2 ** np.arange(int(place.max(initial=0)).bit_length()):
        at = np.flatnonzero(place >= step)
        sums[at] = sums[at] + sums[at - step]
    return sums


def sort_rows(codes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """An order and edges, such that code g has the rows order[edges[g] : edges[g + 1]]."""
    order = np.argsort(codes, kind="stable")
    return order, np.searchsorted(codes[order], np.arange(count + 1))


def group_sums(
    matrix: DenseRows, order: np.ndarray, edges: np.ndarray, out: BatchedMoments
) -> None:
    """Write the sums of each group that has rows, shifted by the heaviest of them."""
    present, order = np.flatnonzero(np.diff(edges)), order[edges[0] : edges[-1]]
    lengths = np.diff(edges)[present]
    if len(matrix.weights):
        order = order[np.lexsort((-matrix.weights[order], present.repeat(lengths)))]
    ends = lengths.cumsum()
    out.shift[present] = shift = _shifts(matrix, order[ends - lengths])
    out.products[present] = _running_sums(matrix.take(order), shift, lengths)[ends - 1]


def solver(systems: Systems, out: np.ndarray) -> Callable[[BatchedMoments, np.ndarray], bool]:
    """For one thread: what writes the reports of the regressions at some places, from their sums.

    That returns True only if none is aliased, perfect, near a duplicate or past SOUND_ERROR.
    """
    return partial(_solve, systems, out)


@np.errstate(all="ignore")
def _solve(systems: Systems, out: np.ndarray, sums: BatchedMoments, places: np.ndarray) -> bool:
    shape, precision, nobs, lacks_level, ahead = systems
    width, count = shape.width, len(places)
    work, notes = Double.zeros(width, 2 * width + 2, count), np.zeros((NOTES, width, count))
    work[triangle(width)[::-1]] = sums.products[:count].T
    if len(ahead.high):
        work[:, width] = ahead.take(places).exact().T
    notes[SHIFT], notes[PRECISION:] = sums.shift[:count].T, precision[:, :, None]
    notes[SYSTEM, NOBS], notes[SYSTEM, LACKS_LEVEL] = nobs[places], lacks_level[places]
    report = np.empty((*shape.report, count))
    sweep(work, notes, report, shape)
    out[places] = report.transpose(2, 0, 1)
    return False


def window_sums(
    matrix: DenseRows, starts: np.ndarray, stops: np.ndarray
) -> Iterator[tuple[slice, BatchedMoments]]:
    """Ranges of the windows, each with their sums over the rows start:stop.

    Starts and stops never go back. Successive windows share a pivot, which is a row in all of
    them: each is a run back from the pivot plus a run forward from it, so nothing is subtracted.
    """
    following, leaders = np.searchsorted(starts, stops).tolist(), [0]
    while leaders[-1] < len(starts):
        leaders.append(following[leaders[-1]])
    firsts, ends = np.array(leaders[:-1]), np.array(leaders[1:])
    pivots = stops[firsts] - 1
    lengths = np.column_stack([pivots - starts[firsts] + 1, stops[ends - 1] - pivots - 1]).ravel()
    offsets, forward = lengths.cumsum() - lengths, np.arange(len(lengths)).repeat(lengths) % 2
    place = np.arange(len(forward)) - offsets.repeat(lengths)
    rows = pivots.repeat(2).repeat(lengths) + np.where(forward, place + 1, -place)
    shift = _shifts(matrix, pivots)
    runs = _running_sums(matrix.take(rows), shift.repeat(2, 0), lengths)

    turn = np.arange(len(pivots)).repeat(ends - firsts)
    sums, later = runs[offsets[2 * turn] + pivots[turn] - starts], stops - pivots[turn] - 1
    grown = np.flatnonzero(later)
    sums[grown] = sums[grown] + runs[(offsets[2 * turn + 1] + later - 1)[grown]]
    yield slice(None), BatchedMoments(sums, shift[turn])
