"""Two-dimensional histograms that merge, with no range known beforehand.

A cell's sides are powers of two and its edges are multiples of them. So a finer grid nests in a
coarser one, and the result does not depend on how the rows were batched.
"""

import math
from dataclasses import dataclass

import numpy as np

from betahat.views.charts.layers import Cloud

MOST_CELLS = 128  # along each axis; at least half as many are in use
_FINEST = -1000


@dataclass(frozen=True, slots=True)
class Axis:
    """Cell i starts at (first + i) * 2 ** exponent."""

    low: float
    high: float
    exponent: int
    first: int
    cells: int

    @staticmethod
    def between(low: float, high: float) -> "Axis":
        size, length = max(-low, high), high / MOST_CELLS - low / MOST_CELLS
        # No cell is narrower than the gaps between float64 values.
        exponent = max(math.frexp(size)[1] - 50 if size else _FINEST, _FINEST)
        exponent = max(exponent, math.frexp(length)[1] - 1) if length else exponent
        while True:
            first, last = (math.floor(end * 2.0**-exponent) for end in (low, high))
            if last - first < MOST_CELLS:
                return Axis(low, high, exponent, first, last - first + 1)
            exponent += 1

    @staticmethod
    def of(values: np.ndarray) -> "Axis | None":
        """None where there is no value but NaN."""
        low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
        if np.isnan(low):
            return Axis.of(values[~np.isnan(values)])
        return Axis.between(float(low), float(high)) if low <= high else None

    @property
    def scale(self) -> float:
        return 2.0**-self.exponent

    @property
    def edges(self) -> np.ndarray:
        return (self.first + np.arange(self.cells + 1)) / self.scale

    @property
    def centres(self) -> np.ndarray:
        return (self.edges[1:] - 0.5 / self.scale).clip(self.low, self.high)

    def within(self, coarser: "Axis") -> np.ndarray:
        """The cell of `coarser` that holds each of these."""
        by = min(coarser.exponent - self.exponent, 62)
        return ((self.first + np.arange(self.cells) >> by) - coarser.first).clip(
            0, coarser.cells - 1
        )


@dataclass(frozen=True, slots=True)
class Grid:
    x: Axis
    y: Axis
    counts: np.ndarray

    def merge(self, other: "Grid") -> "Grid":
        x, y = (
            Axis.between(min(a.low, b.low), max(a.high, b.high))
            for a, b in ((self.x, other.x), (self.y, other.y))
        )
        counts = np.zeros((x.cells, y.cells))
        for grid in (self, other):
            part, places = grid.counts, []
            for axis, (own, common) in enumerate(((grid.x, x), (grid.y, y))):
                start = own.first - common.first
                if own.exponent != common.exponent:
                    cells = own.within(common)
                    start, runs = int(cells[0]), np.flatnonzero(np.diff(cells, prepend=-1))
                    part = np.add.reduceat(part, runs, axis)
                places.append(slice(start, start + part.shape[axis]))
            counts[tuple(places)] += part
        return Grid(x, y, counts)

    def cloud(self) -> Cloud:
        return Cloud(_drawn_edges(self.x), _drawn_edges(self.y), self.counts)


def _drawn_edges(axis: Axis) -> np.ndarray:
    """A single value would otherwise get a cell too thin to see."""
    if axis.cells > 1:
        return axis.edges
    return axis.low + np.array([-0.5, 0.5]) * (abs(axis.low) / MOST_CELLS or 1)


def count(
    x: np.ndarray,
    y: np.ndarray,
    axes: tuple[Axis, Axis],
    weights: np.ndarray | None,
    compiled: bool = False,
) -> Grid:
    """The axes must cover every value. A row with NaN is passed over."""
    across, up = axes
    if compiled:
        from betahat.views.charts.density_kernel import add_rows

        counts = np.zeros((across.cells, up.cells))
        placing = (across.scale, float(across.first), up.scale, float(up.first))
        add_rows(x, y, np.zeros(0) if weights is None else weights.copy(), placing, counts)
        return Grid(across, up, counts)
    cells = (np.floor(x * across.scale) - across.first) * up.cells
    cells += np.floor(y * up.scale) - up.first
    known = ~np.isnan(cells)
    weights = None if weights is None else weights[known]
    sums = np.bincount(cells[known].astype(np.intp), weights, across.cells * up.cells)
    return Grid(across, up, sums.reshape(across.cells, up.cells).astype(float))


def grid_of(x: np.ndarray, y: np.ndarray, weights: np.ndarray | None) -> Grid | None:
    across, up = Axis.of(x), Axis.of(y)
    return count(x, y, (across, up), weights) if across and up else None


def trend(grid: Grid) -> tuple[np.ndarray, np.ndarray]:
    """A smooth curve through the mean of y: local lines with tricube weights, as in lowess."""
    totals = grid.counts.sum(1)
    used, rows = np.flatnonzero(totals), totals.sum()
    if len(used) < 2 or rows < 20:
        return np.zeros(0), np.zeros(0)
    totals = totals[used]
    means = grid.counts[used] @ np.arange(grid.y.cells) / totals
    # Only where enough rows lie on both sides.
    before, spare = totals.cumsum(), min(max(rows / 100, 2), 500)
    inner = used[(before > spare) & (rows - before + totals > spare)]
    steps = used - inner[:, None]
    order = np.argsort(np.abs(steps), 1, "stable")
    enough = (totals[order].cumsum(1) >= min(0.66 * rows, 25 * rows**0.5)).argmax(1)
    nearest = np.take_along_axis(np.abs(steps), order, 1)[np.arange(len(inner)), enough]
    reach = np.maximum(nearest + 1, grid.x.cells / 10)[:, None]
    weights = totals * (1 - (np.abs(steps) / reach).clip(0, 1) ** 3) ** 3
    weights /= weights.sum(1, keepdims=True)
    centre, level = np.vecdot(weights, steps), weights @ means
    steps = steps - centre[:, None]
    slope = (weights * steps) @ means / (np.vecdot(weights, steps**2) + 1)
    heights = np.interp(level - slope * centre, np.arange(grid.y.cells), grid.y.centres)
    return grid.x.centres[inner], heights
