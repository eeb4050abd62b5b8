"""The kernels in NumPy, for jobs too small to repay loading numba."""

import numpy as np

from betahat.numerics.batched.records import BatchedMoments, DenseRows, Shape
from betahat.numerics.batched.sweep import LACKS_LEVEL, NOBS, NOTES, PRECISION, SHIFT, SYSTEM, sweep
from betahat.numerics.double import Double


def _shifts(matrix: DenseRows, rows: np.ndarray) -> np.ndarray:
    shift = matrix.high[rows]
    shift[:, 0] = 0
    return shift


def _running_sums(rows: DenseRows, shift: np.ndarray, lengths: np.ndarray) -> Double:
    """Products of rows, summed from the start of each run. Each sum is of its own rows alone."""
    left, right = np.tril_indices(shift.shape[1])
    shifted = rows.exact() - shift.repeat(lengths, 0)
    weighted = shifted * rows.weights[:, None] if len(rows.weights) else shifted
    sums = weighted[:, left] * shifted[:, right]
    place = np.arange(1, len(sums) + 1) - (lengths.cumsum() - lengths).repeat(lengths)
    # A Fenwick tree: first the sums of aligned blocks, then each joins those before it.
    steps, block = 2 ** np.arange(int(lengths.max(initial=0)).bit_length()), place & -place
    for step in steps:
        at = np.flatnonzero(block > step)
        sums[at] = sums[at] + sums[at - step]
    for step in steps[::-1]:
        at = np.flatnonzero((block == step) & (place > step))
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


def solve(
    sums: BatchedMoments,
    nobs: np.ndarray,
    lacks_level: np.ndarray,
    shape: Shape,
    precision: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write a report for each system."""
    out[:] = _solve(sums, nobs, lacks_level, Double.zeros(*sums.shift.shape), shape, precision)


@np.errstate(all="ignore")
def _solve(
    sums: BatchedMoments,
    nobs: np.ndarray,
    lacks_level: np.ndarray,
    ahead: Double,
    shape: Shape,
    precision: np.ndarray,
) -> np.ndarray:
    width, count = shape.width, len(nobs)
    work, notes = Double.zeros(width, 2 * width + 2, count), np.zeros((NOTES, width, count))
    work[np.tril_indices(width)[::-1]] = sums.products.T
    work[:, width] = ahead.T
    notes[SHIFT], notes[SYSTEM, NOBS], notes[SYSTEM, LACKS_LEVEL] = sums.shift.T, nobs, lacks_level
    notes[PRECISION:] = precision[:, :, None]
    report = np.empty((*shape.report, count))
    sweep(work, notes, report, shape)
    return report.transpose(2, 0, 1)


def solve_windows(
    matrix: DenseRows,
    starts: np.ndarray,
    stops: np.ndarray,
    nobs: np.ndarray,
    lacks_level: np.ndarray,
    ahead: DenseRows,
    shape: Shape,
    precision: np.ndarray,
    out: np.ndarray,
) -> None:
    """Write a report for the rows start:stop of each window, or NaN where `nobs` is zero.

    Starts and stops never go back. Successive windows share a pivot, which is a row in all of
    them: each is a run back from the pivot plus a run forward from it, so nothing is subtracted.
    """
    out[:], wanted = np.nan, np.flatnonzero(nobs)
    if not len(wanted):
        return
    starts, stops = starts[wanted], stops[wanted]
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
    systems = BatchedMoments(sums, shift[turn])
    out[wanted] = _solve(
        systems, nobs[wanted], lacks_level[wanted], ahead.take(wanted).exact(), shape, precision
    )
