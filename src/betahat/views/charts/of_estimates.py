"""The charts that need no rows: coefficients with intervals, and the loss around them."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from betahat.inference.distributions import t_multiplier
from betahat.inference.loss import loss_contour
from betahat.inference.model import Model
from betahat.views.charts.layers import (
    BLUE,
    GREY,
    ORANGE,
    Band,
    Chart,
    Dots,
    Layer,
    Line,
    Rule,
    Tag,
)
from betahat.views.numbers import brief, brief_scaled, typeset
from betahat.views.text import shorten

MOST_INTERVALS = 30
_UNEVEN = 10  # the ratio between terms' sizes past which they do not share an axis
_RADII = (1, 2, 3, 4)


@dataclass(frozen=True, slots=True)
class TermEstimates:
    """Some coefficients of one fit, with NaN for any that it lacks."""

    names: Sequence[str]
    coef: np.ndarray
    se: np.ndarray
    df: np.ndarray

    @staticmethod
    def of(model: Model, terms: list[int], names: Sequence[str]) -> "TermEstimates":
        """`terms` are positions, with -1 for a term that the fit lacks."""
        columns = (np.append(each, np.nan)[terms] for each in (model.coef, model.se, model.df))
        return TermEstimates(names, *columns)

    def first(self, most: int) -> "TermEstimates":
        return TermEstimates(self.names[:most], self.coef[:most], self.se[:most], self.df[:most])


def coefficients(fits: Mapping[str, TermEstimates], level: float, more: int = 0) -> Chart:
    """A row for each term, with an interval for each fit. `more` counts terms that had no room.

    Where one axis would squeeze some term onto zero, each term is drawn to its own scale.
    """
    names = list(next(iter(fits.values())).names)
    coef = np.array([each.coef for each in fits.values()])
    reach = np.array([t_multiplier(level, each.df) * each.se for each in fits.values()])
    sizes = np.nan_to_num(np.abs(coef) + np.nan_to_num(reach)).max(0)
    terms = np.array([re.sub(r"\[.*?\]", "", name) for name in names])  # levels share a scale
    sizes = np.array([sizes[terms == term].max() for term in terms])
    own_scales = bool(((sizes > 0) & (sizes < sizes.max() / _UNEVEN)).any())
    scales = np.where(sizes > 0, sizes, 1) if own_scales else 1.0
    layers: list[Layer] = [Rule(vertical=True)]
    beside = {}
    for at, heading in enumerate(fits):
        heights = 0.8 * (0.5 - (at + 0.5) / len(fits)) - np.arange(len(names))
        x, half, colour = coef[at] / scales, reach[at] / scales, at % GREY
        ends = np.column_stack([x - half, x + half, np.full(len(x), np.nan)]).ravel()
        layers += [Line(ends, heights.repeat(3), colour), Dots(x, heights, colour, solid=True)]
        for height, value in zip(heights.tolist(), coef[at].tolist(), strict=True):
            if not np.isnan(value):
                figure = typeset(brief(value, 3))
                beside[height] = f"{shorten(heading, 20)}: {figure}" if heading else figure, colour
    remark = "Each term has its own scale. " * own_scales
    return Chart(
        "Coefficients",
        f"Estimate and {100 * level:g}% interval",
        "",
        layers,
        "An interval that crosses the dashed line includes zero. Units differ, so a larger "
        "coefficient need not matter more.",
        remark + f"{len(names)} of {len(names) + more:,} terms are shown." * bool(more),
        rows=names,
        ticks={0.0: "0"} if own_scales else None,
        beside=beside,
    )


def loss(model: Model, terms: Sequence[int]) -> Chart:
    """Contours of the sum of squared errors in two coefficients, with the others refitted."""
    centre, contour = model.coef[list(terms)], loss_contour(model.fit, list(terms))
    layers: list[Layer] = []
    for radius in reversed(_RADII):
        x, y = (centre + radius * contour.outline).T
        rise, top = radius**2, int(y.argmax())
        layers += [Band(x, y, BLUE, 0.13), Line(x, y, BLUE, 1.0), Tag(x[top], y[top], f"+{rise}")]
    others = ", with the other coefficients refitted" if model.rank > 2 else ""
    return Chart(
        "The sum of squared errors",
        f"Coefficient of {model.names[terms[0]]}",
        f"Coefficient of {model.names[terms[1]]}",
        [*layers, Dots(centre[:1], centre[1:], ORANGE, solid=True)],
        f"The bowl that least squares descends, seen from above. The dot, at ({brief(centre[0])}, "
        f"{brief(centre[1])}), is the estimate. A narrow valley means that the two coefficients "
        "can stand in for each other.",
        f"It is {brief_scaled(contour.least, 5)} at the dot. Rings show its rise, in units of "
        f"{brief_scaled(contour.rise, 3)}{others}.",
    )
