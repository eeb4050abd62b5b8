"""Arithmetic on columns in double-double, or in plain float64 where that is provably exact.

Callers silence NumPy's floating-point warnings. A result that is not finite has a low part of 0.
"""

from collections.abc import Callable
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from betahat.numerics import arithmetic

_MANTISSA = 2**52


class Number(NamedTuple):
    """A float64 array or scalar, and what it lost in rounding, if anything."""

    high: Any
    low: Any = None

    def __neg__(self) -> "Number":
        return Number(-self.high, None if self.low is None else -self.low)

    def scaled(self, exponent: int) -> "Number":
        """Times 2 ** exponent."""
        low = None if self.low is None else np.ldexp(self.low, exponent)
        return Number(np.ldexp(self.high, exponent), low)

    def take(self, rows: np.ndarray | slice) -> "Number":
        return Number(self.high[rows], None if self.low is None else self.low[rows])


def constant(high: float, low: float = 0.0) -> Number:
    return Number(np.float64(high), np.float64(low) if low else None)


def rounded(value: Fraction) -> tuple[float, float]:
    """The nearest double-double, as its two parts."""
    high = float(value)
    return high, float(value - Fraction(high))


def add(a: Number, b: Number) -> Number:
    if a.low is None and b.low is None:
        pair = arithmetic.two_sum(a.high, b.high)
    else:
        pair = arithmetic.add(*_parts(a), *_parts(b))
    return _settled(pair, np.add, a, b)


def subtract(a: Number, b: Number) -> Number:
    return add(a, -b)


def multiply(a: Number, b: Number) -> Number:
    if a.low is None and b.low is None:
        a_bits = _significant_bits(a.high)
        b_bits = a_bits if b is a else _significant_bits(b.high)
        if a_bits + b_bits <= 53 or min(a_bits, b_bits) == 1:
            return Number(a.high * b.high)
        pair = arithmetic.two_product(a.high, b.high)
    else:
        pair = arithmetic.multiply(*_parts(a), *_parts(b))
    return _settled(pair, np.multiply, a, b)


def divide(a: Number, b: Number) -> Number:
    return _settled(arithmetic.divide(*_parts(a), *_parts(b)), np.divide, a, b)


def where(chosen: Any, a: Number, b: Number) -> Number:
    """`a` in the chosen rows, and `b` in the others."""
    high, low = (np.where(chosen, *pair) for pair in zip(_parts(a), _parts(b), strict=True))
    return Number(high, np.broadcast_to(low, high.shape) if low.any() else None)


def power(known: dict[int, Number], exponent: int) -> Number:
    """A positive power of known[1]. The powers formed on the way are added to `known`."""
    if exponent not in known:
        half = exponent // 2
        known[exponent] = multiply(power(known, half), power(known, exponent - half))
    return known[exponent]


def _parts(number: Number) -> tuple[Any, Any]:
    return number.high, 0.0 if number.low is None else number.low


def _significant_bits(values: Any) -> int:
    """The longest mantissa, without its trailing zeros."""
    mantissas = int(np.bitwise_or.reduce(values.view(np.int64), axis=None)) | _MANTISSA
    return 54 - (mantissas & -mantissas).bit_length()


def _settled(pair: arithmetic.Pair, plain: Callable[..., Any], a: Number, b: Number) -> Number:
    """The pair, or the float64 result in rows where its error term overflowed or is undefined."""
    high, low = pair
    sound = np.isfinite(low)
    if not sound.all():
        high, low = np.where(sound, high, plain(a.high, b.high)), np.where(sound, low, 0.0)
    return Number(high, low if (low != 0).any() else None)
