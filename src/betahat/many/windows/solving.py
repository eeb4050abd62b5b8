"""From sorted rows and the bounds of their windows to a report for each window."""

from dataclasses import dataclass, replace

import numpy as np

from betahat.numerics import tuning
from betahat.numerics.batched import kernels, scaling
from betahat.numerics.batched.records import DenseRows, Shape
from betahat.sources.threads import in_parts

_WINDOWS_PER_TASK = 65_536


@dataclass(frozen=True, slots=True)
class Jobs:
    """Window i is the rows starts[i]:stops[i] of `matrix`, and predicts row i of `ahead`."""

    matrix: DenseRows
    starts: np.ndarray
    stops: np.ndarray
    nobs: np.ndarray  # zero where no fit is wanted
    strict: np.ndarray
    ahead: DenseRows


def solve_jobs(
    jobs: Jobs, shape: Shape, ordinary: bool, threads: int | None
) -> tuple[np.ndarray, np.ndarray | None]:
    """The reports, and the exponents of their units."""
    count, exponents = len(jobs.starts), None
    if not ordinary:
        exponents = _exponents(jobs)
        jobs = _in_units(jobs, exponents)
    table = np.empty((count, *shape.report))
    kernel = kernels(tuning.worth_compiling_many(2 * count, count, shape.width)).solve_windows
    # Each task begins by summing a whole window.
    step = max(_WINDOWS_PER_TASK, int((jobs.stops - jobs.starts).max()) // 4 + 1)

    def solve(part: slice) -> None:
        windows = (jobs.starts[part], jobs.stops[part], jobs.nobs[part], jobs.strict[part])
        kernel(jobs.matrix, *windows, jobs.ahead.take(part), shape, table[part])

    in_parts(solve, count, step, threads)
    return table, exponents


def window_totals(values: np.ndarray, starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """Of whole numbers, for which subtracting is exact."""
    running = np.append(0, np.cumsum(values, dtype=np.int64))
    return running[stops] - running[starts]


def _exponents(jobs: Jobs) -> np.ndarray:
    """For each window and column, the largest of its rows' exponents."""
    by_row = scaling.exponents_of(jobs.matrix)
    exponents = np.full((len(jobs.starts), by_row.shape[1]), scaling.NO_SCALE, np.int16)
    for column, values in enumerate(by_row.T):
        for exponent in np.unique(values):
            held = window_totals(values == exponent, jobs.starts, jobs.stops) > 0
            exponents[held, column] = exponent
    return exponents


def _in_units(jobs: Jobs, exponents: np.ndarray) -> Jobs:
    """Each run of windows with the same units gets its own scaled copy of its rows."""
    firsts = np.flatnonzero(np.append(True, (exponents[1:] != exponents[:-1]).any(1)))
    lowest = np.minimum.reduceat(jobs.starts, firsts)
    lengths = np.maximum.reduceat(jobs.stops, firsts) - lowest
    moves = lengths.cumsum() - lengths - lowest
    rows = jobs.matrix.take(np.arange(lengths.sum()) - moves.repeat(lengths))
    moves = moves.repeat(np.diff(firsts, append=len(exponents)))
    return replace(
        jobs,
        matrix=scaling.scaled(rows, exponents[firsts].repeat(lengths, 0)),
        starts=jobs.starts + moves,
        stops=jobs.stops + moves,
        ahead=scaling.scaled(jobs.ahead, exponents),
    )
