"""matplotlib figures of a fit, of rolling windows and of a ridge path."""

from __future__ import annotations

import inspect
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

from betahat.errors import BetahatError, check_choice, require, suggestion
from betahat.inference.model import Model
from betahat.views.charts import gallery
from betahat.views.charts.layers import Chart
from betahat.views.charts.of_estimates import MOST_INTERVALS, TermEstimates, coefficients

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from betahat.inference.answers.answer import Answer
    from betahat.many.windows.fitting import WindowModels
    from betahat.selection.ridge import RidgeModels

_OVERVIEW = ("coefficients", "residuals", "qq", "scale_location", "leverage", "loss")
_MOST_PANELS = 6


def plot(model: Model, kind: str | None = None, ax: Any = None, **options: Any) -> Figure:
    """One kind of chart; or with no kind, an overview of those that suit the fit."""
    _require_matplotlib()
    charts = _overview(model, options) if kind is None else [_chart(model, kind, options)]
    return _figure(charts, ax)


def _chart(model: Model, kind: str, options: Mapping[str, Any]) -> Chart:
    check_choice("kind", kind, gallery.KINDS)
    known = list(inspect.signature(gallery.KINDS[kind]).parameters)[1:]
    for name in options.keys() - known:
        raise BetahatError(f"The {kind!r} plot has no option {name!r}. {suggestion(name, known)}")
    plan = gallery.KINDS[kind](model, **options)
    return plan.make(gallery.gather(model, [plan]))


def _overview(model: Model, options: Mapping[str, Any]) -> list[Chart]:
    for name in options:
        raise BetahatError(f"The overview has no option {name!r}. Name a kind, as in plot('line').")
    reasons: list[BetahatError] = []
    first = gallery.possible(
        [partial(plan, model) for plan in (gallery.line, gallery.partial)], reasons
    )
    others = [partial(gallery.KINDS[kind], model) for kind in _OVERVIEW]
    plans = first[:1] + gallery.possible(others, reasons)
    scatter = gallery.gather(model, plans)
    charts = gallery.possible([partial(plan.make, scatter) for plan in plans], reasons)
    if not charts:
        raise BetahatError(f"This fit has nothing to plot. {reasons[0]}")
    return charts[:_MOST_PANELS]


def plot_answer(answer: Answer, level: float, ax: Any) -> Figure:
    """Slopes, means or other estimates, with their intervals."""
    from betahat.views.charts.of_answers import answer_chart

    return _figure([answer_chart(answer, level)], ax)


def plot_table(fits: Mapping[str, TermEstimates], level: float, ax: Any) -> Figure:
    """The first terms of a table, with an interval for each fit."""
    terms = len(next(iter(fits.values())).names)
    if not terms:
        raise BetahatError("The table has no coefficient to plot.")
    shown = {heading: each.first(MOST_INTERVALS) for heading, each in fits.items()}
    return _figure([coefficients(shown, level, max(terms - MOST_INTERVALS, 0))], ax)


def _figure(charts: list[Chart], ax: Any) -> Figure:
    _require_matplotlib()
    from betahat.views.charts.figure import draw, panels

    figure, axes = panels(len(charts), ax)
    if ax is None and len(charts) == 1 and (rows := charts[0].rows) is not None:
        most_in_a_row = max(Counter(map(round, charts[0].beside)).values(), default=1)
        figure.set_figheight(min(1.6 + len(rows) * (0.1 + 0.2 * most_in_a_row), 30))
    for chart, panel in zip(charts, axes, strict=True):
        draw(chart, panel)
    return figure


def plot_rolling(windows: WindowModels, terms: Any, level: float, ax: Any) -> Figure:
    """A panel for each term, with a line and its band for each group."""
    _require_matplotlib()
    from betahat.views.charts import series

    names = windows.fits.names
    if terms is None:
        first = int(windows.design.structure.intercept and len(names) > 1)
        terms = names[first : first + _MOST_PANELS]
    return series.rolling(windows, gallery.positions(names, terms), level, ax)


def plot_ridge_path(path: RidgeModels, ax: Any) -> Figure:
    """A line for each term but the intercept. The ten largest are named."""
    _require_matplotlib()
    from betahat.views.charts import series

    first = int(path.design.structure.intercept and len(path.names) > 1)
    return series.ridge_path(path.alphas, path.coef[:, first:], path.names[first:], ax)


def _require_matplotlib() -> None:
    require("matplotlib", "plot", "Plotting")
