"""Exact sums of floats, as fractions. No order of addition or batching can change them."""

import operator
from collections.abc import Callable
from fractions import Fraction
from math import isqrt
from typing import Any

import numpy as np

from betahat.data.fold import Fold
from betahat.formula.precise import Number
from betahat.formula.transform import Values
from betahat.numerics.arithmetic import two_product

PIECE = 16_384  # rows worked on at a time, so that temporary arrays stay in the cache


def totals(function: Callable[[Values], list[Any]]) -> Fold[Values, list[Any]]:
    """The fold that adds up, entry by entry, the exact numbers that `function` gives."""

    def merge(earlier: list[Any], later: list[Any]) -> list[Any]:
        return list(map(operator.add, earlier, later))

    def start(values: Values) -> list[Any]:
        sums = function(values.take(slice(PIECE)))
        for first in range(PIECE, len(values.x.high), PIECE):
            sums = merge(sums, function(values.take(slice(first, first + PIECE))))
        return sums

    return Fold(start, merge)


def exact_sum(x: Number, frequency: np.ndarray | None) -> Fraction:
    return sum((_sum(part, 0, frequency) for part in x if part is not None), Fraction())


def exact_sum_of_squares(x: Number, frequency: np.ndarray | None) -> Fraction:
    """Mantissas are multiplied apart from their exponents, so nothing overflows or underflows."""
    parts = [np.frexp(part) for part in x if part is not None]
    return sum(
        (
            _sum(product, a_exponent + b_exponent, frequency)
            for a, a_exponent in parts
            for b, b_exponent in parts
            for product in two_product(a, b)
        ),
        Fraction(),
    )


def square_root(value: Fraction) -> Fraction:
    """The root to 128 bits."""
    product = value.numerator * value.denominator
    return Fraction(isqrt(product << 256), value.denominator << 128)


def _sum(values: np.ndarray, shift: Any, frequency: np.ndarray | None = None) -> Fraction:
    """The sum of frequency * values * 2 ** shift.

    Each mantissa is cut in half, so that those of one exponent add up without rounding.
    """
    if not values.any():
        return Fraction()
    mantissas, exponents = np.frexp(values)
    exponents = np.add(exponents, shift, dtype=np.intp)
    if frequency is not None:
        high, low = two_product(mantissas, frequency.astype(np.float64))
        return _sum(high, exponents) + _sum(low, exponents)
    least = int(exponents.min())
    exponents -= least
    mantissas *= 2.0**27
    upper = np.floor(mantissas)
    uppers = np.bincount(exponents, upper).tolist()
    lowers = (np.bincount(exponents, mantissas - upper) * 2.0**26).tolist()
    total = sum(
        ((int(high) << 26) + int(low)) << exponent
        for exponent, (high, low) in enumerate(zip(uppers, lowers, strict=True))
        if high or low
    )
    return total * Fraction(2) ** (least - 53)
