"""The float nearest to a numeral in an array of bytes, as steps of a compiled parser."""

from fractions import Fraction
from typing import Any

import numpy as np

from betahat.numerics.arithmetic import two_product
from betahat.numerics.compiling import inline
from betahat.numerics.kernels.byte_blocks import eight_bytes, first_bit

_PLUS, _MINUS, _ZERO, _N, _A, _E = b"+-0NAe"
_LOWER_CASE = 0x20
_ONE, _TWO, _EIGHT, _TEN = map(np.uint64, (1, 2, 8, 10))  # unsigned indices are not checked
_TOP_BITS, _ZEROS, _PAST_NINE = (  # one byte, eight times
    np.uint64(byte * 0x0101010101010101) for byte in (0x80, _ZERO, 0x80 - 10)
)
_MOST_DIGITS = 19  # that fit 64 bits
_LARGEST_POWER = 250
_EXACT_POWER = 22

# Powers of ten as double-doubles.
_POWERS = np.array(
    [
        (float(power), float(power - Fraction(float(power))))
        for power in (Fraction(10) ** n for n in range(-_LARGEST_POWER, _LARGEST_POWER + 1))
    ]
)


@inline
def _round(digits: Any, power: Any) -> float:
    """The float nearest to digits * 10^power, or NaN where that is too close to call."""
    high = np.float64(digits)
    if digits <= np.uint64(2**53) and -_EXACT_POWER <= power <= 0:
        # Both are exact, so the division is the only rounding (Clinger, 1990).
        return high / _POWERS[_LARGEST_POWER - power, 0]
    if abs(power) > _LARGEST_POWER:
        return np.nan
    low = np.float64(np.int64(digits - np.uint64(high)))
    scale, scale_low = _POWERS[_LARGEST_POWER + power, 0], _POWERS[_LARGEST_POWER + power, 1]
    product, error = two_product(high, scale)
    error += high * scale_low + low * scale
    doubt = product * 2.0**-95  # the sum is good to about 2^-103
    above = product + (error + doubt)
    return above if above == product + (error - doubt) else np.nan


@inline
def _not_digits(word: Any) -> Any:
    """The top bit of each byte above 9. It may also be set in the byte after such a one."""
    return (word + _PAST_NINE | word) & _TOP_BITS


@inline
def _eight_digits(word: Any) -> Any:
    """The number that has one digit in each byte, the first being the lowest (Lemire, 2021)."""
    word = (word * np.uint64(10 << 8 | 1) >> _EIGHT) & np.uint64(0x00FF00FF00FF00FF)
    word = (word * np.uint64(100 << 16 | 1) >> np.uint64(16)) & np.uint64(0x0000FFFF0000FFFF)
    return word * np.uint64(10_000 << 32 | 1) >> np.uint64(32)


@inline
def short_numeral(data: np.ndarray, start: Any, end: Any, mark: int) -> float:
    """The value of up to eight digits and marks, or else NaN. No step depends on their count."""
    length = end - start
    if length - _ONE >= _EIGHT or end < _EIGHT:
        return np.nan
    unused = _EIGHT * (_EIGHT - length)
    word = (eight_bytes(data, end - _EIGHT) ^ _ZEROS) >> unused << unused
    odd = _not_digits(word)
    if not odd:
        return np.float64(np.int64(_eight_digits(word)))
    decimals = np.uint64(7) - first_bit(odd) // _EIGHT
    if odd & (odd - _ONE) or data[end - _ONE - decimals] != mark or length == _ONE:
        return np.nan
    word = (word & (odd >> np.uint64(7)) - _ONE) << _EIGHT | word & -(odd << _ONE)
    return np.int64(_eight_digits(word)) / _POWERS[np.uint64(_LARGEST_POWER) + decimals, 0]


@inline
def _digits(data: np.ndarray, at: Any, value: Any) -> tuple[Any, Any]:
    while at + _EIGHT <= np.uint64(len(data)):
        word = eight_bytes(data, at) ^ _ZEROS
        if _not_digits(word):
            break
        value = value * np.uint64(10**8) + _eight_digits(word)
        at += _EIGHT
    while True:
        digit = np.uint64(data[at]) - np.uint64(_ZERO)
        if digit >= _TEN:
            return at, value
        value = value * _TEN + digit
        at += _ONE


@inline
def any_numeral(data: np.ndarray, at: Any, mark: int) -> tuple[Any, float]:
    """Where an unsigned number ends, and its value. What is not one ends where it starts."""
    start = first = at
    at, digits = _digits(data, at, np.uint64(0))
    count, power = np.int64(at - first), np.int64(0)
    if data[at] == mark:
        point = at + _ONE
        at, digits = _digits(data, point, digits)
        power = -np.int64(at - point)
        count -= power
    if count == 0:
        return start + _TWO * np.uint64(data[start] == _N and data[start + _ONE] == _A), np.nan
    while count > _MOST_DIGITS:
        if data[first] != _ZERO and data[first] != mark:
            return start, np.nan
        count -= data[first] == _ZERO
        first += _ONE
    if data[at] | _LOWER_CASE == _E:
        sign = data[at + _ONE]
        first = at + _ONE + np.uint64((sign == _MINUS) | (sign == _PLUS))
        at, exponent = _digits(data, first, np.uint64(0))
        if not 0 < np.int64(at - first) < 5:
            return start, np.nan
        power += -np.int64(exponent) if sign == _MINUS else np.int64(exponent)
    value = _round(digits, power)
    return (start if np.isnan(value) else at), value
