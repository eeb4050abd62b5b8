"""center(x) and scale(x), from the exact mean and variance."""

import sys
from collections.abc import Mapping
from fractions import Fraction
from typing import Any, ClassVar

from betahat.errors import BetahatError
from betahat.formula import precise
from betahat.formula.precise import Number
from betahat.formula.totals import exact_sum, exact_sum_of_squares, square_root, totals
from betahat.formula.transform import Passes, State, Transform, is_number, whole_option


class Center(Transform):
    """x - mean. The state is the mean."""

    defaults: ClassVar[Mapping[str, Any]] = {}
    state_size = 2
    polynomial_degree = 1

    def learn(self) -> Passes[State]:
        count, total = yield totals(lambda values: [values.nobs, exact_sum(*values)])
        return precise.rounded(total / count)

    def apply(self, x: Number, state: State) -> list[Number]:
        return [precise.subtract(x, precise.constant(*state))]

    def slopes(self, x: Number, state: State) -> list[Number]:
        return [precise.constant(1)]


class Scale(Transform):
    """(x - center) / scale, where each is learnt (True), left out (False) or a given number."""

    defaults: ClassVar[Mapping[str, Any]] = {"center": True, "scale": True, "ddof": 1}
    state_size = 4
    polynomial_degree = 1

    def __init__(self, text: str, options: Mapping[str, Any]) -> None:
        super().__init__(text, options)
        self.center, self.scale = options["center"], options["scale"]
        self.ddof = whole_option(options, "ddof", 0, 1_000)
        for name in ("center", "scale"):
            if not (is_number(options[name]) or isinstance(options[name], bool)):
                raise BetahatError(f"{name}= must be True, False or a number.")
        if is_number(self.scale) and not self.scale:
            raise BetahatError("scale= cannot be 0.")
        self.learns = self.center is True or self.scale is True

    def learn(self) -> Passes[State]:
        center, scale = Fraction(self.center), Fraction(self.scale or 1)
        if self.learns:
            count, total, squares = yield totals(
                lambda values: [values.nobs, exact_sum(*values), exact_sum_of_squares(*values)]
            )
            if self.center is True:
                center = total / count
            if self.scale is True:
                scale = self._deviation(squares - 2 * center * total + count * center**2, count)
        return (*precise.rounded(center), *precise.rounded(scale))

    def _deviation(self, squares: Fraction, count: int) -> Fraction:
        if not squares or count <= self.ddof:
            raise BetahatError(f"{self.text} is undefined: the values do not vary. Leave it out.")
        deviation = square_root(squares / (count - self.ddof))
        if deviation > sys.float_info.max:
            raise BetahatError(
                f"The standard deviation in {self.text} overflows. Change the units."
            )
        return deviation

    def apply(self, x: Number, state: State) -> list[Number]:
        centered = precise.subtract(x, precise.constant(*state[:2]))
        return [precise.divide(centered, precise.constant(*state[2:]))]

    def slopes(self, x: Number, state: State) -> list[Number]:
        return [precise.divide(precise.constant(1), precise.constant(*state[2:]))]
