"""Slopes, means and other estimates with their intervals: as a list, or along what they vary by."""

import numpy as np

from betahat.errors import BetahatError
from betahat.inference.answers.answer import Answer, spell_label
from betahat.views.charts.layers import BLUE, GREY, Chart, Dots, Layer, Line, Rule, band
from betahat.views.charts.of_estimates import MOST_INTERVALS
from betahat.views.numbers import brief, typeset

_MOST_SERIES = GREY  # the colours before it
_FEWEST_IN_A_CURVE = 8


def answer_chart(answer: Answer, level: float) -> Chart:
    if len(answer.reasons) == len(answer.rows):
        raise BetahatError(f"There is nothing to plot, and no estimate for {answer.causes[0]}")
    keys = answer.keys
    counts = [len(set(key.labels)) for key in keys]
    scales = [at for at, key in enumerate(keys) if key.numeric and counts[at] > 1]
    if answer.kind == "mean" or (answer.kind == "slope" and scales):
        longer = [at for at in scales if counts[at] > 2 or answer.kind == "slope"]
        along = max(longer, key=lambda at: (counts[at], at), default=len(keys) - 1)
        others = tuple(at for at in range(len(keys)) if at != along and counts[at] > 1)
        few = keys[along].numeric or counts[along] <= MOST_INTERVALS
        if few and len(set(answer.labels(others))) <= _MOST_SERIES:
            return _profiles(answer, level, along, others)
    return _listed(answer, level)


def _intervals(lower: np.ndarray, upper: np.ndarray) -> np.ndarray:
    """The ends of each interval, with a gap after them."""
    return np.column_stack([lower, upper, np.full(len(lower), np.nan)]).ravel()


def _measure(answer: Answer, level: float) -> str:
    name = "Estimate" if answer.kind == "slope" else answer.kind.capitalize()
    if answer.absorbed is not None:
        return name
    joint = " joint" * (answer.adjustment.method != "none")
    return f"{name} and {100 * level:g}%{joint} interval"


def _remark(answer: Answer) -> str:
    return f"{len(answer.reasons):,} with no estimate. " * bool(answer.reasons)


def _listed(answer: Answer, level: float) -> Chart:
    shown = slice(MOST_INTERVALS)
    lower, upper = (ends[shown] for ends in answer.confint(level))
    heights = -np.arange(len(lower), dtype=float)
    layers: list[Layer] = [] if answer.kind == "mean" else [Rule(vertical=True)]
    layers.append(Line(_intervals(lower, upper), heights.repeat(3), BLUE))
    layers.append(Dots(answer.coef[shown], heights, solid=True))
    more = f"The first {len(lower)} of {len(answer.rows):,}." * (len(lower) < len(answer.rows))
    names = ", ".join(key.name for key in answer.keys if key.name not in ("Column", "Expression"))
    caption = "Each dot is an estimate, and its line is the interval."
    remark, labels = _remark(answer) + more, answer.labels()[shown]
    known = (row for row in range(len(lower)) if row not in answer.reasons)
    beside = {-float(row): (typeset(brief(answer.coef[row], 3)), BLUE) for row in known}
    measure = _measure(answer, level)
    return Chart(answer.title, measure, names, layers, caption, remark, rows=labels, beside=beside)


def _profiles(answer: Answer, level: float, along: int, others: tuple[int, ...]) -> Chart:
    """A line for each combination of the `others`, so that an interaction can be seen."""
    key, names = answer.keys[along], np.array(answer.labels(others), object)
    places = {label: at for at, label in enumerate(dict.fromkeys(key.labels))}
    x = np.array(key.labels if key.numeric else [places[label] for label in key.labels], float)
    curve = key.numeric and len(places) >= _FEWEST_IN_A_CURVE
    step = (0.03 if key.numeric else 0.08) * np.diff(np.unique(x)).min(initial=np.ptp(x) or 1)
    series, (lower, upper) = list(dict.fromkeys(names)), answer.confint(level)
    layers: list[Layer] = [] if answer.kind == "mean" else [Rule()]
    if not key.numeric:  # an unseen line, to leave room beside the first and last levels
        layers.append(Line(np.array([-0.3, len(places) - 0.7]), np.full(2, np.nan)))
    for colour, name in enumerate(series):
        rows = np.flatnonzero(names == name)
        rows = rows[np.argsort(x[rows], kind="stable")]
        if curve:
            layers.append(band(x[rows], lower[rows], upper[rows], colour))
            layers.append(Line(x[rows], answer.coef[rows], colour))
            continue
        dodged = x[rows] + step * (colour - (len(series) - 1) / 2)
        if key.numeric or len(series) > 1:
            layers.append(Line(dodged, answer.coef[rows], colour, 1.0))
        layers.append(Line(dodged.repeat(3), _intervals(lower[rows], upper[rows]), colour))
        layers.append(Dots(dodged, answer.coef[rows], colour, solid=True))
    heading = ", ".join(answer.keys[at].name for at in others)
    return Chart(
        answer.title,
        key.name,
        _measure(answer, level),
        layers,
        "Lines that are not parallel show an interaction." * bool(others),
        _remark(answer),
        {colour: f"{heading}: {name}" for colour, name in enumerate(series) if others},
        ticks=None
        if curve
        else {at: spell_label(label) for at, label in zip(x.tolist(), key.labels, strict=True)},
    )
