"""The rows of delimited text, as bytes.

Quotes are read as Arrow's parser reads them: one opens a cell only at the cell's start, and
elsewhere (5" pipe) it is an ordinary character.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from betahat.sources.text.strings import PADDING

_QUOTE, _FEED, _RETURN, _SPACE = b'"\n\r '
_NEARBY_BYTES = 1 << 14


class Record(NamedTuple):
    line: int  # counted from the first line given
    start: int
    end: int  # after its line end
    cells: list[str]  # without quotes and padding


def split_records(data: bytes | bytearray, sep: str, start: int = 0) -> Iterator[Record]:
    """Rows one at a time, blank ones too. For the few rows around a table, and for messages."""
    plain = re.compile(rb'([^"\r\n]*+)(?:\r\n?|\n|\Z)')
    mark = re.escape(sep).encode()
    space = b"" if sep == " " else b" *+"
    cell = re.compile(
        rb'(?:%b"((?:[^"]++|"")*+)"?)?([^%b\r\n]*+)(%b|\r\n?|\n|\Z)' % (space, mark, mark)
    )
    line = 0
    while start < len(data):
        if whole := plain.match(data, start):
            end, lines = whole.end(), 1
            cells = whole[1].decode(errors="replace").split(sep)
        else:
            cells = []
            for found in cell.finditer(data, start):
                quoted = (found[1] or b"").replace(b'""', b'"')
                cells.append((quoted + found[2]).decode(errors="replace"))
                if found[3] != sep.encode():
                    break
            end = found.end()
            lines = len(data[start:end].splitlines())
        yield Record(line, start, end, [text.strip(PADDING) for text in cells])
        line, start = line + lines, end


def count_line_ends(data: bytes | bytearray) -> int:
    codes = np.frombuffer(data, np.uint8)
    feeds = codes == _FEED
    count = np.count_nonzero(feeds)
    if b"\r" in data:
        count += np.count_nonzero((codes[:-1] == _RETURN) > feeds[1:]) + data.endswith(b"\r")
    return int(count)


def unpad_quotes(data: bytes | bytearray, sep: str) -> bytes | bytearray:
    """Remove the spaces between a separator and an opening quote, which would hide the quote."""
    if sep == " " or b'"' not in data or sep.encode() + b' "' not in data:
        return data
    quoted_cell = rb'(?<![^%b\r\n]) *+("(?:[^"]++|"")*+"?)' % re.escape(sep).encode()
    return re.sub(quoted_cell, rb"\1", data)


def _quote_turns(codes: np.ndarray, sep: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each odd run of quotes ends, whether a cell is open after it, and whether that is sure.

    Even runs change nothing. An odd run at a cell's start opens a cell or closes one. Any other
    leaves none open, whatever came before: so the state is known without reading from the top.
    """
    quotes = np.flatnonzero(codes == _QUOTE)
    starts = quotes[np.diff(quotes, prepend=-2) != 1]
    ends = quotes[np.diff(quotes, append=-2) != 1] + 1
    odd = (ends - starts) % 2 == 1
    starts, ends = starts[odd], ends[odd]
    toggles = (starts == 0) | np.isin(codes[starts - 1], (ord(sep), _FEED, _RETURN))
    count = np.cumsum(toggles)
    is_open = (count - np.maximum.accumulate(np.where(toggles, 0, count))) % 2 == 1
    return ends, is_open, np.logical_or.accumulate(~toggles)


def _line_start(data: bytes | bytearray, limit: int) -> int:
    feed = data.rfind(b"\n", 0, limit)
    return max(feed, data.rfind(b"\r", feed + 1, limit)) + 1


def last_boundary(data: bytes | bytearray, limit: int, sep: str) -> int:
    """Where the last row that ends by `limit` does so, or 0. `data` starts with a row."""
    if data[limit - 1 : limit + 1] == b"\r\n":
        limit -= 1
        limit = _line_start(data, limit)
    if data.find(b'"', 0, limit) < 0:
        return _line_start(data, limit)
    for start in (_line_start(data, max(limit - _NEARBY_BYTES, 0)), 0):
        codes = np.frombuffer(data, np.uint8)[start:limit]
        turns, is_open, sure = _quote_turns(codes, sep)
        ends = np.flatnonzero((codes == _FEED) | (codes == _RETURN))
        turn = np.searchsorted(turns, ends, "right") - 1
        closed = np.append(~is_open & (sure | (start == 0)), start == 0)
        ends = ends[closed[turn]]
        if len(ends):
            return start + int(ends[-1]) + 1
    return 0


def stray_quote(data: bytes | bytearray, sep: str) -> int | None:
    """The position of a quote that swallows the rows below, as nothing properly closes it."""
    codes = np.frombuffer(data, np.uint8)
    turns, is_open, _ = _quote_turns(codes, sep)
    opening = turns[is_open]
    closing = turns[1:][is_open[:-1]]
    following = codes[np.minimum(closing, len(codes) - 1)]
    proper = (closing == len(codes)) | np.isin(following, (ord(sep), _FEED, _RETURN, _SPACE))
    line_ends = np.flatnonzero((codes == _FEED) | (codes == _RETURN))
    paired = opening[: len(closing)]
    spans_lines = np.searchsorted(line_ends, paired) != np.searchsorted(line_ends, closing)
    stray = np.append(paired[spans_lines & ~proper], opening[len(closing) :])
    return int(stray[0]) - 1 if len(stray) else None
