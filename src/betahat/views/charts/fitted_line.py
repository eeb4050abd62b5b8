"""The fitted line or curve against one column, with its band.

Any other columns are held at typical values, and each row is moved to where it would lie with
those: the line's height plus its own residual (Breheny and Burchett's conditional plot).
"""

import numpy as np

from betahat.data.batch import Batch
from betahat.data.labels import Labels, spell
from betahat.errors import BetahatError
from betahat.inference.model import Model
from betahat.inference.prediction.predictor import IntervalPredictor, Wanted
from betahat.views.charts.axes import as_dates
from betahat.views.charts.density import Histogram, histogram_of
from betahat.views.charts.focus import Focus, plain_numerics
from betahat.views.charts.layers import BLUE, ORANGE, Chart, Dots, Layer, Line, band
from betahat.views.charts.scatter import Scatter
from betahat.views.facts import some_of
from betahat.views.numbers import brief

PAIR = ("x", "residual")
_STEPS = 120
_SPLITS = 4  # of a cell along each side, as it is moved


class _Curve:
    """The model's prediction as the focus varies."""

    def __init__(self, model: Model, focus: Focus, scatter: Scatter, level: float) -> None:
        design, self.focus = model.prediction_design, focus
        self.predictor = IntervalPredictor(model, design, 0, Wanted("confidence", level))
        self.group = focus.group if scatter.complete else None
        assert scatter.central is not None
        central, means = scatter.central[1], model.moments.means
        values = {**central.values, **{n: means[[at]] for n, at in plain_numerics(model).items()}}
        varied = (focus.column, self.group and self.group[0])
        self.values = {name: values[name] for name in design.request.values if name != focus.column}
        self.labels = {name: central.labels[name] for name in design.request.labels}
        held = {**self.values, **self.labels}
        self.held = [f"{n} = {_spelt(value)}" for n, value in held.items() if n not in varied]

    def __call__(self, x: np.ndarray, group: int) -> np.ndarray:
        """Rows x (fit, se, lower, upper)."""
        same = np.zeros(len(x), np.intp)
        values = {name: column.take(same) for name, column in self.values.items()}
        values[self.focus.column] = as_dates(x) if self.focus.dates else x
        labels = {name: column.take(same) for name, column in self.labels.items()}
        if self.group:
            labels[self.group[0]] = Labels(same + group, self.group[2])
        return self.predictor(Batch(len(x), values, labels, lambda _: "a point on the line"))


def _spelt(column: np.ndarray | Labels) -> str:
    if isinstance(column, Labels):
        return spell(column.levels)[0]
    return spell(column)[0] if column.dtype.kind == "M" else brief(float(column[0]))


def fitted_line(model: Model, focus: Focus, scatter: Scatter, level: float) -> Chart:
    curve, kept, histogram = (
        _Curve(model, focus, scatter, level),
        scatter.kept,
        scatter.histograms[PAIR],
    )
    groups = kept["group"] if curve.group else np.zeros(len(kept["x"]), np.intp)
    points: list[Layer] = [] if scatter.complete else [_lifted(histogram, curve).cloud()]
    lines: list[Layer] = []
    for group in np.unique(groups).tolist():
        x, residuals = (kept[name][groups == group] for name in PAIR)
        low, high = (x.min(), x.max()) if scatter.complete else (histogram.x.low, histogram.x.high)
        steps = np.linspace(low, high, _STEPS)
        fit, _, lower, upper = curve(steps, group).T
        heights = curve(x, group)[:, 0]
        if np.isnan(heights).any():
            raise _no_line(focus)
        colour = group if curve.group else ORANGE
        own = group if curve.group else BLUE
        points.append(Dots(x, heights + residuals, own, small=not scatter.complete))
        lines += [band(steps, lower, upper, colour), Line(steps, fit, colour)]
    caption = (
        f"The line is the model's mean of {model.response}, and the band is its "
        f"{100 * level:g}% confidence interval. Single rows scatter more widely than the band."
    )
    remark = f"Line and points are adjusted to {some_of(curve.held)}." if curve.held else ""
    legend = dict(enumerate(spell(curve.group[2]))) if curve.group else {}
    layers, names = points + lines, (focus.column, model.response)
    return Chart("The fitted line", *names, layers, caption, remark, legend, dates=focus.dates)


def _lifted(histogram: Histogram, curve: _Curve) -> Histogram:
    """The histogram of residuals, raised by the curve's height. Split cells leave no gaps."""
    i, j = histogram.counts.nonzero()
    counts, within = histogram.counts[i, j], (np.arange(_SPLITS) + 0.5) / _SPLITS
    xs = (histogram.x.edges[:-1, None] + within * histogram.x.width).clip(
        histogram.x.low, histogram.x.high
    )
    ys = (histogram.y.edges[:-1, None] + within * histogram.y.width).clip(
        histogram.y.low, histogram.y.high
    )
    heights = curve(xs.ravel(), 0)[:, 0].reshape(xs.shape)
    x, y = np.broadcast_arrays(xs[i, :, None], heights[i, :, None] + ys[j, None, :])
    lifted = histogram_of(x.ravel(), y.ravel(), np.repeat(counts / _SPLITS**2, _SPLITS**2))
    if lifted is None:
        raise _no_line(curve.focus)
    return lifted


def _no_line(focus: Focus) -> BetahatError:
    return BetahatError(
        f"No line can be drawn against {focus.column!r}: the terms are aliased, so the model has "
        "no estimate where it varies alone. The partial regression plot still shows it."
    )
