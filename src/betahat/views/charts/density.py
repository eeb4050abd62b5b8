"""Two-dimensional histograms that merge, with no range known beforehand.

A cell's sides are powers of two and its edges are multiples of them. So a finer histogram nests in
a coarser one, and the result does not depend on how the rows were batched.
"""

import math
from dataclasses import dataclass

import numpy as np

from betahat.views.charts.layers import BLUE, Cloud

MOST_CELLS = 128  # along each axis; at least half as many are in use
_NARROWEST = 2.0**-1000


@dataclass(frozen=True, slots=True)
class Bins:
    """The cells along one axis, for values from low to high. Cell i starts at (first + i) width."""

    low: float
    high: float
    width: float
    first: int
    cells: int

    @staticmethod
    def between(low: float, high: float) -> "Bins":
        """The narrowest cells that cover the range, none finer than float64 can resolve."""
        rounded_down = 2**52 * math.ulp(high / MOST_CELLS - low / MOST_CELLS)
        width = max(rounded_down, 8 * math.ulp(max(-low, high)), _NARROWEST)
        while True:
            first, last = math.floor(low / width), math.floor(high / width)
            if last - first < MOST_CELLS:
                return Bins(low, high, width, first, last - first + 1)
            width *= 2

    @staticmethod
    def of(values: np.ndarray) -> "Bins | None":
        """The cells that cover the values, or None if all of them are NaN."""
        low, high = values.min(initial=np.inf), values.max(initial=-np.inf)
        if np.isnan(low):
            return Bins.of(values[~np.isnan(values)])
        return Bins.between(float(low), float(high)) if low <= high else None

    @property
    def edges(self) -> np.ndarray:
        return (self.first + np.arange(self.cells + 1)) * self.width

    @property
    def centres(self) -> np.ndarray:
        return (self.edges[1:] - self.width / 2).clip(self.low, self.high)

    def within(self, coarser: "Bins") -> np.ndarray:
        """The cell of `coarser` that holds each of these."""
        ratio = int(min(coarser.width / self.width, 2**62))
        cells = (self.first + np.arange(self.cells)) // ratio - coarser.first
        return cells.clip(0, coarser.cells - 1)


@dataclass(frozen=True, slots=True)
class Histogram:
    """How many rows lie in each cell, x by y."""

    x: Bins
    y: Bins
    counts: np.ndarray

    def merge(self, other: "Histogram") -> "Histogram":
        x, y = (
            Bins.between(min(a.low, b.low), max(a.high, b.high))
            for a, b in ((self.x, other.x), (self.y, other.y))
        )
        counts = np.zeros((x.cells, y.cells))
        for histogram in (self, other):
            part, places = histogram.counts, []
            for axis, (own, common) in enumerate(((histogram.x, x), (histogram.y, y))):
                start = own.first - common.first
                if own.width != common.width:
                    cells = own.within(common)
                    start, runs = int(cells[0]), np.flatnonzero(np.diff(cells, prepend=-1))
                    part = np.add.reduceat(part, runs, axis)
                places.append(slice(start, start + part.shape[axis]))
            counts[tuple(places)] += part
        return Histogram(x, y, counts)

    def cloud(self, colour: int = BLUE) -> Cloud:
        return Cloud(_drawn_edges(self.x), _drawn_edges(self.y), self.counts, colour)


def _drawn_edges(axis: Bins) -> np.ndarray:
    """The cells' edges, with a lone cell widened so that it can be seen."""
    if axis.cells > 1:
        return axis.edges
    return axis.low + np.array([-0.5, 0.5]) * (abs(axis.low) / MOST_CELLS or 1)


def count(
    x: np.ndarray,
    y: np.ndarray,
    axes: tuple[Bins, Bins],
    weights: np.ndarray | None,
    compiled: bool = False,
) -> Histogram:
    """The histogram of the rows without NaN. The axes must cover every value."""
    across, up = axes
    if compiled:
        from betahat.views.charts.density_kernel import add_rows

        counts = np.zeros((across.cells, up.cells))
        placing = (1 / across.width, float(across.first), 1 / up.width, float(up.first))
        add_rows(x, y, np.zeros(0) if weights is None else weights.copy(), placing, counts)
        return Histogram(across, up, counts)
    cells = (np.floor(x / across.width) - across.first) * up.cells
    cells += np.floor(y / up.width) - up.first
    known = ~np.isnan(cells)
    weights = None if weights is None else weights[known]
    sums = np.bincount(cells[known].astype(np.intp), weights, across.cells * up.cells)
    return Histogram(across, up, sums.reshape(across.cells, up.cells).astype(float))


def histogram_of(
    x: np.ndarray, y: np.ndarray, weights: np.ndarray | None, compiled: bool = False
) -> Histogram | None:
    across, up = Bins.of(x), Bins.of(y)
    return count(x, y, (across, up), weights, compiled) if across and up else None


def trend(histogram: Histogram) -> tuple[np.ndarray, np.ndarray]:
    """A smooth curve through the mean of y: local lines with tricube weights, as in lowess."""
    totals = histogram.counts.sum(1)
    used, rows = np.flatnonzero(totals), totals.sum()
    if len(used) < 2 or rows < 20:
        return np.zeros(0), np.zeros(0)
    totals = totals[used]
    means = histogram.counts[used] @ np.arange(histogram.y.cells) / totals
    # Only where enough rows lie on both sides.
    before, spare = totals.cumsum(), min(max(rows / 100, 2), 500)
    inner = used[(before > spare) & (rows - before + totals > spare)]
    steps = used - inner[:, None]
    order = np.argsort(np.abs(steps), 1, "stable")
    enough = (totals[order].cumsum(1) >= min(0.66 * rows, 25 * rows**0.5)).argmax(1)
    nearest = np.take_along_axis(np.abs(steps), order, 1)[np.arange(len(inner)), enough]
    reach = np.maximum(nearest + 1, histogram.x.cells / 10)[:, None]
    weights = totals * (1 - (np.abs(steps) / reach).clip(0, 1) ** 3) ** 3
    weights /= weights.sum(1, keepdims=True)
    centre, level = np.vecdot(weights, steps), weights @ means
    steps = steps - centre[:, None]
    slope = (weights * steps) @ means / (np.vecdot(weights, steps**2) + 1)
    heights = np.interp(level - slope * centre, np.arange(histogram.y.cells), histogram.y.centres)
    return histogram.x.centres[inner], heights
