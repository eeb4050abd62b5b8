"""An event study: each period's coefficient with its interval, and the reference at zero."""

import math

import numpy as np

from betahat.inference.model import Model
from betahat.inference.terms import Periods
from betahat.views.charts.layers import BLUE, ORANGE, Chart, Dots, Line, Rule, Tag

_TICK_CHARACTERS = 64  # that fit along the axis


def event(model: Model, periods: Periods, level: float) -> Chart:
    numeric = periods.levels.dtype.kind in "iuf"
    x = periods.levels.astype(float) if numeric else np.arange(len(periods.levels), dtype=float)
    reference = periods.coefficients < 0
    terms, at = periods.coefficients[~reference], x[~reference]
    lower, upper = (ends[terms] for ends in model.confint(level))
    intervals = np.column_stack([lower, upper, np.full(len(terms), np.nan)]).ravel()
    step = math.ceil(len(x) * (2 + max(map(len, periods.spelled))) / _TICK_CHARACTERS)
    aliased = np.isnan(model.coef[terms]).sum()
    return Chart(
        f"Event study of {model.response}",
        periods.column,
        f"Estimate and {100 * level:g}% interval",
        [
            Rule(),
            Line(at.repeat(3), intervals, BLUE),
            Dots(at, model.coef[terms], solid=True),
            Dots(x[reference], np.zeros(reference.sum()), ORANGE, solid=True),
            *(Tag(place, 0.0, "reference") for place in x[reference]),
        ],
        "Each period is measured from the reference. Before the event, estimates far from zero "
        "suggest that the groups were already moving apart.",
        f"Periods that are aliased, and so also taken as zero: {aliased}." if aliased else "",
        ticks=dict(zip(x[::step].tolist(), periods.spelled[::step], strict=True)),
    )
