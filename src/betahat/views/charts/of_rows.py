"""The charts of residuals, and of partial regressions."""

import numpy as np

from betahat.inference.diagnostics.plotted_values import partial_names
from betahat.inference.model import Model
from betahat.views.charts.density import trend
from betahat.views.charts.layers import BLUE, GREY, Chart, Dots, Layer, Line, Rule, Tag
from betahat.views.charts.scatter import EXTREMES, Columns, Pair, Scatter, largest, reads_own_rows
from betahat.views.facts import modelled
from betahat.views.numbers import brief

PAIRS = {
    "residuals": ("fitted", "weighted"),
    "qq": ("leverage", "standardised"),
    "scale_location": ("fitted", "root"),
    "leverage": ("leverage", "standardised"),
}
_TAGGED = 3
_COOK_LEVELS = (0.5, 1.0)


def _points(scatter: Scatter, pair: Pair) -> list[Layer]:
    dots = Dots(scatter.kept[pair[0]], scatter.kept[pair[1]], small=not scatter.complete)
    return [dots] if scatter.complete else [scatter.histograms[pair].cloud(), dots]


def _tags(model: Model, kept: Columns, pair: Pair, score: str) -> list[Layer]:
    """Row numbers for the most extreme rows, unless demeaning has lost the rows' positions."""
    if model.dropped and not reads_own_rows(model, "A plot"):
        return []
    x, y, rows = (kept[name] for name in (*pair, "row"))
    top = largest(np.abs(kept[score]), _TAGGED).tolist()
    return [Tag(x[at], y[at], f"row {rows[at] + 1:,}") for at in top]


def _fitted(model: Model) -> str:
    return "Fitted value, without the effects" if model.absorbed else "Fitted value"


def _with_trend(model: Model, scatter: Scatter, pair: Pair) -> list[Layer]:
    smooth = Line(*trend(scatter.histograms[pair]))
    return [*_points(scatter, pair), smooth, *_tags(model, scatter.kept, pair, "standardised")]


def _standardised(model: Model) -> str:
    """The axis's label. Without leverages, residuals are only divided by sigma."""
    return "Standardised residual" if model.fit.plain else "Residual / sigma"


def residuals(model: Model, scatter: Scatter) -> Chart:
    return Chart(
        "Residuals against fitted",
        _fitted(model),
        "Weighted residual" if model.design.roles.weights else "Residual",
        [Rule(), *_with_trend(model, scatter, PAIRS["residuals"])],
        "Hope for a shapeless cloud about zero. A bend in the orange trend means that the model "
        "misses a curve; a funnel means that the spread changes.",
    )


def scale_location(model: Model, scatter: Scatter) -> Chart:
    return Chart(
        "Scale and location",
        _fitted(model),
        f"\N{SQUARE ROOT}|{_standardised(model)}|",
        _with_trend(model, scatter, PAIRS["scale_location"]),
        "The size of each miss. A level trend means that the spread is the same throughout.",
    )


def qq(model: Model, scatter: Scatter) -> Chart:
    from scipy.special import ndtri

    histogram, kept = scatter.histograms[PAIRS["qq"]], scatter.kept
    values, totals = kept["standardised"], histogram.counts.sum(0)
    total, most = totals.sum(), len(values) if scatter.complete else EXTREMES
    quantiles = np.full(len(values), np.nan)
    for sign in (1, -1):
        order = largest(-sign * values, most)
        counts = kept["count"][order]
        quantiles[order] = sign * ndtri((counts.cumsum() - counts / 2) / total)
    ends = np.array([-10.0, 10.0])
    layers: list[Layer] = [Line(ends, ends, GREY, 1.2, guide=True)]
    if not scatter.complete:
        # The share of rows below each edge of the histogram is exact.
        below = totals.cumsum()[:-1]
        inner = np.minimum(below, total - below) >= EXTREMES - 1
        layers.append(Line(ndtri(below[inner] / total), histogram.y.edges[1:-1][inner], BLUE, 3.0))
    layers.append(Dots(quantiles, values, small=not scatter.complete))
    pair = ("quantile", "standardised")
    layers += _tags(model, kept | {"quantile": quantiles}, pair, "standardised")
    return Chart(
        "Normal Q-Q",
        "Normal quantile",
        _standardised(model),
        layers,
        "Normal errors follow the dashed line. Ends that curl away from it show skew or heavy "
        "tails.",
    )


def leverage(model: Model, scatter: Scatter) -> Chart:
    pair = PAIRS["leverage"]
    histogram = scatter.histograms[pair]
    h = np.linspace(0, min(1.1 * histogram.x.high, 1.0) or 1.0, 120)[1:]
    guides: list[Layer] = [Rule(), Dots(np.zeros(1), np.full(1, np.nan))]
    for distance in _COOK_LEVELS:
        reach = np.sqrt(distance * model.rank * (1 - h) / h)
        guides += [Line(h, sign * reach, width=1.2, guide=True) for sign in (1, -1)]
        sign = 1 if histogram.y.high > -histogram.y.low else -1
        guides.append(Tag(h[-12], sign * reach[-12], f"D = {distance:g}"))
    distances = scatter.kept["cooks_distance"]
    most = np.nanmax(distances, initial=0)
    remark = f"The largest Cook's distance, D, is {brief(most, 2)}."
    if (scatter.kept["leverage"] == 1).any():
        remark += " Rows of leverage one have no standardised residual, and are not drawn."
    return Chart(
        "Residuals against leverage",
        "Leverage",
        "Standardised residual",
        [*_points(scatter, pair), *_tags(model, scatter.kept, pair, "cooks_distance"), *guides],
        "Rows far to the right have unusual terms. One that is also far from zero pulls the fit "
        "towards itself: a D above 0.5 deserves a look.",
        remark,
    )


def partial(model: Model, scatter: Scatter, term: int) -> Chart:
    pair, name, slope = partial_names(term), model.names[term], model.coef[term]
    ends = np.array([scatter.histograms[pair].x.low, scatter.histograms[pair].x.high])
    others = "other terms and the effects" if model.absorbed else "other terms"
    return Chart(
        f"Partial regression: {name}",
        f"{name} | others",
        f"{modelled(model)} | others",
        [*_points(scatter, pair), Line(ends, slope * ends)],
        f"Both axes show what the {others} leave unexplained. The line's slope is the "
        f"coefficient, {brief(slope)}.",
    )
