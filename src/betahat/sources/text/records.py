"""The rows of delimited text, as bytes.

Quotes are read as Arrow's parser reads them: one opens a cell only at the cell's start, and
elsewhere (5" pipe) it is an ordinary character.
"""

import operator
import re
from collections.abc import Collection, Iterator
from functools import reduce
from itertools import product
from typing import NamedTuple

import numpy as np

from betahat.data.padding import PADDING
from betahat.sources.text.numbers import looks_numeric

_QUOTE, _FEED, _RETURN, _SPACE = b'"\n\r '
_LOWER_CASE = 0x20
_NEARBY_BYTES = 1 << 14
_CACHED_BYTES = 1 << 19  # searched at a time, so that the masks stay in the processor's cache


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
    codes, count, has_returns = np.frombuffer(data, np.uint8), 0, b"\r" in data
    for start in range(0, len(codes), _CACHED_BYTES):
        block = codes[start : start + _CACHED_BYTES + 1]
        feeds = block == _FEED
        count += int(np.count_nonzero(feeds[:_CACHED_BYTES]))
        if has_returns:
            count += int(np.count_nonzero((block[:-1] == _RETURN) > feeds[1:]))
    return count + data.endswith(b"\r")


def filled_length(data: bytes | bytearray, sep: str) -> int:
    """The length without the empty cells and rows at the end."""
    filler, start = b"\r\n \t" + sep.encode(), max(len(data) - _NEARBY_BYTES, 0)
    ending = data[start:].rstrip(filler)  # stripping makes a copy
    return start + len(ending) if ending else len(data.rstrip(filler))


def unpad_quotes(data: bytes | bytearray, sep: str) -> bytes | bytearray:
    """Remove the spaces between a separator and an opening quote, which would hide the quote."""
    if sep == " " or b'"' not in data or sep.encode() + b' "' not in data:
        return data
    quoted_cell = rb'(?<![^%b\r\n]) *+("(?:[^"]++|"")*+"?)' % re.escape(sep).encode()
    return re.sub(quoted_cell, rb"\1", data)


def _ends_cell(codes: np.ndarray, sep: str) -> np.ndarray:
    return (codes == ord(sep)) | (codes == _FEED) | (codes == _RETURN)


def _quote_turns(codes: np.ndarray, sep: str) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Where each odd run of quotes ends, whether a cell is open after it, and whether that is sure.

    Even runs change nothing. An odd run at a cell's start opens a cell or closes one. Any other
    leaves none open, whatever came before: so the state is known without reading from the top.
    """
    quotes = np.flatnonzero(codes == _QUOTE)
    apart = np.ones(len(quotes) + 1, bool)
    apart[1:-1] = quotes[1:] != quotes[:-1] + 1
    starts, ends = quotes[apart[:-1]], quotes[apart[1:]] + 1
    odd = (ends - starts) % 2 == 1
    starts, ends = starts[odd], ends[odd]
    toggles = (starts == 0) | _ends_cell(codes[starts - 1], sep)
    count = np.cumsum(toggles)
    is_open = (count - np.maximum.accumulate(np.where(toggles, 0, count))) % 2 == 1
    return ends, is_open, np.logical_or.accumulate(~toggles)


def line_start(data: bytes | bytearray, limit: int) -> int:
    """The position after the last line end before `limit`, or 0."""
    feed = data.rfind(b"\n", 0, limit)
    return max(feed, data.rfind(b"\r", feed + 1, limit)) + 1


def last_boundary(data: bytes | bytearray, limit: int, sep: str) -> int:
    """Where the last row that ends by `limit` does so, or 0. `data` starts with a row."""
    if data[limit - 1 : limit + 1] == b"\r\n":
        limit -= 1
        limit = line_start(data, limit)
    if data.find(b'"', 0, limit) < 0:
        return line_start(data, limit)
    for reach in (_NEARBY_BYTES // 16, _NEARBY_BYTES, limit):
        start = line_start(data, max(limit - reach, 0))
        codes = np.frombuffer(data, np.uint8)[start:limit]
        turns, is_open, sure = _quote_turns(codes, sep)
        ends = np.flatnonzero((codes == _FEED) | (codes == _RETURN))
        turn = np.searchsorted(turns, ends, "right") - 1
        closed = np.append(~is_open & (sure | (start == 0)), start == 0)
        ends = ends[closed[turn]]
        if len(ends):
            return start + int(ends[-1]) + 1
    return 0


def _unquoted(codes: np.ndarray, positions: np.ndarray, sep: str) -> np.ndarray:
    """Which of these positions lie outside quoted cells."""
    turns, is_open, _ = _quote_turns(codes, sep)
    return ~np.append(is_open, False)[np.searchsorted(turns, positions, "right") - 1]


def row_starts(data: bytes | bytearray, sep: str, one_line_each: bool) -> np.ndarray:
    """The position of each row that is not an empty line."""
    codes = np.frombuffer(data, np.uint8)
    is_end = codes == _FEED
    if b"\r" in data:
        is_end |= codes == _RETURN
    ends = np.flatnonzero(is_end[:-1])
    if not one_line_each and b'"' in data:
        ends = ends[_unquoted(codes, ends, sep)]
    starts = np.append(0, ends + 1)[: len(data)]
    return starts[~is_end[starts]]


def squeeze_spaces(data: bytes | bytearray) -> bytes:
    """Columns that were aligned with spaces or tabs, with one space between cells."""
    codes = np.frombuffer(data.replace(b"\t", b" "), np.uint8)
    is_space, is_end = codes == _SPACE, (codes == _FEED) | (codes == _RETURN)
    # Of each run of spaces the first stays, unless it starts a line or a line end follows.
    extra = is_space & np.append(True, (is_space | is_end)[:-1])
    if b'"' in data:
        extra[extra] = _unquoted(codes, np.flatnonzero(extra), " ")
    return codes[~extra].tobytes().replace(b" \n", b"\n").replace(b" \r", b"\r")


def find_words(data: bytes | bytearray, words: Collection[str]) -> np.ndarray:
    """The positions of words of three bytes or more, in any letter case.

    A large file has to be searched many times faster than it is parsed. A word whose letters are
    not all there is ruled out at once; any other has its first or second pair of bytes at an even
    position, where pairs are compared as 16-bit numbers.
    """
    possible = [
        np.frombuffer(word, np.uint8)
        for word in (bytes(code | _LOWER_CASE for code in word.encode()) for word in words)
        if all(code in data or (code & ~_LOWER_CASE) in data for code in word[::-1])
    ]
    wanted = [word[at : at + 2].view("<u2")[0] for word in possible for at in (0, 1)]
    near = [np.empty(0, np.intp)]
    for start in range(0, len(data) - 1, _CACHED_BYTES) if possible else ():
        pairs = np.frombuffer(data, "<u2", min(len(data) - start, _CACHED_BYTES) // 2, start)
        pairs = pairs | 0x2020
        hits = reduce(operator.ior, (pairs == pair for pair in wanted))
        near.append(start + 2 * np.flatnonzero(hits))
    codes, even, found = np.frombuffer(data, np.uint8), np.concatenate(near), near[:1]
    for word, starts in product(possible, (even, even[even > 0] - 1)):
        at = starts[starts <= len(data) - len(word)]
        for index in reversed(range(len(word))):
            at = at[codes[index:][at] | _LOWER_CASE == word[index]] if len(at) else at
        found.append(at)
    return np.concatenate(found)


def stray_quote(data: bytes | bytearray, sep: str) -> int | None:
    """The position of a quote that swallows rows: nothing closes it, or only another stray one."""
    codes = np.frombuffer(data, np.uint8)
    turns, is_open, _ = _quote_turns(codes, sep)
    opening = turns[is_open]
    closing = turns[1:][is_open[:-1]]
    following = codes[np.minimum(closing, len(codes) - 1)]
    proper = (closing == len(codes)) | _ends_cell(following, sep) | (following == _SPACE)
    line_ends = np.flatnonzero((codes == _FEED) | (codes == _RETURN))
    paired = opening[: len(closing)]
    first_line, last_line = np.searchsorted(line_ends, paired), np.searchsorted(line_ends, closing)
    spans_lines = first_line != last_line
    stray = np.append(paired[spans_lines & ~proper], opening[len(closing) :])
    if len(stray):
        return int(stray[0]) - 1
    # Only a cell whose first and last lines each have separators enough for a row is suspect.
    paired, closing = paired[spans_lines], closing[spans_lines]
    if len(paired):
        seps = np.flatnonzero(codes == ord(sep))
        bounds = np.r_[-1, line_ends, len(codes)]
        counts = np.diff(np.searchsorted(seps, bounds))
        first_line, last_line = first_line[spans_lines], last_line[spans_lines]
        outside = np.searchsorted(seps, paired) - np.searchsorted(seps, bounds[first_line])
        outside += np.searchsorted(seps, bounds[last_line + 1]) - np.searchsorted(seps, closing)
        for at in np.flatnonzero(np.minimum(counts[first_line], counts[last_line]) >= outside):
            start, end = bounds[first_line[at]] + 1, bounds[last_line[at] + 1]
            if _are_rows(data[start:end], paired[at] - 1 - start, sep):
                return int(paired[at]) - 1
    return None


def _are_rows(record: bytes | bytearray, quote: int, sep: str) -> bool:
    """Whether a record's lines, but for one quote, are rows like it: as wide, and as numeric."""
    cells = next(split_records(record, sep)).cells
    numeric = [at for at, cell in enumerate(cells) if looks_numeric(cell)]
    lines = (record[:quote] + record[quote + 1 :]).splitlines()
    rows = [next(split_records(line or b" ", sep)).cells for line in (lines[0], lines[-1])]
    return all(len(row) == len(cells) for row in rows) and any(
        all(looks_numeric(row[at]) for row in rows) for at in numeric
    )
