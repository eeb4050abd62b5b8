"""The charts that need no rows: coefficients with intervals, and the loss around them."""

import math
from collections.abc import Sequence

import numpy as np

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
    """With the others refitted, e'e rises by d'V^-1 d, for V these terms' block of (X'X)^-1."""
    estimate, pair = model.fit, list(terms)
    # V = R'R, from the factor itself, so that a needle of an ellipse keeps its width.
    root = np.linalg.qr(estimate.root.high[:, pair], "r")
    unit = estimate.residual_variance if estimate.residual_variance > 0 else 0.0
    unit = unit or estimate.total_squares / model.nobs or 1.0
    angles = np.linspace(0, 2 * math.pi, 121)
    circle = np.column_stack([np.cos(angles), np.sin(angles)])
    outline = np.ldexp(circle @ root * math.sqrt(unit), estimate.coefficient_unit.exponent[pair])
    centre, squares = model.coef[pair], 2 * model.fit.residual_unit.exponent
    layers: list[Layer] = []
    for radius in reversed(_RADII):
        x, y = (centre + radius * outline).T
        rise, top = radius**2, int(y.argmax())
        layers += [Band(x, y, BLUE, 0.13), Line(x, y, BLUE, 1.0), Tag(x[top], y[top], f"+{rise}")]
    others = ", with the other coefficients refitted" if model.rank > 2 else ""
    return Chart(
        "The sum of squared errors",
        f"Coefficient of {model.names[pair[0]]}",
        f"Coefficient of {model.names[pair[1]]}",
        [*layers, Dots(centre[:1], centre[1:], ORANGE, solid=True)],
        f"The bowl that least squares descends, seen from above. The dot, at ({brief(centre[0])}, "
        f"{brief(centre[1])}), is the estimate. A narrow valley means that the two coefficients "
        "can stand in for each other.",
        f"It is {brief_scaled(estimate.residual_squares, squares, 5)} at the dot. Rings show its "
        f"rise, in units of {brief_scaled(unit, squares, 3)}{others}.",
    )
