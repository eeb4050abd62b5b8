"""Coefficients along a path: through time, or as a penalty grows."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from scipy.special import stdtrit

from betahat.data.labels import spell
from betahat.errors import warn
from betahat.inference.distributions import check_level
from betahat.many.windows.fitting import WindowModels
from betahat.views.charts.figure import add_legend, name_axes, panels, show_dates
from betahat.views.charts.layers import GREY, PALETTE, with_margin

_PIXELS = 1500
_MOST_NAMED = 10


def _colours(count: int) -> list[Any]:
    return list(PALETTE[:GREY]) if count <= GREY else [*colormaps["tab10"](np.arange(count) % 10)]


def _thinned(
    x: np.ndarray, coef: np.ndarray, lower: np.ndarray, upper: np.ndarray
) -> tuple[np.ndarray, ...]:
    """The series cut down to the least and greatest value in each pixel's run of windows."""
    if len(x) <= 2 * _PIXELS:
        return x, coef, lower, upper
    starts = np.linspace(0, len(x), _PIXELS, endpoint=False).astype(np.intp)
    ends = np.column_stack([np.fmin.reduceat(coef, starts), np.fmax.reduceat(coef, starts)])
    lower, upper = np.fmin.reduceat(lower, starts), np.fmax.reduceat(upper, starts)
    return x[starts].repeat(2), ends.ravel(), lower.repeat(2), upper.repeat(2)


def _heights(coef: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> list[float]:
    """The heights to keep in view: every coefficient, and the band without its widest ends."""
    coef, ends = coef[np.isfinite(coef)], np.append(lower, upper)
    ends = ends[np.isfinite(ends)]
    heights = [coef.min(), coef.max()] if len(coef) else []
    return heights + (np.quantile(ends, [0.02, 0.98]).tolist() if len(ends) else [])


def _groups(windows: WindowModels, rows: np.ndarray) -> dict[str, slice]:
    """The first groups' runs of sorted windows, by name. `rows` are their input rows."""
    keys, changes = windows.keys.values(), np.zeros(max(len(rows) - 1, 0), bool)
    for key in keys:
        changes |= np.diff(key.codes[rows]) != 0
    edges = [0, *(np.flatnonzero(changes) + 1)[:_MOST_NAMED].tolist(), len(rows)]
    if len(edges) > _MOST_NAMED + 1:
        warn(f"Only the first {_MOST_NAMED} of the {changes.sum() + 1:,} groups are drawn.")
    return {
        ", ".join(spell(key.levels[key.codes[rows[[start]]]])[0] for key in keys): slice(start, end)
        for start, end in pairwise(edges[: _MOST_NAMED + 1])
    }


def rolling(windows: WindowModels, terms: Sequence[int], level: float, ax: Any) -> Figure:
    check_level(level)
    fits, places = windows.fits, windows.places
    rows = np.arange(len(fits.coef))
    if places is not None:
        rows[places[places >= 0]] = np.flatnonzero(places >= 0)
    groups = _groups(windows, rows)
    figure, axes = panels(len(terms), ax, columns=2)
    colours = _colours(len(groups))
    spans: list[list[float]] = [[] for _ in terms]
    for colour, run in zip(colours, groups.values(), strict=False):
        along = rows[run] + 1 if windows.times is None else windows.times[rows[run]]
        freedoms, which = np.unique(
            np.nan_to_num(fits.statistics.df_resid[run]), return_inverse=True
        )
        multipliers = -stdtrit(freedoms, (1 - level) / 2)[which]
        for term, panel, span in zip(terms, axes, spans, strict=True):
            coef, reach = fits.coef[run, term], multipliers * fits.se[run, term]
            x, coef, lower, upper = _thinned(along, coef, coef - reach, coef + reach)
            panel.fill_between(x, lower, upper, color=colour, alpha=0.18, linewidth=0)
            panel.plot(x, coef, color=colour, linewidth=1.4)
            span += _heights(coef, lower, upper)
            if x.dtype.kind == "M":
                show_dates(panel)
    x_label = windows.design.roles.time or "Last row of the window"
    for term, panel, span in zip(terms, axes, spans, strict=True):
        panel.set_ylim(with_margin(np.array(span)))
        name_axes(panel, fits.names[term], x_label, f"Coefficient and {100 * level:g}% interval")
    if windows.keys:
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
