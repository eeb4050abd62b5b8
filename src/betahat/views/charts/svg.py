"""A chart as inline SVG. Its colours are classes, so the page's own styles light or darken it."""

import math
from html import escape

import numpy as np

from betahat.views.charts.axes import Ticks, date_ticks, ticks
from betahat.views.charts.layers import GREY, Band, Chart, Cloud, Dots, Layer, Line, Rule
from betahat.views.text import shorten, visible, width

_WIDTH, _HEIGHT = 420, 250  # of the whole picture, and of its plotting area
_WIDE = 880
_TOP, _RIGHT, _BOTTOM = 6, 14, 42
_LETTER = 6.9  # a generous width for one column of text
_ROW = 22
_SHORTEST = 8  # letters in a name that is cut
_SHADES = 16
_FAR = 10_000  # pixels; a guide is cut here


def to_svg(chart: Chart) -> str:
    if chart.rows is None:
        height, y_ticks = _HEIGHT, ticks(chart.limits()[1], 7)
    else:
        height = max(_ROW * len(chart.rows), min(60 * len(chart.rows), _HEIGHT))
        names = [shorten(visible(name), 26) for name in chart.rows]
        y_ticks = Ticks([-float(row) for row in range(len(names))], names)
    left = round(_LETTER * max(map(width, y_ticks.labels), default=0)) + (
        28 if chart.y_label else 10
    )
    right = round(_LETTER * max((width(text) for text, _ in chart.beside.values()), default=0))
    whole = _WIDE if chart.wide else _WIDTH
    frame = _Frame(chart, whole - left - right - _RIGHT, height)
    x_ticks = _ticks_across(chart, frame)
    xs, ys = frame.x(np.array(x_ticks.places)), frame.y(np.array(y_ticks.places))
    grid = "".join(
        [*(f"M{x:.1f} 0V{height}" for x in xs), *(f"M0 {y:.1f}H{frame.width}" for y in ys)]
    )
    parts = [
        f'<path class="grid" d="{grid}"/>',
        *(
            _text(x, height + 16, text, "middle")
            for x, text in zip(xs, x_ticks.labels, strict=True)
            if chart.ticks or x + width(text) * _LETTER / 2 <= whole - left
        ),
        *(_text(-6, y + 4, t, "end") for y, t in zip(ys, y_ticks.labels, strict=True)),
        *(
            _text(frame.width + 8, float(frame.y(y)) + 4, text, "start")
            for y, (text, _) in chart.beside.items()
        ),
        f'<g class="label">{_label(chart.x_label, x_ticks, frame.width, height + 36)}',
        f'<g transform="translate({12 - left} {height})rotate(-90)">',
        f"{_label(chart.y_label, y_ticks, height, 0)}</g></g>",
        f'<svg width="{frame.width}" height="{height}">',
        *map(frame.draw, chart.layers),
        '</svg><g class="tag">',
    ]
    for tag, leftward in chart.tags():
        x, y = float(frame.x(tag.x)) + (-6 if leftward else 6), float(frame.y(tag.y)) + 3.5
        parts.append(_text(x, y, tag.text, "end" if leftward else "start"))
    return (
        f'<svg class="chart" role="img" aria-label="{escape(visible(chart.title))}" '
        f'viewBox="{-left} {-_TOP} {whole} {height + _TOP + _BOTTOM}">{"".join(parts)}</g></svg>'
    )


def _ticks_across(chart: Chart, frame: "_Frame") -> Ticks:
    if chart.ticks is not None:
        # Names are cut to the room that each has; where that leaves too little, some are left out.
        room, longest = (
            frame.width / _LETTER / len(chart.ticks),
            max(map(width, chart.ticks.values())),
        )
        step = math.ceil(min(longest, _SHORTEST) / room) or 1
        names = [shorten(visible(name), int(room * step)) for name in chart.ticks.values()]
        return Ticks(list(chart.ticks)[::step], names[::step])
    choose = date_ticks if chart.dates else ticks
    marks = choose(frame.across, round(frame.width / (80 if chart.dates else 50)))
    crowded = sum(map(len, marks.labels)) * _LETTER > 0.8 * frame.width
    return choose(frame.across, 3) if crowded else marks


def _text(x: float, y: float, text: str, anchor: str) -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(visible(text))}</text>'


def _label(label: str, marks: Ticks, length: float, y: float) -> str:
    room = max(int(length / _LETTER) + 4 - len(marks.suffix), 12)
    return _text(length / 2, y, shorten(visible(label), room) + marks.suffix, "middle")


class _Frame:
    """The plotting area, in pixels from its top left corner."""

    def __init__(self, chart: Chart, width: int, height: int) -> None:
        self.across, self.up = chart.limits()
        self.width, self.height = width, height

    def x(self, values: np.ndarray | float) -> np.ndarray:
        low, high = self.across
        return np.clip((values - low) / (high - low) * self.width, -_FAR, _FAR)

    def y(self, values: np.ndarray | float) -> np.ndarray:
        low, high = self.up
        return np.clip((high - values) / (high - low) * self.height, -_FAR, _FAR)

    def draw(self, layer: Layer) -> str:
        match layer:
            case Rule(vertical=True):
                return f'<path class="line guide c{GREY}" d="M{self.x(0.0):.1f} 0V{self.height}"/>'
            case Rule():
                return f'<path class="line guide c{GREY}" d="M0 {self.y(0.0):.1f}H{self.width}"/>'
            case Line():
                kind = f"line {'guide ' if layer.guide else ''}c{layer.colour}"
                return f'<path class="{kind}" stroke-width="{layer.width}" d="{self.path(layer)}"/>'
            case Band():
                paint = f'class="area c{layer.colour}" opacity="{layer.opacity}"'
                return f'<path {paint} d="{self.path(layer)}"/>'
            case Dots():
                return self.dots(layer)
            case Cloud():
                return self.cloud(layer)
        return ""

    def path(self, layer: Line | Band) -> str:
        moves, command = [], "M"
        for x, y in zip(self.x(layer.x).tolist(), self.y(layer.y).tolist(), strict=True):
            known = x == x and y == y
            if known:
                moves.append(f"{command}{x:.1f} {y:.1f}")
            command = "L" if known else "M"
        return "".join(moves)

    def dots(self, dots: Dots) -> str:
        places = np.column_stack([self.x(dots.x), self.y(dots.y)])
        circles = "".join(
            f'<circle cx="{x:.1f}" cy="{y:.1f}" r="{dots.radius:g}"/>'
            for x, y in places[np.isfinite(places).all(1)].tolist()
        )
        return f'<g class="area c{dots.colour}" fill-opacity="{dots.opacity}">{circles}</g>'

    def cloud(self, cloud: Cloud) -> str:
        """One path for each shade, of the runs of cells that have it, drawn in units of cells."""
        across, up = cloud.counts.shape
        shades = np.pad(np.ceil(cloud.opacities * _SHADES).astype(int), ((0, 0), (1, 1)))
        columns, starts = np.nonzero(np.diff(shades))
        run_shades, lengths = shades[columns, starts + 1], np.diff(starts, append=0)
        paths = []
        for shade in np.unique(run_shades[run_shades > 0]):
            runs = np.column_stack([columns, starts, lengths])[run_shades == shade].tolist()
            moves = "".join(f"M{column} {start}v{length}" for column, start, length in runs)
            paths.append(f'<path opacity="{shade / _SHADES:.2f}" d="{moves}"/>')
        x, y = self.x(cloud.x[[0, -1]]), self.y(cloud.y[[0, -1]])
        wide, tall = (x[1] - x[0]) / across, (y[1] - y[0]) / up
        placing = f"matrix({wide:.5f} 0 0 {tall:.5f} {x[0] + wide / 2:.2f} {y[0]:.2f})"
        return f'<g class="cloud c{cloud.colour}" transform="{placing}">{"".join(paths)}</g>'
