"""Coefficients along a path: through time, or as a penalty grows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from betahat.views.charts.figure import add_legend, name_axes, panels, show_dates
from betahat.views.charts.layers import GREY, PALETTE

_BUCKETS = 1500
_MOST_NAMED = 10

# Where each window lies, and windows x terms of coefficients, lower ends and upper ends.
Windows = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]


def _colours(count: int) -> list[Any]:
    return list(PALETTE[:GREY]) if count <= GREY else [*colormaps["tab10"](np.arange(count) % 10)]


def _thinned(x: np.ndarray, coef: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> Windows:
    """The least and greatest of each run of windows, which is all that a pixel can show."""
    if len(x) <= 2 * _BUCKETS:
        return x, coef, lower, upper
    starts = np.linspace(0, len(x), _BUCKETS, endpoint=False).astype(np.intp)
    ends = np.column_stack([np.fmin.reduceat(coef, starts), np.fmax.reduceat(coef, starts)])
    lower, upper = np.fmin.reduceat(lower, starts), np.fmax.reduceat(upper, starts)
    return x[starts].repeat(2), ends.ravel(), lower.repeat(2), upper.repeat(2)


def rolling(groups: Mapping[str, Windows], names: Sequence[str], x_label: str, ax: Any) -> Figure:
    figure, axes = panels(len(names), ax, columns=2)
    colours = _colours(len(groups))
    for term, (name, panel) in enumerate(zip(names, axes, strict=True)):
        for colour, (places, *values) in zip(colours, groups.values(), strict=False):
            x, coef, lower, upper = _thinned(places, *(each[:, term] for each in values))
            panel.fill_between(x, lower, upper, color=colour, alpha=0.18, linewidth=0)
            panel.plot(x, coef, color=colour, linewidth=1.4)
            if x.dtype.kind == "M":
                show_dates(panel)
        name_axes(panel, name, x_label, "Coefficient")
    if len(groups) > 1:
        add_legend(axes[0], list(zip(colours, groups, strict=False)))
    return figure


def ridge_path(alphas: np.ndarray, coef: np.ndarray, names: Sequence[str], ax: Any) -> Figure:
    figure, (panel,) = panels(1, ax)
    order, positive = np.argsort(alphas), alphas[alphas > 0]
    named = np.sort(np.argsort(-np.abs(np.nan_to_num(coef)).max(0), kind="stable")[:_MOST_NAMED])
    others, colours = np.setdiff1d(range(len(names)), named), _colours(len(named))
    marker = "o" if len(alphas) < 12 else ""
    panel.axhline(0, color=PALETTE[GREY], linewidth=0.9, linestyle="--")
    if len(others):
        panel.plot(alphas[order], coef[np.ix_(order, others)], color=PALETTE[GREY], linewidth=0.5)
    for term, colour in zip(named, colours, strict=False):
        panel.plot(alphas[order], coef[order, term], color=colour, marker=marker, markersize=4)
    if len(positive) == len(alphas):
        panel.set_xscale("log")
    elif len(positive):
        panel.set_xscale("symlog", linthresh=positive.min())
        panel.set_xlim(left=0)
    name_axes(panel, "Ridge path", "Penalty (alpha)", "Coefficient")
    entries = [(colour, names[term]) for term, colour in zip(named, colours, strict=False)]
    add_legend(panel, entries, loc="upper left", bbox_to_anchor=(1, 1))
    return figure
