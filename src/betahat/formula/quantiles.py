"""Exact quantiles in bounded memory, by passes that narrow down where each one lies."""

import math
import operator
from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from betahat.data.fold import Fold
from betahat.errors import DataChanged
from betahat.formula.transform import Passes, Values

SORTED = 2**20  # values that are simply held and sorted
BINS = 2**16  # counted in one pass, shared between the quantiles
DISTINCT = 2**22  # distinct values held in one pass
STRIDE = 2**10  # of which one in so many is remembered

_MAGNITUDE = np.int64(2**63 - 1)


class Extent(NamedTuple):
    rows: int
    least: float
    most: float


def extent(lower: float = -math.inf, upper: float = math.inf) -> Fold[Values, Extent]:
    """The count and range of the values within the bounds."""

    def start(values: Values) -> Extent:
        inside = values.within(lower, upper)
        x = inside.x.high + 0.0  # adding zero turns -0.0 into 0.0
        return Extent(inside.nobs, float(x.min(initial=math.inf)), float(x.max(initial=-math.inf)))

    return Fold(
        start, lambda a, b: Extent(a.rows + b.rows, min(a.least, b.least), max(a.most, b.most))
    )


def quantiles(span: Extent, count: int) -> Passes[list[float]]:
    """`count` evenly spaced quantiles of the values in `span`, interpolated as NumPy does."""
    if span.rows <= SORTED:
        held = np.sort(np.concatenate((yield _held(span))))
        if len(held) != span.rows:
            raise DataChanged
        return _interpolate(span.rows, count, held.item)
    # For each rank: the range that holds it, and how many values lie below that range.
    ranges = dict.fromkeys(_ranks(span.rows, count), (span.least, span.most, 0))
    while unsettled := sorted({found for found in ranges.values() if found[0] < found[1]}):
        bins = max(min(BINS // len(unsettled), 4 * span.rows), 16)
        edges = np.array([_edges(least, most, bins) for least, most, _ in unsettled])
        counts, smallest, largest = yield _histogram(edges)
        rows = {found: row for row, found in enumerate(unsettled)}
        ends = counts.cumsum(axis=1)
        for rank, found in ranges.items():
            if found in rows:
                row, below = rows[found], found[2]
                cell = row, min(int(np.searchsorted(ends[row], rank - below, "right")), bins - 1)
                below += int(ends[cell] - counts[cell])
                ranges[rank] = (float(smallest[cell]), float(largest[cell]), below)
    return _interpolate(span.rows, count, lambda rank: ranges[rank][0])


def distinct_quantiles(span: Extent, count: int) -> Passes[list[float]]:
    """As `quantiles`, with each value counted once. It takes a pass for every DISTINCT values."""
    marks: list[float] = []  # the values whose ranks are multiples of STRIDE
    seen, lower = 0, span.least
    while True:
        values = yield _distinct(np.array([lower, np.nextafter(span.most, math.inf)]))
        marks += values[::STRIDE].tolist()
        seen += len(values)
        if len(values) < DISTINCT or values[-1] == span.most:
            break
        lower = np.nextafter(values[-1], math.inf)
    if seen == len(values):
        return _interpolate(seen, count, lambda rank: values[rank])
    marks.append(np.nextafter(span.most, math.inf))
    runs = sorted({rank // STRIDE for rank in _ranks(seen, count)})
    values = yield _distinct(np.array([marks[run + end] for run in runs for end in (0, 1)]))
    starts = {run: index * STRIDE for index, run in enumerate(runs)}
    return _interpolate(seen, count, lambda rank: values[starts[rank // STRIDE] + rank % STRIDE])


def _positions(rows: int, count: int) -> Iterable[tuple[int, int, float]]:
    """For each quantile: the ranks on either side of it, and how far it lies between them."""
    for position in ((rows - 1) * np.linspace(0, 1, count + 2)[1:-1]).tolist():
        yield math.floor(position), math.ceil(position), position % 1


def _ranks(rows: int, count: int) -> set[int]:
    return {rank for below, above, _ in _positions(rows, count) for rank in (below, above)}


def _interpolate(rows: int, count: int, value_at: Callable[[int], float]) -> list[float]:
    """With NumPy's formula, and so its bits."""
    found = []
    for below, above, fraction in _positions(rows, count):
        low, high = float(value_at(below)), float(value_at(above))
        gap = high - low
        found.append(low + gap * fraction if fraction < 0.5 else high - gap * (1 - fraction))
    return found


def _flip(bits: np.ndarray) -> np.ndarray:
    """Turn the bits of floats into integers of the same order, or back."""
    return bits ^ ((bits >> 63) & _MAGNITUDE)


def _edges(least: float, most: float, bins: int) -> np.ndarray:
    """Edges evenly spaced among all floats, so that a pass settles some bits at any scale."""
    first, last = _flip(np.array([least, most]).view(np.int64)).tolist()
    step = (last - first) // bins + 1
    offsets = np.minimum(np.arange(bins, dtype=np.uint64) * np.uint64(step), last - first + 1)
    keys = np.append(offsets.view(np.int64) + first, last + 1)
    return _flip(keys).view(np.float64)


def _held(span: Extent) -> Fold[Values, list[np.ndarray]]:
    """The values in `span`, each as often as it counts."""

    def start(values: Values) -> list[np.ndarray]:
        x, frequency = values.within(span.least, span.most)
        return [x.high + 0.0 if frequency is None else (x.high + 0.0).repeat(frequency)]

    return Fold(start, operator.add)


def _histogram(edges: np.ndarray) -> Fold[Values, tuple[np.ndarray, ...]]:
    """For each bin between the edges in a row: its count, and its least and greatest values."""

    def start(values: Values) -> tuple[np.ndarray, ...]:
        x = np.append(np.sort(values.x.high + 0.0), math.nan)
        below = places = np.searchsorted(x[:-1], edges)
        if values.frequency is not None:
            below = np.append(0, values.frequency[np.argsort(values.x.high)].cumsum())[places]
        counts = np.diff(below)
        return (
            counts,
            np.where(counts > 0, x[places[:, :-1]], math.inf),
            np.where(counts > 0, x[places[:, 1:] - 1], -math.inf),
        )

    return Fold(start, lambda a, b: (a[0] + b[0], np.minimum(a[1], b[1]), np.maximum(a[2], b[2])))


def _distinct(ranges: np.ndarray) -> Fold[Values, np.ndarray]:
    """The least distinct values in the ranges, given as start, stop, start, stop and so on."""
    most = DISTINCT

    def start(values: Values) -> np.ndarray:
        inside = np.searchsorted(ranges, values.x.high, "right") % 2 == 1
        return np.unique(values.x.high[inside] + 0.0)[:most]

    def merge(earlier: np.ndarray, later: np.ndarray) -> np.ndarray:
        values = np.concatenate([earlier, later])
        values.sort(kind="stable")  # which merges the two runs in linear time
        first = np.ones(len(values), bool)
        first[1:] = values[1:] != values[:-1]
        return values[first][:most]

    return Fold(start, merge)
