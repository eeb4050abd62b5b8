"""Charts drawn by matplotlib. Importing this module imports it, but never pyplot."""

import io
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import dates
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patheffects import withStroke

from betahat.errors import BetahatError
from betahat.views.charts.layers import GREY, PALETTE, Band, Chart, Cloud, Dots, Layer, Line, Rule
from betahat.views.text import shorten, visible, wrap

LITERAL: dict[str, Any] = {"parse_math": False, "usetex": False}  # so that $ is a dollar
_SLANTED: dict[str, Any] = {"rotation": 40, "ha": "right", "rotation_mode": "anchor"}
_LETTERS_ACROSS = 64
_PANEL = (4.4, 3.4)  # inches
_POINTS = 0.75  # in a pixel


class ShownFigure(Figure):
    """A figure that a notebook shows even where pyplot has not been set up."""

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.savefig(picture, format="png")
        return picture.getvalue()


def panels(count: int, ax: Any, columns: int = 3) -> tuple[Figure, list[Axes]]:
    """The caller's axes and their figure, or else new ones."""
    if ax is not None:
        given = list(np.ravel(np.array(ax, object)))
        if len(given) < count or not all(isinstance(each, Axes) for each in given):
            wanted = "a matplotlib Axes" if count == 1 else f"{count} matplotlib Axes, one a panel"
            raise BetahatError(f"ax must be {wanted}. Leave it out to get a new figure.")
        return given[0].figure.figure, given[:count]
    rows = math.ceil(count / columns)
    columns = math.ceil(count / rows)
    size = (6.4, 4.4) if count == 1 else (_PANEL[0] * columns, _PANEL[1] * rows)
    figure = ShownFigure(size, layout="constrained")
    axes = [figure.add_subplot(rows, columns, at + 1) for at in range(count)]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
        each.spines[["left", "bottom"]].set_color(PALETTE[GREY])
        each.tick_params(color=PALETTE[GREY], labelsize="small")
        each.grid(alpha=0.25, linewidth=0.6)
        each.set_axisbelow(True)
    return figure, axes


def name_axes(ax: Axes, title: str, x_label: str, y_label: str) -> None:
    ax.set_title(
        shorten(visible(title), 44), loc="left", fontsize="medium", weight="bold", **LITERAL
    )
    ax.set_xlabel(shorten(visible(x_label), 48), **LITERAL)
    ax.set_ylabel(shorten(visible(y_label), 36), **LITERAL)


def add_legend(ax: Axes, entries: Sequence[tuple[Any, str]], **placing: Any) -> None:
    """Add a legend of (colour, name) entries, with the names shown as they are."""
    handles = [Line2D([], [], color=colour, linewidth=2) for colour, _ in entries]
    # Named afterwards, because matplotlib passes over a label that starts with an underscore.
    legend = ax.legend(handles, ["."] * len(entries), edgecolor="none", fontsize="small", **placing)
    for text, (_, name) in zip(legend.get_texts(), entries, strict=True):
        text.set(text=shorten(visible(name), 30), **LITERAL)


def show_dates(ax: Axes) -> None:
    locator = dates.AutoDateLocator(minticks=3, maxticks=7)
    ax.xaxis.set_major_locator(locator)
    ax.xaxis.set_major_formatter(dates.ConciseDateFormatter(locator))


def draw(chart: Chart, ax: Axes) -> None:
    # matplotlib counts days from an epoch that its settings can move.
    epoch = dates.date2num(np.datetime64("1970-01-01")) if chart.dates else 0.0
    for layer in chart.layers:
        _draw_layer(layer, ax, epoch)
    for tag, leftward in chart.tags():
        ax.annotate(
            tag.text,
            (tag.x + epoch, tag.y),
            (-5 if leftward else 5, 0),
            textcoords="offset points",
            ha="right" if leftward else "left",
            va="center",
            fontsize="x-small",
            path_effects=[withStroke(linewidth=2, foreground=ax.get_facecolor())],
        ).set_in_layout(False)
    (left, right), (bottom, top) = chart.limits()
    ax.set_xlim(left + epoch, right + epoch)
    ax.set_ylim(bottom, top)
    name_axes(ax, chart.title, chart.x_label, chart.y_label)
    if chart.remark:
        ax.annotate(
            "\n".join(wrap(shorten(visible(chart.remark), 170), most=62)),
            (0.5, 0),
            (0, -4),
            xycoords=ax.xaxis.label,
            textcoords="offset points",
            ha="center",
            va="top",
            fontsize="x-small",
            color=PALETTE[GREY],
            **LITERAL,
        )
    if chart.rows is not None:
        names = [shorten(visible(name), 30) for name in chart.rows]
        ax.set_yticks(-np.arange(len(names)), names, **LITERAL)
    for height, (text, colour) in chart.beside.items():
        ax.annotate(
            visible(text),
            (1, height),
            (4, 0),
            xycoords=("axes fraction", "data"),
            textcoords="offset points",
            va="center",
            fontsize="small",
            color=PALETTE[colour],
            **LITERAL,
        )
    if chart.legend:
        add_legend(ax, [(PALETTE[colour], name) for colour, name in chart.legend.items()])
    if chart.dates:
        show_dates(ax)
    elif chart.ticks is not None:
        names = [shorten(visible(name), 30) for name in chart.ticks.values()]
        crowded = len(names) * max(map(len, names)) > _LETTERS_ACROSS
        ax.set_xticks(list(chart.ticks), names, **LITERAL, **(_SLANTED if crowded else {}))
    else:
        ax.locator_params("x", nbins=6)


def _draw_layer(layer: Layer, ax: Axes, epoch: float) -> None:
    match layer:
        case Rule():
            rule = ax.axvline if layer.vertical else ax.axhline
            rule(0, color=PALETTE[GREY], linewidth=0.9, linestyle="--")
        case Line():
            ax.plot(
                layer.x + epoch,
                layer.y,
                color=PALETTE[layer.colour],
                linewidth=layer.width * 0.9,
                linestyle="--" if layer.guide else "-",
            )
        case Band():
            colour = PALETTE[layer.colour]
            ax.fill(layer.x + epoch, layer.y, color=colour, alpha=layer.opacity, linewidth=0)
        case Dots():
            ax.scatter(
                layer.x + epoch,
                layer.y,
                (2 * layer.radius * _POINTS) ** 2,
                PALETTE[layer.colour],
                alpha=layer.opacity,
                linewidths=0,
                zorder=3 if layer.solid else 1.5,
            )
        case Cloud():
            pixels = np.tile(to_rgba(PALETTE[layer.colour]), (*layer.counts.T.shape, 1))
            pixels[..., 3] = layer.opacities.T
            ax.pcolormesh(layer.x + epoch, layer.y, pixels, rasterized=True, antialiased=False)
