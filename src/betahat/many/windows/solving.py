"""From sorted rows and the bounds of their windows to a report for each window."""

from dataclasses import dataclass, replace

import numpy as np

from betahat.numerics import tuning
from betahat.numerics.batched import kernels, scaling
from betahat.numerics.batched.records import DenseRows, Shape, Systems
from betahat.sources.threads import in_parts

_MOST_WINDOWS = 65_536  # of a task


@dataclass(frozen=True, slots=True)
class WindowBatch:
    """Window i is the rows starts[i]:stops[i] of `matrix`, and predicts row i of `ahead`."""

    matrix: DenseRows
    starts: np.ndarray
    stops: np.ndarray
    nobs: np.ndarray  # zero where no fit is wanted
    lacks_level: np.ndarray
    ahead: DenseRows


def solve_windows(
    windows: WindowBatch, shape: Shape, precision: np.ndarray, ordinary: bool, threads: int | None
) -> tuple[np.ndarray, np.ndarray | None, bool]:
    """The sweep's table, the exponents of its units, and whether it is known to be sound.

    `ordinary` rows need no scaling.
    """
    count, exponents = len(windows.starts), None
    if not ordinary:
        exponents = _exponents(windows)
        windows = _in_units(windows, exponents)
    table = np.empty((count, *shape.report))
    kernel = kernels(tuning.worth_compiling_many(count, shape.width))
    systems = Systems(shape, precision, windows.nobs, windows.lacks_level, windows.ahead)
    parts = 1 if count * shape.width**2 < tuning.THREADED_PRODUCTS else 2
    step = min(-(-count // parts), _MOST_WINDOWS)
    # Each task begins by summing a whole window.
    step = max(step, int((windows.stops - windows.starts).max()) // 4 + 1)
    sound: list[bool] = []

    def solve(task: slice) -> None:
        table[task][windows.nobs[task] == 0] = np.nan
        if len(wanted := windows.nobs[task].nonzero()[0] + task.start):
            starts, stops = windows.starts[wanted], windows.stops[wanted]
            solver = kernel.solver(systems, table)
            for part, sums in kernel.window_sums(windows.matrix, starts, stops):
                sound.append(solver(sums, wanted[part]))

    in_parts(solve, count, step, threads)
    return table, exponents, all(sound)


def window_totals(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The sum over each window of whole numbers, whose running totals subtract exactly."""
    running = np.append(0, np.cumsum(values, dtype=np.int64))
    return running[stops] - running[starts]


def _exponents(windows: WindowBatch) -> np.ndarray:
    """For each window and column, the largest of its rows' exponents."""
    by_row = scaling.exponents_of(windows.matrix)
    exponents = np.full((len(windows.starts), by_row.shape[1]), scaling.NO_SCALE, np.int16)
    for column, values in enumerate(by_row.T):
        for exponent in np.unique(values):
            held = window_totals(values == exponent, windows.starts, windows.stops) > 0
            exponents[held, column] = exponent
    return exponents


def _in_units(windows: WindowBatch, exponents: np.ndarray) -> WindowBatch:
    """Each run of windows with the same units gets its own scaled copy of its rows."""
    firsts = np.flatnonzero(np.append(True, (exponents[1:] != exponents[:-1]).any(1)))
    lowest = np.minimum.reduceat(windows.starts, firsts)
    lengths = np.maximum.reduceat(windows.stops, firsts) - lowest
    moves = lengths.cumsum() - lengths - lowest
    rows = windows.matrix.take(np.arange(lengths.sum()) - moves.repeat(lengths))
    moves = moves.repeat(np.diff(firsts, append=len(exponents)))
    return replace(
        windows,
        matrix=scaling.scaled(rows, exponents[firsts].repeat(lengths, 0)),
        starts=windows.starts + moves,
        stops=windows.stops + moves,
        ahead=scaling.scaled(windows.ahead, exponents),
    )
