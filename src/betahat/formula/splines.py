"""bs(x) and cr(x): B-splines and natural cubic splines, with formulaic's knots and columns.

The state of each is the lower bound, the upper bound and the inner knots.
"""

import math
from abc import abstractmethod
from collections.abc import Mapping
from copy import copy
from functools import lru_cache
from typing import Any, ClassVar

import numpy as np

from betahat.errors import BetahatError, check_choice
from betahat.formula.precise import Number
from betahat.formula.quantiles import Extent, distinct_quantiles, extent, quantiles
from betahat.formula.totals import exact_sum, totals
from betahat.formula.transform import (
    Passes,
    State,
    Transform,
    Values,
    flag_option,
    is_number,
    numbered,
    whole_option,
)
from betahat.numerics import tuning

MAX_KNOTS = 1_000
MAX_DEGREE = 20
_ZERO = Number(np.float64(0))


class Spline(Transform):
    """What both kinds share: bounds, inner knots and a rule for values beyond the bounds."""

    def _configure(self, options: Mapping[str, Any], without_knots: int) -> None:
        """Check the options. `without_knots` is the number of columns with no inner knot."""
        self.extrapolation = options["extrapolation"]
        check_choice("extrapolation", self.extrapolation, ("raise", "extend", "clip", "zero", "na"))
        self.lower, self.upper = options["lower_bound"], options["upper_bound"]
        if not all(bound is None or is_number(bound) for bound in (self.lower, self.upper)):
            raise BetahatError("lower_bound= and upper_bound= must be numbers.")
        knots = () if options["knots"] is None else options["knots"]
        if not isinstance(knots, tuple) or len(knots) > MAX_KNOTS or not all(map(is_number, knots)):
            raise BetahatError(f"knots= lists up to {MAX_KNOTS:,} numbers, as in knots=[10, 20].")
        self.knots, self.quantiles = sorted(map(float, knots)), 0
        if options["df"] is not None:
            if options["knots"] is not None:
                raise BetahatError("Give df= or knots=, not both.")
            self.quantiles = whole_option(options, "df", without_knots, MAX_KNOTS) - without_knots
        self.inner = self.quantiles + len(self.knots)
        self.state_size = 2 + self.inner
        self.learns = bool(self.quantiles) or None in (self.lower, self.upper)

    def _learn_knots(self) -> Passes[State]:
        lower = -math.inf if self.lower is None else float(self.lower)
        upper = math.inf if self.upper is None else float(self.upper)
        knots = self.knots
        if self.quantiles or None in (self.lower, self.upper):
            span = yield extent(lower, upper)
            if not span.rows:
                raise BetahatError(f"No value lies within the bounds of {self.text}.")
            if self.quantiles:
                knots = yield from self._place_knots(span)
            lower = span.least if self.lower is None else lower
            upper = span.most if self.upper is None else upper
        if not (0 < upper - lower < math.inf and all(lower <= knot <= upper for knot in knots)):
            raise BetahatError(
                f"{self.text} needs a range with its knots inside, "
                f"but its bounds are {lower!r} and {upper!r}."
            )
        return (lower, upper, *knots)

    def apply(self, x: Number, state: State) -> list[Number]:
        lower, upper = state[:2]
        values = np.clip(x.high, lower, upper) if self.extrapolation == "clip" else x.high
        basis = self._basis(values, state)
        if self.extrapolation in ("zero", "na"):
            outside = (values < lower) | (values > upper)
            basis[:, outside] = 0.0 if self.extrapolation == "zero" else math.nan
        basis[:, ~np.isfinite(x.high)] = math.nan
        return [Number(column) for column in basis]

    def at(self, x: Number, state: State) -> list[Number]:
        return [Number(value) for value in self._basis(np.array([x.high]), state)[:, 0]]

    def slopes(self, x: Number, state: State) -> list[Number]:
        slopes = self._slopes(x.high, state)
        if self.extrapolation in ("clip", "zero"):
            slopes[:, (x.high < state[0]) | (x.high > state[1])] = 0.0
        return [Number(column) for column in slopes]

    @abstractmethod
    def _slopes(self, x: np.ndarray, state: State) -> np.ndarray:
        """The derivative of `_basis`."""

    @abstractmethod
    def _place_knots(self, span: Extent) -> Passes[list[float]]: ...

    @abstractmethod
    def _basis(self, x: np.ndarray, state: State) -> np.ndarray:
        """Columns x rows, extended beyond the bounds."""


class BSpline(Spline):
    defaults: ClassVar[Mapping[str, Any]] = {
        "df": None,
        "knots": None,
        "degree": 3,
        "include_intercept": False,
        "lower_bound": None,
        "upper_bound": None,
        "extrapolation": "raise",
    }

    def __init__(self, text: str, options: Mapping[str, Any]) -> None:
        super().__init__(text, options)
        self.degree = whole_option(options, "degree", 0, MAX_DEGREE)
        self.is_step = not self.degree
        self.spans_intercept = flag_option(options, "include_intercept")
        self._configure(options, self.degree + self.spans_intercept)
        if not self.degree + self.inner:
            raise BetahatError("A spline of degree 0 needs a knot. Give df= or knots=.")
        count = self.degree + self.inner + self.spans_intercept
        self.suffixes = numbered(int(not self.spans_intercept), count)

    def learn(self) -> Passes[State]:
        return self._learn_knots()

    def _place_knots(self, span: Extent) -> Passes[list[float]]:
        if self.extrapolation == "extend":  # formulaic counts the values beyond the bounds too
            span = yield extent()
        return (yield from quantiles(span, self.quantiles))

    def _slopes(self, x: np.ndarray, state: State) -> np.ndarray:
        """Differences of the splines of one degree less, each over the width of its support."""
        degree, (lower, upper, *inner) = self.degree, state
        simpler = copy(self)
        simpler.degree, simpler.spans_intercept = degree - 1, True
        basis = simpler._basis(x, state)
        if degree == 1:  # a knot is a kink, which takes the mean of its two slopes
            basis = (basis + simpler._basis(np.nextafter(x, -math.inf), state)) / 2
        knots = np.array([lower] * degree + inner + [upper] * degree)
        widths = knots[degree:] - knots[:-degree]
        basis *= degree / np.where(widths > 0, widths, math.inf)[:, None]
        slopes = -np.diff(basis, axis=0, prepend=0, append=0)
        return slopes if self.spans_intercept else slopes[1:]

    def _basis(self, x: np.ndarray, state: State) -> np.ndarray:
        first, values = self._not_zero(x, state)
        basis = np.zeros((self.degree + 1 + self.inner, len(x)))
        places = first * len(x) + np.arange(len(x))
        for step, value in enumerate(values):
            basis[step:].ravel()[places] = value
        return basis if self.spans_intercept else basis[1:]

    def at(self, x: Number, state: State) -> list[Number]:
        first, values = self._not_zero(x.high, state)
        basis = [_ZERO] * first + [*map(Number, values)] + [_ZERO] * (self.inner - first)
        return basis if self.spans_intercept else basis[1:]

    def _not_zero(self, x: Any, state: State) -> tuple[Any, list[Any]]:
        """The first of the degree + 1 functions that are not zero at x, and their values there.

        This is de Boor's recurrence, for an array or a scalar.
        """
        degree, (lower, upper, *inner) = self.degree, state
        knots = np.array([lower] * (degree + 1) + inner + [upper] * (degree + 1))
        # A knot that repeats a bound makes an empty interval, in which no value may be placed.
        least, most = inner.count(lower), len(inner) - inner.count(upper)
        passed = knots[degree + 1 + least : degree + 1 + most]
        if x.ndim and 0 < len(passed) <= tuning.FEW_KNOTS:
            first = least + (x >= passed[:, None]).sum(0, np.uint8).astype(np.intp)
        else:
            first = least + passed.searchsorted(x, "right")
        ahead = [knots[degree + 1 + step :][first] - x for step in range(degree)]
        behind = [x - knots[degree - step :][first] for step in range(degree)]
        values: list[Any] = [np.float64(1)]
        for order in range(degree):
            widths = knots[order + 1 :] - knots[: -order - 1]
            carried: Any = 0.0
            for step, value in enumerate(values):
                width = widths[degree - order + step :][first]
                values[step] = carried + value * (ahead[step] / width)
                carried = value * (behind[order - step] / width)
            values.append(carried)
        return first, values


class NaturalSpline(Spline):
    """Column j is 1 at knot j and 0 at the others. Centred, the state ends with their means."""

    defaults: ClassVar[Mapping[str, Any]] = {
        "df": None,
        "knots": None,
        "lower_bound": None,
        "upper_bound": None,
        "constraints": None,
        "extrapolation": "extend",
    }

    def __init__(self, text: str, options: Mapping[str, Any]) -> None:
        super().__init__(text, options)
        check_choice("constraints", options["constraints"], (None, "center"))
        if options["df"] is None and options["knots"] is None:
            raise BetahatError("cr() needs df= or knots=, as in cr(x, df=4).")
        self.centered = options["constraints"] is not None
        self._configure(options, 2 - self.centered)
        self.suffixes = numbered(1, self.inner + 2 - self.centered)
        self.state_size *= 1 + self.centered
        self.learns |= self.centered

    def learn(self) -> Passes[State]:
        state = yield from self._learn_knots()
        if len(set(state)) < len(state):
            raise BetahatError(
                f"The knots and bounds of {self.text} are not all different. Ask for fewer knots."
            )
        if not self.centered:
            return state

        def column_sums(values: Values) -> list[Any]:
            if self.extrapolation == "na":
                values = values.within(*state[:2])
            x = values.x.high.clip(*state[:2]) if self.extrapolation == "clip" else values.x.high
            basis = np.nan_to_num(_cardinal(x, state))
            return [values.nobs, *(exact_sum(Number(column), values.frequency) for column in basis)]

        count, *sums = yield totals(column_sums)
        return (*state, *(float(total / max(count, 1)) for total in sums))

    def _place_knots(self, span: Extent) -> Passes[list[float]]:
        return distinct_quantiles(span, self.quantiles)

    def _basis(self, x: np.ndarray, state: State) -> np.ndarray:
        return self._constrained(_cardinal(x, state[: self.inner + 2]), state)

    def at(self, x: Number, state: State) -> list[Number]:
        return list(map(Number, self._basis(x.high, state)))

    def _slopes(self, x: np.ndarray, state: State) -> np.ndarray:
        return self._constrained(_cardinal(x, state[: self.inner + 2], slopes=True), state)

    def _constrained(self, basis: np.ndarray, state: State) -> np.ndarray:
        if not self.centered:
            return basis
        # The Householder reflection that turns the means into the first axis, which is dropped.
        normal = np.array(state[self.inner + 2 :])
        normal[0] += math.copysign(math.hypot(*normal), normal[0])
        normal *= math.sqrt(2) / np.float64(math.hypot(*normal))
        along = sum(weight * column for weight, column in zip(normal, basis, strict=True))
        return basis[1:] - np.multiply.outer(normal[1:], along)


def _cardinal(x: Any, state: State, slopes: bool = False) -> np.ndarray:
    """The natural cubic splines through each unit vector, or their slopes.

    They are straight beyond the bounds. x is an array or a NumPy scalar.
    """
    knots, gaps, areas, curvatures = _pieces(state)
    piece = knots[1:-1].searchsorted(x)
    before, after = (knots[piece + 1] - x) / gaps[piece], (x - knots[piece]) / gaps[piece]
    area = areas[piece]
    inside = before * (before > 0), after * (after > 0)
    squares = inside[0] * inside[0], inside[1] * inside[1]
    if slopes:
        before, after = -1 / gaps[piece], 1 / gaps[piece]
        squares = 3 * squares[0], 3 * squares[1]
    basis = curvatures[:, piece] * (area * before * (squares[0] - 1))
    basis += curvatures[:, piece + 1] * (area * after * (squares[1] - 1))
    rows = (np.arange(len(x)),) if x.ndim else ()
    basis[piece, *rows] += before
    basis[piece + 1, *rows] += after
    return basis


@lru_cache(maxsize=16)
def _pieces(state: State) -> tuple[np.ndarray, ...]:
    """The knots, the gaps between them, a sixth of each squared width, and the curvatures."""
    knots = np.array([state[0], *state[2:], state[1]])
    gaps = np.diff(knots)
    widths = gaps / (knots[-1] - knots[0])  # free of units, so that their squares cannot overflow
    return knots, gaps, widths**2 / 6, _curvatures(widths.tolist())


def _curvatures(widths: list[float]) -> np.ndarray:
    """Each spline's second derivative at each knot, by elimination in a tridiagonal system."""
    count = len(widths) + 1
    rows, diagonal = np.zeros((count, count)), np.ones(count)
    for knot in range(1, count - 1):
        left, right = widths[knot - 1], widths[knot]
        rows[knot, knot - 1 : knot + 2] = 6 / left, -6 / left - 6 / right, 6 / right
        multiple = left / diagonal[knot - 1] if knot > 1 else 0.0
        diagonal[knot] = 2 * (left + right) - multiple * left
        rows[knot] -= multiple * rows[knot - 1]
    for knot in range(count - 2, 0, -1):
        rows[knot] = (rows[knot] - widths[knot] * rows[knot + 1]) / diagonal[knot]
    return rows.T
