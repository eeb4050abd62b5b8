"""What a chart is made of, in the units of the data."""

import math
from dataclasses import dataclass, field

import numpy as np

BLUE, ORANGE, GREY = 0, 1, 6
PALETTE = ("#2a6fb5", "#d9622b", "#1b9e77", "#8e5fbf", "#b8930b", "#d1508f", "#7b8591")
_MARGIN = 0.05

Span = tuple[float, float]


@dataclass(frozen=True, slots=True)
class Dots:
    x: np.ndarray
    y: np.ndarray
    colour: int = BLUE
    solid: bool = False  # opaque and larger, for a few important points
    small: bool = False  # beside a cloud, which they must not outweigh

    @property
    def radius(self) -> float:
        """The radius in pixels."""
        return 3.4 if self.solid else 2.0 if self.small or len(self.x) > 600 else 3.0

    @property
    def opacity(self) -> float:
        return 1.0 if self.solid else 0.75 if len(self.x) < 60 else 0.5


@dataclass(frozen=True, slots=True)
class Cloud:
    """Rows counted in cells, x by y, with the cells' edges."""

    x: np.ndarray
    y: np.ndarray
    counts: np.ndarray
    colour: int = BLUE

    @property
    def opacities(self) -> np.ndarray:
        """Each cell's opacity, which grows with the log of its count. A single row still shows."""
        depth = np.log(np.maximum(self.counts, 1)) / math.log(max(self.counts.max(), 20))
        return np.where(self.counts > 0, 0.18 + 0.8 * depth**1.5, 0)


@dataclass(frozen=True, slots=True)
class Line:
    """A line through points, with a gap at NaN. A guide is dashed, and may run off the chart."""

    x: np.ndarray
    y: np.ndarray
    colour: int = ORANGE
    width: float = 2.0
    guide: bool = False


@dataclass(frozen=True, slots=True)
class Band:
    """A filled outline."""

    x: np.ndarray
    y: np.ndarray
    colour: int = ORANGE
    opacity: float = 0.2


@dataclass(frozen=True, slots=True)
class Rule:
    """A guide at zero, across the whole chart."""

    vertical: bool = False


@dataclass(frozen=True, slots=True)
class Tag:
    """A short text beside a point."""

    x: float
    y: float
    text: str


Layer = Dots | Cloud | Line | Band | Rule | Tag


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    x_label: str
    y_label: str
    layers: list[Layer]
    caption: str  # how to read it
    remark: str = ""  # a caveat, which matplotlib prints under the axes
    legend: dict[int, str] = field(default_factory=dict)  # by colour
    rows: list[str] | None = None  # names for y = 0, -1, -2, ...
    ticks: dict[float, str] | None = None  # names along x
    wide: bool = False  # it wants the whole width of a page
    dates: bool = False  # x counts days since 1970
    beside: dict[float, tuple[str, int]] = field(default_factory=dict)  # text and colour, by y

    def limits(self) -> tuple[Span, Span]:
        xs, ys = [np.zeros(0)], [np.zeros(0)]
        for layer in self.layers:
            if isinstance(layer, Rule):
                (xs if layer.vertical else ys).append(np.zeros(1))
            elif not (isinstance(layer, Tag) or (isinstance(layer, Line) and layer.guide)):
                xs.append(layer.x)
                ys.append(layer.y)
        heights = (
            with_margin(np.concatenate(ys)) if self.rows is None else (0.4 - len(self.rows), 0.6)
        )
        return with_margin(np.concatenate(xs)), heights

    def tags(self) -> list[tuple[Tag, bool]]:
        """The tags that overlap no earlier one, each with whether its text goes to the left."""
        (left, right), (bottom, top) = self.limits()
        placed: list[tuple[Tag, bool]] = []
        for tag in (layer for layer in self.layers if isinstance(layer, Tag)):
            inside = left <= tag.x <= right and bottom <= tag.y <= top
            if inside and not any(
                abs(tag.x - other.x) < 0.4 * (right - left)
                and abs(tag.y - other.y) < 0.05 * (top - bottom)
                for other, _ in placed
            ):
                placed.append((tag, tag.x > left + 0.65 * (right - left)))
        return placed


def with_margin(values: np.ndarray) -> Span:
    values = values[np.isfinite(values)]
    low, high = (float(values.min()), float(values.max())) if len(values) else (0.0, 0.0)
    size = max(-low, high)
    margin = max(_MARGIN * high - _MARGIN * low, 1e-13 * size) if high > low else size / 10 or 1.0
    return low - margin, high + margin


def band(x: np.ndarray, lower: np.ndarray, upper: np.ndarray, colour: int) -> Band:
    known = np.isfinite(lower) & np.isfinite(upper)
    x, lower, upper = x[known], lower[known], upper[known]
    return Band(np.append(x, x[::-1]), np.append(lower, upper[::-1]), colour)
