"""Ticks at round numbers or dates, with short labels at any scale."""

import math
from typing import NamedTuple

import numpy as np

from betahat.views.charts.layers import Span

# A unit of datetime64, its length in days, and the multiples of it that are round.
_CALENDAR = (
    ("s", 1 / 86_400, (1, 5, 15, 30)),
    ("m", 1 / 1440, (1, 5, 15, 30)),
    ("h", 1 / 24, (1, 3, 6, 12)),
    ("D", 1.0, (1, 2, 7, 14)),
    ("M", 30.44, (1, 2, 3, 6)),
    ("Y", 365.25, (1, 2, 5, 10, 20, 50, 100, 200, 500, 10**3, 10**4, 10**6)),
)


class Ticks(NamedTuple):
    places: list[float]
    labels: list[str]
    suffix: str = ""  # for the axis's own label: what the ticks leave out


def ticks(span: Span, most: int) -> Ticks:
    """Up to about `most` ticks, at multiples of 1, 2 or 5 times a power of ten."""
    low, high = span
    least = high / most - low / most
    power = math.floor(math.log10(least))
    multiple = next(m for m in (1, 2, 5, 10) if m * 10.0**power >= least or m == 10)
    multiple, power = (1, power + 1) if multiple == 10 else (multiple, power)
    step = multiple * 10.0**power
    steps = range(math.ceil(low / step), math.floor(high / step) + 1)
    places, figures, suffix = [at * step for at in steps], [at * multiple for at in steps], ""
    if min(map(abs, figures), default=0) >= 10_000:
        offset = round(figures[0], -2)
        figures = [figure - offset for figure in figures]
        suffix = f", {'minus' if offset > 0 else 'plus'} {abs(offset) * 10.0**power:,.15g}"
    if not -4 <= power <= 4:
        power, suffix = 0, f"{suffix} (in units of 1e{power})"
    labels = [f"{figure * 10.0**power:,.{max(-power, 0)}f}" for figure in figures]
    if 1000 <= low < high < 10_000:  # these may be years
        labels = [label.replace(",", "") for label in labels]
    return Ticks(places, [label.replace("-", "\N{MINUS SIGN}") for label in labels], suffix)


def date_ticks(span: Span, most: int) -> Ticks:
    """Ticks at round dates or times. `span` counts days since 1970."""
    low, high = span
    unit, step = next(
        (unit, step)
        for unit, days, steps in _CALENDAR
        for step in steps
        if days * step * most >= high - low
    )
    first, last = (
        int(as_dates(np.array(end)).astype(f"M8[{unit}]").view(np.int64)) for end in span
    )
    moments = np.arange(first // step * step + step, last + 1, step).view(f"M8[{unit}]")
    places = (moments.astype("M8[s]").view(np.int64) / 86_400).tolist()
    if unit in "YMD" or not len(moments):
        return Ticks(places, [str(moment) for moment in moments])
    spelt = [str(moment) for moment in moments.astype("M8[s]" if unit == "s" else "M8[m]")]
    return Ticks(places, [text[11:] for text in spelt], f" (from {spelt[0][:10]})")


def as_dates(days: np.ndarray) -> np.ndarray:
    return np.round(days * 86_400e6).astype(np.int64).astype("M8[us]")
