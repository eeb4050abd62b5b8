"""A regression for each row's window, and a prediction of each row from the window before it.

Rows are sorted by group and time, so that each window is a range of them. `bounds` finds the
ranges, and `solving` sums and solves them. Results go back to the input's order when they are read.
"""

from dataclasses import dataclass, replace
from functools import reduce
from itertools import accumulate

import numpy as np

from betahat.data.dataset import Dataset
from betahat.data.design import Design
from betahat.data.labels import Labels, cross
from betahat.data.rows import Rows
from betahat.errors import BetahatError, listing
from betahat.many.columns import DenseColumns, FactorLevels, check_design, has_low, total_weights
from betahat.many.fits import BatchedFits, doubt_swamped, warn_of_troubles
from betahat.many.windows.bounds import Bounds, WindowLength, find_bounds, order_rows
from betahat.many.windows.solving import WindowBatch, solve_windows, window_totals
from betahat.numerics.batched import scaling
from betahat.numerics.batched.records import DenseRows
from betahat.sources.tables.column import join_labels
from betahat.sources.threads import ordered_map
from betahat.sums.equations import require_some
from betahat.sums.precision import Precision


@dataclass(frozen=True, eq=False)
class WindowModels:
    """One response's regressions, sorted by group and time."""

    design: Design
    fits: BatchedFits
    forecasts: BatchedFits  # row i predicts sorted row i + 1
    opening: np.ndarray  # the sorted rows that have no earlier time in their group
    offset: np.ndarray | None  # by input row, as are the next two
    times: np.ndarray | None
    keys: dict[str, Labels]
    places: np.ndarray | None  # each input row's sorted place, or -1; None where it is its own
    dropped: dict[str, int]

    @property
    def response(self) -> str:
        return self.design.structure.response_names[self.fits.response]

    @property
    def size(self) -> int:
        """The number of input rows."""
        return len(self.fits.nobs if self.places is None else self.places)

    def column(self, name: str) -> np.ndarray:
        """One of the results by its name, with a row for each input row."""
        if name == "prediction":
            return self.prediction
        return self.by_row(self.fits.column(name), 0 if name == "nobs" else np.nan)

    def by_row(self, values: np.ndarray, absent: float = np.nan) -> np.ndarray:
        """In the order of the input, with `absent` for rows that have no time or group."""
        if self.places is None:
            return values
        values = values[self.places]
        values[self.places < 0] = absent
        return values

    @property
    def prediction(self) -> np.ndarray:
        values = np.append(np.nan, self.forecasts.prediction[:-1])
        values[self.opening] = np.nan
        values = self.by_row(values)
        return values if self.offset is None else values + self.offset


@dataclass(frozen=True, slots=True)
class _AllRows:
    """Every row of the source. The matrix has one more, which the last window predicts."""

    matrix: DenseRows
    used: np.ndarray | None  # None where all are
    frequency: np.ndarray | None
    codes: list[np.ndarray]  # of each factor
    ordinary: bool  # no value needs scaling


def fit_windows(
    data: Dataset, length: WindowLength, min_rows: int | None, threads: int | None
) -> list[WindowModels]:
    """One for each response. `roles.by` makes the groups, and `roles.time` orders the rows."""
    design = data.design
    check_design(design, "rolling")
    if data.source.distributed:
        raise BetahatError(
            "rolling holds every row and its results in memory, so it would put the whole Dask or "
            "Spark frame on the driver. If the columns that it needs fit there, collect them with "
            "compute() or toArrow(), and give time= to order them."
        )
    if design.learnt:
        raise BetahatError(
            f"{listing(design.learnt)} would learn from the whole data, later rows included, so "
            "the windows would look ahead. Use the plain column, or powers such as I(x^2)."
        )

    parts = list(data.each(lambda rows: rows))
    levels = reduce(FactorLevels.merge, (FactorLevels.of(design.structure, part) for part in parts))
    require_some(levels.rows, levels.dropped)
    columns, blocks = DenseColumns(design.structure, levels.tallies), [part.block for part in parts]
    times, offset = _joined([b.time for b in blocks]), _joined([b.offset for b in blocks])
    if length.nanoseconds is not None and times is not None and times.dtype.kind != "M":
        raise BetahatError(
            f"A window that is a duration needs dates, but {design.roles.time!r} holds numbers. "
            "Convert it to dates, or give the window as a number of rows."
        )
    keys = {name: join_labels([b.labels[name] for b in blocks]) for name in design.roles.by}
    size = sum(block.size for block in blocks)
    outside = _joined([b.outside for b in blocks])
    order, bounds = _arrange(length, size, list(keys.values()), times, outside)
    rows, places = _gather(parts, columns, threads), None
    if order is not None:
        rows, places = _reordered(rows, order), np.full(size, -1)
        places[order] = np.arange(len(order))

    shape, names = columns.shape, columns.names
    windows, nobs = _plan(rows, bounds, columns, length, min_rows)
    precision = reduce(Precision.merge, (Precision.of(part, design.structure) for part in parts))
    options = shape, columns.loadings(precision), rows.ordinary, threads
    table, exponents, sound = ahead = solve_windows(windows, *options)
    if not sound:
        doubt_swamped(table, exponents, shape, nobs, precision)
        warn_of_troubles(
            table,
            len(names),
            windows.lacks_level,
            "windows",
            lambda at: f"at row {at if order is None else order[at]:,}",
        )
    if bounds.previous is not None:
        ahead = solve_windows(_before_ties(windows, bounds), *options)
    return [
        WindowModels(
            design,
            BatchedFits(names, shape, response, table[:, response], exponents, nobs),
            BatchedFits(names, shape, response, ahead[0][:, response], ahead[1], nobs),
            bounds.opening,
            offset,
            times,
            keys,
            places,
            dict(sorted(levels.dropped.items())),
        )
        for response in range(design.structure.responses)
    ]


def _joined(pieces: list[np.ndarray | None]) -> np.ndarray | None:
    return None if pieces[0] is None else np.concatenate([p for p in pieces if p is not None])


def _arrange(
    length: WindowLength,
    size: int,
    keys: list[Labels],
    times: np.ndarray | None,
    outside: np.ndarray | None,
) -> tuple[np.ndarray | None, Bounds]:
    """The rows of the subset that have a group and a time, in order, and their windows."""
    absent = [key.codes < 0 for key in keys] + ([] if times is None else [np.isnan(times)])
    absent += [] if outside is None else [outside]
    placed = None
    if any(rows.any() for rows in absent):
        placed = np.flatnonzero(~np.any(absent, 0))
        keys, times = [key.take(placed) for key in keys], None if times is None else times[placed]
        size = len(placed)
    groups = cross(*keys)[0] if keys else None
    order = order_rows(groups, times)
    if order is not None:
        groups, times = (each if each is None else each[order] for each in (groups, times))
    if placed is not None:
        order = placed if order is None else placed[order]
    return order, find_bounds(length, size, groups, times)


def _gather(parts: list[Rows], columns: DenseColumns, threads: int | None) -> _AllRows:
    ends = list(accumulate(part.block.size for part in parts))
    frequency = _joined([part.block.frequency for part in parts])
    total = _joined([total_weights(part.block, slice(None)) for part in parts])
    matrix = columns.allocate(ends[-1] + 1, any(has_low(part.block) for part in parts), total)
    matrix.high[-1] = np.nan

    def fill(task: tuple[Rows, int]) -> tuple[list[np.ndarray], bool]:
        block, end = task[0].block, task[1]
        piece, codes = matrix.take(slice(end - block.size, end)), columns.codes(block, slice(None))
        columns.fill(piece, block, slice(None), codes)
        return codes, scaling.is_ordinary(piece)

    codes, ordinary = zip(*ordered_map(fill, zip(parts, ends, strict=True), threads), strict=True)
    used = None
    if any(part.kept is not None for part in parts):
        used = np.concatenate([part.spread(np.zeros(part.size)) == 0 for part in parts])
    by_factor = [np.concatenate(pieces) for pieces in zip(*codes, strict=True)]
    return _AllRows(matrix, used, frequency, by_factor, all(ordinary))


def _reordered(rows: _AllRows, order: np.ndarray) -> _AllRows:
    weights = rows.matrix.weights
    matrix = rows.matrix._replace(weights=weights[:0]).take(np.append(order, -1))
    used, frequency = (
        each if each is None else each[order] for each in (rows.used, rows.frequency)
    )
    return _AllRows(
        matrix._replace(weights=weights[order] if len(weights) else weights),
        used,
        frequency,
        [codes[order] for codes in rows.codes],
        rows.ordinary,
    )


def _plan(
    rows: _AllRows,
    bounds: Bounds,
    columns: DenseColumns,
    length: WindowLength,
    min_rows: int | None,
) -> tuple[WindowBatch, np.ndarray]:
    """The windows in terms of the rows that are used, and how many rows each counts."""
    matrix, starts, stops = rows.matrix.take(slice(len(bounds.starts))), bounds.starts, bounds.stops
    frequency, codes = rows.frequency, rows.codes
    if rows.used is not None:
        kept, before = np.flatnonzero(rows.used), np.append(0, np.cumsum(rows.used))
        matrix, starts, stops = matrix.take(kept), before[starts], before[stops]
        frequency, codes = (
            frequency if frequency is None else frequency[kept],
            [c[kept] for c in codes],
        )
    nobs = stops - starts if frequency is None else window_totals(frequency, starts, stops)
    if min_rows is not None:
        wanted = nobs >= min_rows
    else:
        wanted = nobs >= max(min(columns.layout.terms, length.rows or columns.layout.terms), 1)
        if length.rows is not None:
            wanted &= bounds.stops - bounds.starts == length.rows
    lacks_level = np.zeros(len(starts))
    for holds in columns.reference_levels(codes):
        lacks_level[window_totals(holds, starts, stops) == 0] = 1
    ahead = DenseRows(rows.matrix.high[1:], rows.matrix.low[1:], np.empty(0))
    return WindowBatch(
        matrix, starts, stops, np.multiply(nobs, wanted, dtype=float), lacks_level, ahead
    ), nobs


def _before_ties(windows: WindowBatch, bounds: Bounds) -> WindowBatch:
    """For each next row, the last window that holds nothing of that row's own time."""
    assert bounds.previous is not None
    latest = np.append(bounds.previous[1:], len(windows.starts) - 1).clip(0)
    return replace(
        windows,
        starts=windows.starts[latest],
        stops=windows.stops[latest],
        nobs=windows.nobs[latest],
        lacks_level=windows.lacks_level[latest],
    )
