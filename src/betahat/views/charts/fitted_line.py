"""The fitted line or curve against one column, with its band.

Any other columns are held at typical values, and each row is moved to where it would lie with
those: the line's height plus its own residual (Breheny and Burchett's conditional plot).
"""

import numpy as np

from betahat.data.batch import Batch
from betahat.data.labels import Labels, spell
from betahat.data.zones import with_zones, zones_of
from betahat.errors import BetahatError
from betahat.inference.model import Model
from betahat.inference.prediction.predictor import IntervalPredictor, Predictor, Wanted
from betahat.views.charts.axes import as_dates
from betahat.views.charts.density import Bins, Histogram, histogram_of
from betahat.views.charts.focus import Focus, plain_numerics
from betahat.views.charts.layers import BLUE, ORANGE, Chart, Dots, Layer, Line, band
from betahat.views.charts.scatter import Scatter, group_pair
from betahat.views.facts import some_of
from betahat.views.numbers import brief

PAIR = ("x", "residual")
_STEPS = (120, 480, 1920, 7680, 30720)  # along the line, tried in turn
_SMOOTH = 0.002  # of the line's range: how far straight pieces may stray from it, on average
_PIXELS = 700
_MANY_TURNS = 40
_SPLITS = 4  # of a cell along each side, as it is moved
_GOLDEN = 0.6180339887498949  # its multiples fall evenly, and in step with no cycle


class _Curve:
    """The model's prediction as the focus varies."""

    def __init__(self, model: Model, focus: Focus, scatter: Scatter, level: float) -> None:
        design, self.focus, self.group = model.prediction_design, focus, focus.group
        self.mean = Predictor(model, design, 0)
        self.interval = IntervalPredictor(model, design, 0, Wanted("confidence", level))
        assert scatter.central is not None
        central, means = scatter.central[1], model.moments.means
        values = {**central.values, **{n: means[[at]] for n, at in plain_numerics(model).items()}}
        varied = (focus.column, self.group and self.group.column)
        self.values = {name: values[name] for name in design.request.values if name != focus.column}
        self.labels = {name: central.labels[name] for name in design.request.labels}
        held = {**self.values, **self.labels}
        self.held = [f"{n} = {_spelt(value)}" for n, value in held.items() if n not in varied]
        self.zones = zones_of(np.asarray(values[focus.column])) if focus.dates else ()
        self.levels = group_levels(focus, scatter)
        self.seen = scatter.kept["x"] if focus.stepped else np.zeros(0)
        self.spacing = _spacing(self.seen, 86_400 if focus.dates else 1)

    def batch(self, x: np.ndarray, group: int) -> Batch:
        same = np.zeros(len(x), np.intp)
        values = {name: column.take(same) for name, column in self.values.items()}
        values[self.focus.column] = with_zones(as_dates(x), self.zones) if self.focus.dates else x
        labels = {name: column.take(same) for name, column in self.labels.items()}
        if self.group and self.group.factor:
            labels[self.group.column] = Labels(same + group, self.levels)
        if self.group and self.group.column in values and self.levels.dtype.kind in "biuf":
            values[self.group.column] = self.levels[same + group]
        return Batch(len(x), values, labels, lambda _: "a point on the line")

    def __call__(self, x: np.ndarray, group: int) -> np.ndarray:
        return self.mean(self.batch(x, group))[:, 0]

    def snapped(self, x: np.ndarray) -> np.ndarray:
        """The nearest values that are spaced as the data's are, where that matters."""
        if not self.spacing:
            return x
        return self.seen[0] + np.round((x - self.seen[0]) / self.spacing) * self.spacing

    def traced(self, span: Bins, group: int) -> tuple[np.ndarray, np.ndarray]:
        """x and the height, at points close enough to follow every turn."""
        for steps in _STEPS:
            x = np.unique(self.snapped(np.linspace(span.low, span.high, steps)))
            x = np.union1d(x, self.seen[(span.low <= self.seen) & (self.seen <= span.high)])
            heights = self(x, group)
            x, heights = x[~np.isnan(heights)], heights[~np.isnan(heights)]
            if not len(x):
                raise _no_line(self.focus)
            between = self.snapped(x[:-1] + np.diff(x) * _fractions(len(x) - 1))
            strays = np.abs(self(between, group) - np.interp(between, x, heights))
            if np.nansum(strays) <= _SMOOTH * np.ptp(heights) * len(strays):
                break
        return x, heights


def group_levels(focus: Focus, scatter: Scatter) -> np.ndarray:
    """A factor's levels, or a number's mean in each of its groups; NaN where one has no rows."""
    if focus.group and focus.group.factor:
        return focus.group.levels
    rows, totals = scatter.group_sums
    return totals / np.where(rows > 0, rows, np.nan)


def _fractions(count: int) -> np.ndarray:
    return np.arange(1, count + 1) * _GOLDEN % 1


def _spacing(x: np.ndarray, parts: int) -> float:
    """The greatest common step of values that are whole numbers of 1 / `parts`; otherwise 0."""
    counts = x * parts
    whole = np.abs(counts - np.round(counts)).max(initial=0) < 1e-4
    if not len(x) or not whole or np.abs(counts).max() > 1e15:
        return 0.0
    return float(np.gcd.reduce(np.round(counts - counts[0]).astype(np.int64))) / parts


def _turns(heights: np.ndarray) -> int:
    rises = np.diff(heights)
    return int(np.count_nonzero(np.diff(rises[np.abs(rises) > 1e-9 * np.abs(heights[1:])] > 0)))


def _thinned(heights: np.ndarray) -> np.ndarray:
    """The positions of the least and the greatest height in each pixel's run of points."""
    if len(heights) <= 2 * _PIXELS:
        return np.arange(len(heights))
    runs = np.array_split(np.arange(len(heights)), _PIXELS)
    ends = [run[end(heights[run])] for run in runs for end in (np.argmin, np.argmax)]
    return np.unique([0, *ends, len(heights) - 1])


def _spelt(column: np.ndarray | Labels) -> str:
    if isinstance(column, Labels):
        return spell(column.levels)[0]
    return spell(column)[0] if column.dtype.kind == "M" else brief(float(column[0]))


def fitted_line(model: Model, focus: Focus, scatter: Scatter, level: float) -> Chart:
    curve, kept, split = _Curve(model, focus, scatter, level), scatter.kept, focus.group
    pairs = {at: group_pair(at) for at in range(split.count)} if split else {0: PAIR}
    histograms = {at: scatter.histograms[p] for at, p in pairs.items() if p in scatter.histograms}
    points: list[Layer] = []
    lines: list[Layer] = []
    busy = False
    for group, histogram in histograms.items():
        x, residuals = (
            kept[name][kept["group"] == group] if split else kept[name] for name in PAIR
        )
        if np.isnan(heights := curve(x, group)).any():
            raise _no_line(focus)
        steps, fit = curve.traced(histogram.x, group)
        busy |= _turns(fit) > _MANY_TURNS
        steps = steps[_thinned(fit)]
        fit, _, lower, upper = curve.interval(curve.batch(steps, group)).T
        colour, own = (group, group) if split else (ORANGE, BLUE)
        if not scatter.complete:
            points.append(_lifted(histogram, curve, group, busy).cloud(own))
        points.append(Dots(x, heights + residuals, own, small=not scatter.complete))
        lines += [band(steps, lower, upper, colour), Line(steps, fit, colour, 0.7 if busy else 2.0)]
    caption = (
        f"The line is the model's mean of {model.response}, and the band is its "
        f"{100 * level:g}% confidence interval. Single rows scatter more widely than the band."
    )
    remark = f"Line and points are adjusted to {some_of(curve.held)}." if curve.held else ""
    legend = {}
    if split and split.factor:
        legend = dict(enumerate(spell(curve.levels)))
    elif split:
        legend = {at: f"{split.column} = {brief(curve.levels[at])}" for at in histograms}
        caption += f" Rows are grouped by {split.column}, and moved to their group's mean of it."
    names = focus.column, model.response
    return Chart(
        "The fitted line",
        *names,
        points + lines,
        caption,
        remark,
        legend,
        wide=busy,
        dates=focus.dates,
    )


def _lifted(histogram: Histogram, curve: _Curve, group: int, busy: bool) -> Histogram:
    """The histogram of residuals, raised by the curve's height. Split cells leave no gaps.

    A `busy` curve turns within a cell, so it is sampled there more often, and unevenly.
    """
    across, up = histogram.x, histogram.y
    (i, j), within = histogram.counts.nonzero(), (np.arange(_SPLITS) + 0.5) / _SPLITS
    along = _fractions(across.cells * _SPLITS**2).reshape(across.cells, -1) if busy else within
    xs = curve.snapped(
        (across.edges[:-1, None] + along * across.width).clip(across.low, across.high)
    )
    ys = (up.edges[:-1, None] + within * up.width).clip(up.low, up.high)
    heights = curve(xs.ravel(), group).reshape(xs.shape)
    x, y = np.broadcast_arrays(xs[i, :, None], heights[i, :, None] + ys[j, None, :])
    pieces = xs.shape[1] * _SPLITS
    lifted = histogram_of(x.ravel(), y.ravel(), np.repeat(histogram.counts[i, j] / pieces, pieces))
    if lifted is None:
        raise _no_line(curve.focus)
    return lifted


def _no_line(focus: Focus) -> BetahatError:
    return BetahatError(
        f"No line can be drawn against {focus.column!r}: the terms are aliased, so the model has "
        "no estimate where it varies alone. The partial regression plot still shows it."
    )
