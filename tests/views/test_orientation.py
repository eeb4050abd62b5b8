"""Both back ends draw each mark where the axes say: x grows to the right, and y upwards.

A picture is read as a person would read it, by the places of its tick labels on the screen.
"""

import re
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from betahat.views.charts.figure import draw, panels
from betahat.views.charts.layers import GREY, Band, Chart, Cloud, Dots, Line, Tag
from betahat.views.charts.svg import to_svg

CORNERS = Dots(np.array([0.0, 10.0]), np.array([0.0, 10.0]), GREY)  # these fix the limits
X, Y, EDGES = np.array([1.0, 3.0]), np.array([6.0, 8.0]), np.arange(11.0)
COUNTS = np.zeros((10, 10))
COUNTS[1:3, 6:8] = 50
# Each is centred on (2, 7), which no flip or mirror leaves in place.
MARKS = [
    Dots(X, Y),
    Line(X, Y),
    Band(X[[0, 0, 1, 1]], Y[[0, 1, 1, 0]], opacity=1),
    Cloud(EDGES, EDGES, COUNTS),
]


class Picture(NamedTuple):
    """In pixels from the top left corner."""

    x_ticks: dict[str, float]
    y_ticks: dict[str, float]
    mark: np.ndarray  # points of whatever is not grey
    tags: list[tuple[float, float]]  # where each text starts


def read_svg(chart):
    svg = ElementTree.fromstring(to_svg(chart))
    x_ticks, y_ticks = (
        {text.text: float(text.get(axis)) for text in svg.findall(f"text[@text-anchor='{anchor}']")}
        for axis, anchor in (("x", "middle"), ("y", "end"))
    )
    mark = svg.find("svg")[-1]
    if "cloud" in mark.get("class"):
        wide, _, _, tall, *origin = map(float, mark.get("transform")[len("matrix(") : -1].split())
        runs = np.array(re.findall(r"M(\d+) (\d+)v(\d+)", mark[0].get("d")), float)
        points = np.c_[runs[:, 0], runs[:, 1] + runs[:, 2] / 2] * (wide, tall) + origin
    elif mark.tag == "path":
        points = re.findall(r"[ML]([-\d.]+) ([-\d.]+)", mark.get("d"))
    else:
        points = [(circle.get("cx"), circle.get("cy")) for circle in mark]
    tags = [(float(text.get("x")), float(text.get("y"))) for text in svg.find("g[@class='tag']")]
    return Picture(x_ticks, y_ticks, np.array(points, float), tags)


def read_matplotlib(chart):
    figure, (ax,) = panels(1, None)
    draw(chart, ax)
    (canvas := FigureCanvasAgg(figure)).draw()
    pixels = np.asarray(canvas.buffer_rgba())[..., :3]

    def box(text):
        """Its left, centre and middle."""
        left, bottom, width, height = text.get_window_extent().bounds
        return left, left + width / 2, len(pixels) - bottom - height / 2

    return Picture(
        {text.get_text(): box(text)[1] for text in ax.get_xticklabels()},
        {text.get_text(): box(text)[2] for text in ax.get_yticklabels()},
        np.argwhere(np.ptp(pixels, axis=2) > 40)[:, ::-1],
        [box(text)[::2] for text in ax.texts],
    )


def in_data_units(picture, point):
    x, y = picture.x_ticks, picture.y_ticks
    assert x["0"] < x["10"] and y["0"] > y["10"]
    return [10 * (at - t["0"]) / (t["10"] - t["0"]) for at, t in zip(point, (x, y), strict=True)]


@pytest.fixture(params=[read_svg, read_matplotlib])
def read(request):
    return lambda *layers, **more: request.param(Chart("", "", "", list(layers), "", **more))


@pytest.mark.parametrize("mark", MARKS, ids=lambda mark: type(mark).__name__)
def test_a_mark_lies_where_the_ticks_say(read, mark):
    picture = read(CORNERS, mark)
    assert in_data_units(picture, picture.mark.mean(0)) == pytest.approx([2, 7], abs=0.3)


def test_a_tag_starts_beside_its_point(read):
    picture = read(CORNERS, Tag(2, 7, "row 1"))
    assert in_data_units(picture, picture.tags[0]) == pytest.approx([2, 7], abs=0.3)


def test_named_rows_run_downwards_beside_their_marks(read):
    picture = read(Dots(np.ones(1), np.zeros(1)), rows=["first", "second", "third"])
    assert sorted(picture.y_ticks, key=picture.y_ticks.get) == ["first", "second", "third"]
    assert picture.mark[:, 1].mean() == pytest.approx(picture.y_ticks["first"], abs=6)
