"""A compiled parser for the well-formed rows of long files. Importing this imports numba.

It gives exactly what Arrow's parser would, sooner, and declines any chunk that it is not sure of.
"""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import pyarrow as pa

from betahat.data.strings import joined
from betahat.numerics.compiling import inline, kernel
from betahat.numerics.kernels.byte_blocks import count_bits, equal_bytes, first_bit
from betahat.numerics.kernels.numerals import any_numeral, short_numeral

_QUOTE, _FEED, _RETURN, _SPACE, _MINUS = b'"\n\r -'
_LOWER_CASE = 0x20
_ONE, _BLOCK = np.uint64(1), np.uint64(64)  # unsigned indices are not checked
_SKIPPED, _TEXT, _NUMBER, _WHOLE = range(4)
_NO_MARK = 256  # no byte


@inline
def _next_stop(data: np.ndarray, sep: int, cursor: Any) -> tuple[Any, Any]:
    """The next separator, quote or line end, and the cursor after it.

    A cursor is the end of a block of 64 bytes, with a bit for each of its stops that is left.
    """
    end, stops = cursor
    while not stops:
        start = min(end, np.uint64(len(data)) - _BLOCK)
        stops = equal_bytes(data, start, sep, 0) | equal_bytes(data, start, _QUOTE, 0)
        stops |= equal_bytes(data, start, _FEED, 0) | equal_bytes(data, start, _RETURN, 0)
        end, stops = end + _BLOCK, stops >> (end - start)
    return end - _BLOCK + first_bit(stops), (end, stops & (stops - _ONE))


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
                value = short_numeral(data, first, end, point)
                if np.isnan(value):
                    stop, value = any_numeral(data, first, point)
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
            found &= equal_bytes(data, start + offsets[which], wanted[which], ignored)
        count += count_bits(found)
    return count


def _codes(data: bytes | bytearray) -> np.ndarray:
    codes = np.frombuffer(data, np.uint8)
    codes.flags.writeable = False  # one type, so one compilation
    return codes


def _occurrences(data: bytes | bytearray, text: bytes, ignored: int = 0) -> int:
    """The number of places that match a text's first, middle and last byte."""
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
    memory = pa.allocate_buffer(8 * len(numeric) * capacity)
    numbers = np.ndarray((len(numeric), capacity), float, memory)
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
