"""A compiled parser for the well-formed rows of large files. Importing this imports numba.

It gives exactly what Arrow's parser would, sooner, and declines any chunk that it is not sure of.
"""

from collections.abc import Collection, Mapping
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from llvmlite import ir
from numba import types

from betahat.data.strings import joined
from betahat.numerics.arithmetic import two_product
from betahat.numerics.compiling import inline, kernel
from betahat.numerics.kernels.vectors import INT64, intrinsic, repeated

_QUOTE, _FEED, _RETURN, _SPACE, _PLUS, _MINUS, _ZERO, _N, _A, _E = b'"\n\r +-0NAe'
_LOWER_CASE = 0x20
_ONE, _TWO, _EIGHT, _TEN, _BLOCK = map(np.uint64, (1, 2, 8, 10, 64))  # unsigned, so not checked
_TOP_BITS, _ZEROS, _PAST_NINE = (  # one byte, eight times
    np.uint64(byte * 0x0101010101010101) for byte in (0x80, _ZERO, 0x80 - 10)
)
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


def _loaded(context: Any, builder: Any, call: Any, args: Any, kind: ir.Type) -> Any:
    start = context.make_array(call.args[0])(context, builder, args[0]).data
    return builder.load(builder.bitcast(builder.gep(start, [args[1]]), kind.as_pointer()), align=1)


@intrinsic
def _eight_bytes(_context: Any, data: Any, at: Any) -> Any:
    """As one number, of which the first is the lowest byte."""
    return types.uint64(data, at), partial(_loaded, kind=INT64)


@intrinsic
def _equal(_context: Any, data: Any, at: Any, byte: Any, ignored: Any) -> Any:
    """A bit for each of 64 bytes, set where it is `byte` once the `ignored` bits are set in it."""

    def emit(context: Any, builder: Any, call: Any, args: Any) -> Any:
        block = _loaded(context, builder, call, args, ir.VectorType(ir.IntType(8), 64))
        wanted, bits = (repeated(builder, builder.trunc(a, ir.IntType(8)), 64) for a in args[2:])
        return builder.bitcast(builder.icmp_unsigned("==", builder.or_(block, bits), wanted), INT64)

    return types.uint64(data, at, types.int64, types.int64), emit


@intrinsic
def _ones(_context: Any, bits: Any) -> Any:
    return types.int64(bits), lambda _, builder, _call, args: builder.ctpop(args[0])


@intrinsic
def _first_bit(_context: Any, bits: Any) -> Any:
    return types.uint64(bits), lambda _, builder, _call, args: builder.cttz(
        args[0], ir.IntType(1)(0)
    )


@inline
def _next_stop(data: np.ndarray, sep: int, cursor: Any) -> tuple[Any, Any]:
    """The next separator, quote or line end, and the cursor after it.

    A cursor is the end of a block of 64 bytes, with a bit for each of its stops that is left.
    """
    end, stops = cursor
    while not stops:
        start = min(end, np.uint64(len(data)) - _BLOCK)
        stops = _equal(data, start, sep, 0) | _equal(data, start, _QUOTE, 0)
        stops |= _equal(data, start, _FEED, 0) | _equal(data, start, _RETURN, 0)
        end, stops = end + _BLOCK, stops >> (end - start)
    return end - _BLOCK + _first_bit(stops), (end, stops & (stops - _ONE))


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
def _short_number(data: np.ndarray, start: Any, end: Any, mark: int) -> float:
    """The value of up to eight digits and marks, or else NaN. No step depends on their count."""
    length = end - start
    if length - _ONE >= _EIGHT or end < _EIGHT:
        return np.nan
    unused = _EIGHT * (_EIGHT - length)
    word = (_eight_bytes(data, end - _EIGHT) ^ _ZEROS) >> unused << unused
    odd = _not_digits(word)
    if not odd:
        return np.float64(np.int64(_eight_digits(word)))
    decimals = np.uint64(7) - _first_bit(odd) // _EIGHT
    if odd & (odd - _ONE) or data[end - _ONE - decimals] != mark or length == _ONE:
        return np.nan
    word = (word & (odd >> np.uint64(7)) - _ONE) << _EIGHT | word & -(odd << _ONE)
    return np.int64(_eight_digits(word)) / _POWERS[np.uint64(_LARGEST_POWER) + decimals, 0]


@inline
def _digits(data: np.ndarray, at: Any, value: Any) -> tuple[Any, Any]:
    while at + _EIGHT <= np.uint64(len(data)):
        word = _eight_bytes(data, at) ^ _ZEROS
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
def _number(data: np.ndarray, at: Any, mark: int) -> tuple[Any, float]:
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


@inline
def _ends_cell(byte: Any, sep: int) -> bool:
    return (byte == sep) | (byte == _FEED) | (byte == _RETURN)


@inline
def _rest_of_cell(data: np.ndarray, sep: int, start: Any, at: Any, cursor: Any, kept: bool) -> Any:
    """From a cell's first stop: its text's start and end, its last stop, and the cursor.

    The text starts after its end if the quotes are amiss, or if it is `kept` and has doubled ones.
    """
    if data[start] != _QUOTE:
        while not _ends_cell(data[at], sep):
            at, cursor = _next_stop(data, sep, cursor)
        return start, at, at, cursor
    is_open = True
    while at < np.uint64(len(data) - 1):
        end = at
        at, cursor = _next_stop(data, sep, cursor)
        if not is_open:
            if at == end + _ONE and _ends_cell(data[at], sep):
                return start + _ONE, end, at, cursor
            if kept or at != end + _ONE or data[at] != _QUOTE:
                break
        is_open ^= data[at] == _QUOTE
    return _ONE, np.uint64(0), at, cursor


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

    `data` ends with a line end, which stops every loop. Cells are found apart from being read, so
    the processor can read several at once.
    """
    at = row = np.uint64(0)
    cursor, last = (at, at), len(roles) - 1
    while at < np.uint64(len(data)):
        if data[at] == _FEED or data[at] == _RETURN:
            at, cursor = at + _ONE, _next_stop(data, sep, cursor)[1]
            continue
        for column in range(len(roles)):
            role, start = roles[column], at
            at, cursor = _next_stop(data, sep, cursor)
            end = at
            if data[at] != (sep if column < last else _FEED):
                start, end, at, cursor = _rest_of_cell(data, sep, start, at, cursor, role == _TEXT)
                if start > end or (data[at] == sep) != (column < last):
                    return -1
            if role >= _NUMBER:
                while data[start] == _SPACE and start < end:
                    start += _ONE
                point, negative = mark if role == _NUMBER else _NO_MARK, data[start] == _MINUS
                first = start + np.uint64(negative)
                value = _short_number(data, first, end, point)
                if np.isnan(value):
                    stop, value = _number(data, first, point)
                    if stop != end or (negative and np.isnan(value)):
                        return -1
                numbers[slots[column], row] = value * (1 - 2 * negative)
            elif role == _TEXT:
                spans[slots[column], row, 0], spans[slots[column], row, 1] = start, end
            at += _ONE
        row += _ONE
    return int(np.int64(row))


@kernel
def _gather(data: np.ndarray, spans: np.ndarray, text: np.ndarray) -> None:
    size = np.uint64(0)
    for row in range(len(spans)):
        for at in range(np.uint64(spans[row, 0]), np.uint64(spans[row, 1])):
            text[size] = data[at]
            size += _ONE


@kernel
def _count(data: np.ndarray, wanted: Any, offsets: Any, ignored: int) -> int:
    """The places at which three bytes stand at their offsets. The last offset is the largest."""
    count, places = 0, len(data) - offsets[2]
    for at in range(0, places, 64):
        start = min(at, places - 64)
        found = ~np.uint64(0) << np.uint64(at - start)
        for which in range(3):
            found &= _equal(data, start + offsets[which], wanted[which], ignored)
        count += _ones(found)
    return count


def _codes(data: bytes | bytearray) -> np.ndarray:
    codes = np.frombuffer(data, np.uint8)
    codes.flags.writeable = False  # one type, so one compilation
    return codes


def _occurrences(data: bytes | bytearray, text: bytes, ignored: int = 0) -> int:
    """Of a text's first, middle and last byte together."""
    offsets = 0, len(text) // 2, len(text) - 1
    if len(data) < 64 + len(text):
        data = data.ljust(64 + len(text), b"\0")
    return _count(_codes(data), tuple(text[at] | ignored for at in offsets), offsets, ignored)


def may_hold(data: bytes | bytearray, word: str) -> bool:
    """False where a word is sure not to occur, in any letter case."""
    return _occurrences(data, word.encode(), _LOWER_CASE) > 0


def count_line_ends(data: bytes | bytearray) -> int:
    alone = _occurrences(data, b"\r") - _occurrences(data, b"\r\n") if b"\r" in data else 0
    return _occurrences(data, b"\n") + alone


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
    if len(data) < _BLOCK or not data.endswith((b"\n", b"\r")) or sep == mark:
        return None
    textual = [position for position in positions if position not in numeric]
    roles, slots = np.full(width, _SKIPPED), np.zeros(width, np.uint64)
    for role, group in ((_NUMBER, list(numeric)), (_TEXT, textual)):
        roles[group], slots[group] = role, range(len(group))
    roles[[position for position in numeric if not numeric[position]]] = _WHOLE
    codes = _codes(data)
    capacity = min(lines, len(data) // width + 1)  # no row is shorter than its separators
    # Arrow's pool keeps its pages, where NumPy would take fresh ones for each chunk.
    numbers = np.ndarray(
        (len(numeric), capacity), float, pa.allocate_buffer(8 * len(numeric) * capacity)
    )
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
