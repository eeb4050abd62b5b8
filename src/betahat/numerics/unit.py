"""Units of measurement that are powers of two, so that converting loses no digit.

Sums of squares are kept in working units, where they cannot overflow. A `Unit` is what takes such a
number to the user's units: rss = residual_unit**2 * working_rss.
"""

import math
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, TypeVar

import numpy as np

from betahat.numerics.double import Double

Values = TypeVar("Values", float, np.ndarray, Double)


class Unit:
    """2 ** exponent, or an array of such, which may itself lie beyond float64's range.

    Write `unit * values`, or `unit**-1 * values` for the way back. A result that is too large
    becomes infinite.
    """

    __slots__ = ("exponent",)

    def __init__(self, exponent: Any = 0) -> None:
        self.exponent = exponent

    @staticmethod
    def near(values: Any) -> "Unit":
        """For each value, the unit in which its size is between a half and one."""
        return Unit(np.frexp(values)[1])

    @property
    def is_one(self) -> bool:
        return not (self.exponent.any() if isinstance(self.exponent, np.ndarray) else self.exponent)

    @property
    def log(self) -> Any:
        """The natural logarithm."""
        return self.exponent * math.log(2)

    def __getitem__(self, index: Any) -> "Unit":
        return Unit(self.exponent[index])

    def __pow__(self, power: int) -> "Unit":
        return Unit(self.exponent * power)

    def __truediv__(self, other: "Unit") -> "Unit":
        return Unit(self.exponent - other.exponent)

    def times(self, other: "Unit") -> "Unit":
        return Unit(self.exponent + other.exponent)

    def __mul__(self, values: Values) -> Values:
        """The values themselves, not a copy, where every unit is one."""
        if self.is_one:
            return values
        with np.errstate(over="ignore"):
            if isinstance(values, Double):
                return values.ldexp(self.exponent)
            scaled: Any = np.ldexp(values, self.exponent)
        return scaled if np.ndim(scaled) else float(scaled)  # type: ignore[return-value]


ONE = Unit()


@dataclass(frozen=True, slots=True)
class Scaled:
    """unit * values, not multiplied out, because the square of 1e160 is not a float64."""

    values: Any
    unit: Unit

    def __getitem__(self, index: Any) -> "Scaled":
        return Scaled(self.values[index], self.unit[index])

    def __float__(self) -> float:
        return float(self.unit * self.values)

    def as_decimal(self) -> Decimal:
        return Decimal(float(self.values)) * Decimal(2) ** int(self.unit.exponent)
