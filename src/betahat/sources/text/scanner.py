"""A compiled parser for the well-formed rows of large files. Importing this imports numba.

It gives exactly what Arrow's parser would, sooner, and declines any chunk that it is not sure of.
"""

from collections.abc import Collection, Mapping
from fractions import Fraction
from typing import Any

import numpy as np
import pyarrow as pa

from betahat.data.strings import joined
from betahat.numerics.arithmetic import two_product
from betahat.numerics.compiling import inline, kernel

_QUOTE, _FEED, _RETURN, _SPACE, _PLUS, _MINUS, _ZERO, _N, _A, _E = b'"\n\r +-0NAe'
_LOWER_CASE = 0x20
_ONE, _TWO, _TEN = np.uint64(1), np.uint64(2), np.uint64(10)  # unsigned indices are not checked
_SKIPPED, _TEXT, _NUMBER, _WHOLE = range(4)
_NO_MARK = 256  # no byte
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
def _digits(data: np.ndarray, at: Any, value: Any) -> tuple[Any, Any]:
    while True:
        digit = np.uint64(data[at]) - np.uint64(_ZERO)
        if digit >= _TEN:
            return at, value
        value = value * _TEN + digit
        at += _ONE


@inline
def _number(data: np.ndarray, at: Any, mark: int) -> tuple[Any, float]:
    """Where a number ends, and its value. What is not read as one ends where it starts."""
    start = at
    negative = data[at] == _MINUS
    at += np.uint64(negative)
    first = at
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
    return (start if np.isnan(value) else at), value * (1 - 2 * negative)


@inline
def _closing_quote(data: np.ndarray, at: Any, escapes: bool) -> Any:
    """Or else the final line end."""
    last = np.uint64(len(data) - 1)
    while at < last:
        if data[at] == _QUOTE:
            if not escapes or data[at + _ONE] != _QUOTE:
                break
            at += _ONE
        at += _ONE
    return at


@kernel
def _scan(
    data: np.ndarray,
    sep: int,
    mark: int,
    roles: np.ndarray,
    slots: np.ndarray,
    numbers: np.ndarray,
    spans: np.ndarray,
) -> int:
    """Fill in numbers and the spans of text, and count the rows; -1 declines.

    `data` ends with a line end, which stops every loop.
    """
    at, row, last = np.uint64(0), 0, len(roles) - 1
    while at < np.uint64(len(data)):
        if data[at] == _FEED or data[at] == _RETURN:
            at += _ONE
            continue
        for column in range(len(roles)):
            role, quoted = roles[column], data[at] == _QUOTE
            if quoted:
                at += _ONE
            start = at
            if role >= _NUMBER:
                while data[at] == _SPACE and sep != _SPACE:
                    at += _ONE
                point = mark if role == _NUMBER else _NO_MARK
                at, numbers[slots[column], row] = _number(data, at, point)
            elif quoted:
                at = _closing_quote(data, at, role == _SKIPPED)
            else:
                while (data[at] != sep) & (data[at] != _FEED) & (data[at] != _RETURN):
                    at += _ONE
            if role == _TEXT:
                spans[slots[column], row, 0], spans[slots[column], row, 1] = start, at
            if quoted:
                if data[at] != _QUOTE:
                    return -1
                at += _ONE
            if data[at] != sep if column < last else data[at] != _FEED and data[at] != _RETURN:
                return -1
            at += _ONE
        row += 1
    return row


@kernel
def _gather(data: np.ndarray, spans: np.ndarray, text: np.ndarray) -> None:
    size = np.uint64(0)
    for row in range(len(spans)):
        for at in range(np.uint64(spans[row, 0]), np.uint64(spans[row, 1])):
            text[size] = data[at]
            size += _ONE


def scan(
    data: bytes | bytearray,
    lines: int,
    sep: str,
    mark: str,
    width: int,
    positions: Collection[int],
    numeric: Mapping[int, str],
) -> dict[int, np.ndarray | pa.Array] | None:
    """The columns at `positions`: `numeric` ones as floats, and the others as text."""
    if not data.endswith((b"\n", b"\r")) or sep == mark:
        return None
    textual = [position for position in positions if position not in numeric]
    roles, slots = np.full(width, _SKIPPED), np.zeros(width, np.intp)
    for role, group in ((_NUMBER, list(numeric)), (_TEXT, textual)):
        roles[group], slots[group] = role, range(len(group))
    roles[[position for position in numeric if not numeric[position]]] = _WHOLE
    codes = np.frombuffer(data, np.uint8)
    codes.flags.writeable = False  # one type, so one compilation
    capacity = min(lines, len(data) // width + 1)  # no row is shorter than its separators
    numbers = np.empty((len(numeric), capacity))
    spans = np.empty((len(textual), capacity, 2), np.int32)
    rows = _scan(codes, ord(sep), ord(mark), roles, slots, numbers, spans)
    if rows < 0:
        return None
    columns = dict(zip(numeric, numbers[:, :rows], strict=True))
    for position, span in zip(textual, spans[:, :rows], strict=True):
        offsets = np.append(0, np.cumsum(span[:, 1] - span[:, 0]))
        text = np.empty(offsets[-1], np.uint8)
        _gather(codes, span, text)
        columns[position] = joined(text, offsets)
        columns[position].validate(full=True)
    return columns
