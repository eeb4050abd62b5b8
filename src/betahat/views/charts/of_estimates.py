"""The charts that need no rows: coefficients with intervals, and the loss around them."""

from collections.abc import Sequence

import numpy as np

from betahat.inference.loss import loss_contour
from betahat.inference.model import Model
from betahat.views.charts.layers import BLUE, ORANGE, Band, Chart, Dots, Layer, Line, Rule, Tag
from betahat.views.numbers import brief, brief_scaled

MOST_INTERVALS = 30
_RADII = (1, 2, 3, 4)


def coefficients(model: Model, terms: Sequence[int], level: float, more: int = 0) -> Chart:
    """`more` counts the terms that there was no room for."""
    lower, upper = (ends[list(terms)] for ends in model.confint(level))
    heights, gaps = -np.arange(len(terms), dtype=float), np.full(len(terms), np.nan)
    intervals = Line(np.column_stack([lower, upper, gaps]).ravel(), heights.repeat(3), BLUE)
    return Chart(
        "Coefficients",
        f"Estimate and {100 * level:g}% interval",
        "",
        [Rule(vertical=True), intervals, Dots(model.coef[list(terms)], heights, solid=True)],
        "An interval that crosses the dashed line includes zero. Each term has its own units, so "
        "a larger coefficient need not matter more.",
        f"The first {len(terms)} of {len(terms) + more:,} terms." if more else "",
        rows=[model.names[term] for term in terms],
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
