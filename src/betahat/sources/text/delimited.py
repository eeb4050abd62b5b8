"""A CSV or TSV file: its separator and header, and its rows cut into chunks for the threads."""

import io
import itertools
import re
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from functools import cached_property

from betahat.errors import BetahatError
from betahat.sources.files.listing import File
from betahat.sources.text.chunk import Chunk, Dialect, check_quotes, check_utf8
from betahat.sources.text.evidence import MISSING
from betahat.sources.text.layout import FOOTER_ROWS, Match, count_body, find_header
from betahat.sources.text.options import SEPARATORS, TextOptions
from betahat.sources.text.records import Record, count_line_ends, last_boundary, split_records
from betahat.sources.text.streams import Stream, is_compressed, undecodable
from betahat.sources.text.table import Piece, Rows, Table

MOST_COLUMNS = 100_000
HEAD_BYTES = 1 << 21  # the header and the first row must end within this
PIPE_HEAD_BYTES = 1 << 24  # how much of a pipe can settle an ambiguity
SAMPLE_BYTES = 1 << 16
CHUNK_BYTES, MOST_CHUNK_BYTES = 1 << 22, 1 << 25
COMPILED_BYTES = 1 << 25
TAIL_BYTES = 1 << 14  # held back from each chunk, so that the last has the whole footer

_SAMPLE_ROWS, _CHUNK_ROWS = 50, 4000  # long rows get more bytes, to reach these
_GLANCE_BYTES = 4096
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


class DelimitedFile:
    """Opens tables on a file. A pipe's first bytes are kept, so its header can be sought again."""

    def __init__(self, file: File, options: TextOptions, known_bytes: int) -> None:
        self.file, self.options = file, options
        self.known_bytes = known_bytes  # in all the files of the source

    def open(self, names: Sequence[str], notify: Callable[[str], None]) -> Table:
        if not self.file.regular:
            return DelimitedTable(self, self._pipe_head, PIPE_HEAD_BYTES, names, notify)
        self.file.check_unchanged()
        with closing(Stream(self.file, self.options.encoding)) as stream:
            return DelimitedTable(self, stream.read(HEAD_BYTES), HEAD_BYTES, names, notify)

    @cached_property
    def _pipe(self) -> Stream:
        return Stream(self.file, self.options.encoding)

    @cached_property
    def _pipe_head(self) -> bytes:
        return self._pipe.read(PIPE_HEAD_BYTES)

    def rest(self) -> Stream:
        """The bytes after the head."""
        if not self.file.regular:
            return self._pipe
        stream = Stream(self.file, self.options.encoding)
        stream.read(HEAD_BYTES)
        return stream


class DelimitedTable(Table):
    sep: str

    def __init__(
        self,
        origin: DelimitedFile,
        head: bytes,
        asked: int,
        names: Sequence[str],
        notify: Callable[[str], None],
    ) -> None:
        self.name, self.notify = origin.file.name, notify
        self._origin, self._complete = origin, len(head) < asked
        head = head.removeprefix(_BYTE_ORDER_MARK)
        top = head[:HEAD_BYTES]
        cut_short = not self._complete or len(top) < len(head)
        if b"\0" in top[:2]:  # valid UTF-8, but no text starts so
            raise undecodable(self.name, origin.options.encoding)
        check_utf8(top.rstrip(bytes(range(128, 256))) if cut_short else top, self.name, 1)

        self.sep, match = _find_separator(top, names, origin.options.sep)
        self.header = match.header
        records = itertools.islice(split_records(top, self.sep), self.header.row, None)
        line = next(records, Record(0, 0, 0, []))
        first = next((record for record in records if any(record.cells)), None)
        if cut_short and (first or line).end == len(top):
            raise self._too_long((first or line).line + 1)
        check_quotes(top[line.start : line.end], self.sep, self.name, line.line + 1)
        if not self.header.names:
            raise BetahatError(f"{self.name} is empty: it has no header with column names.")
        if match.absent:
            raise match.refusal(self.name)

        self._body, self._first_line = head[line.end :], count_line_ends(head[: line.end]) + 1
        self._row_bytes = first.end - first.start if first else 0
        self._sample_bytes = max(
            SAMPLE_BYTES,
            min(_SAMPLE_ROWS * self._row_bytes, HEAD_BYTES // 2),
            first.end - line.end if first else 0,
        )
        self.whole = self._complete and len(self._body) <= 2 * self._sample_bytes
        # The header and the rows need not agree on trailing separators.
        agrees = first and self.header.width <= len(first.cells)
        width = len(line.cells)
        if first and agrees and not any(first.cells[width:]):
            width = len(first.cells)
        if width > MOST_COLUMNS:
            raise BetahatError(
                f"{self.name} has {width:,} columns, beyond the limit of {MOST_COLUMNS:,}. "
                "Save only the columns that the model uses."
            )
        padded = f'{self.sep} "'.encode() in self._body[: self._sample_bytes]
        missing = MISSING + (origin.options.na_values or ())
        self._dialect = Dialect(self.name, self.sep, self.header, width, padded, missing)

    def _too_long(self, line: int) -> BetahatError:
        return BetahatError(
            f"The row that starts in line {line:,} of {self.name} does not end within the limit "
            f"of {HEAD_BYTES >> 20} MB. Check for a quote that is never closed."
        )

    @cached_property
    def _sample_chunk(self) -> Chunk:
        if self.whole:
            return self._last_chunk(self._body, self._first_line)
        end = last_boundary(self._body, self._sample_bytes, self.sep)
        return self._chunk(self._body[:end], self._first_line)

    @cached_property
    def sample(self) -> Rows:
        return self._sample_chunk.read_all()

    def estimate_rows(self) -> int | None:
        file = self._origin.file
        if self.whole:
            return self.sample.size
        if is_compressed(file) or not file.regular:
            return None
        return self.sample.size * file.size // max(len(self._sample_chunk.data), 1)

    def pieces(self) -> Iterator[Piece]:
        if self.whole:
            yield self.sample
        elif self._complete:
            yield from self._chunks(None)
        else:
            with closing(self._origin.rest()) as rest:
                yield from self._chunks(rest)
            self._origin.file.check_unchanged()

    def preview(self) -> Iterator[Piece]:
        return self.pieces() if self._origin.file.regular else self._chunks(None)

    def _chunks(self, rest: Stream | None) -> Iterator[Chunk]:
        size = min(max(CHUNK_BYTES, _CHUNK_ROWS * self._row_bytes), MOST_CHUNK_BYTES)
        if self._complete:
            size = min(size, len(self._body) + 1)
        head, carried, line = io.BytesIO(self._body), bytearray(), self._first_line
        while True:
            data = bytearray(size)
            with memoryview(data) as view:
                view[: len(carried)] = carried
                filled = len(carried) + head.readinto(view[len(carried) :])
                if rest is not None and filled < size:
                    filled += rest.readinto(view[filled:])
            if filled < size:
                if rest is not None or self._complete:
                    del data[filled:]
                    yield self._last_chunk(data, line)
                return
            end = last_boundary(data, size - TAIL_BYTES, self.sep)
            if not end:
                raise self._too_long(line)
            carried = data[end:]
            del data[end:]
            chunk = self._chunk(data, line)
            line += chunk.lines
            yield chunk

    def _chunk(self, data: bytes | bytearray, line: int, last: bool = False) -> Chunk:
        compiled = max(self._origin.known_bytes, line * self._row_bytes) >= COMPILED_BYTES
        return Chunk(data, self._dialect, line, count_line_ends(data), last, compiled)

    def _last_chunk(self, data: bytes | bytearray, line: int) -> Chunk:
        """The final rows, without the totals and notes under them."""
        if self._dialect.width == 1:  # where a blank line between rows is a missing value
            return self._chunk(data.rstrip(b"\r\n \t"), line, last=True)
        filled = len(data.rstrip(b"\r\n \t" + self.sep.encode()))
        reach = max(filled - min(FOOTER_ROWS * self._row_bytes, TAIL_BYTES) - self._row_bytes, 0)
        start = last_boundary(data, reach, self.sep)
        records = itertools.takewhile(
            lambda r: r.start < filled, split_records(data, self.sep, start)
        )
        tail = deque(records, FOOTER_ROWS)

        def where(row: int) -> str:
            return f"line {line + count_line_ends(data[: tail[row].start]):,} of {self.name}"

        # An open quote would turn all the rows below it into one note.
        check_quotes(data[start:], self.sep, self.name, line + count_line_ends(data[:start]))
        count = count_body([record.cells for record in tail], where, self.notify)
        end = tail[count].start if count < len(tail) else tail[-1].end if tail else start
        return self._chunk(data[:end], line, last=True)


def _find_separator(top: bytes, names: Sequence[str], given: str | None) -> tuple[str, Match]:
    declared = re.match(rb'"?sep=(.)"?[\r\n]', top)
    if given is None and declared and chr(declared[1][0]) in SEPARATORS:
        given = declared[1].decode()
    # The commonest character is mostly the separator, and then no other need be tried.
    usual = sorted("\t,;|", key=lambda sep: -top.count(sep.encode(), 0, _GLANCE_BYTES))
    found = []
    for sep in given or usual:
        match = find_header((record.cells for record in split_records(top, sep)), names)
        found.append((sep, match))
        if len(names) > 1 and not match.absent:
            break
    sep, match = max(found, key=lambda pair: pair[1].rank)
    # A single column has no separator, and may have decimal commas.
    return given or (sep if len(match.header.cells) > 1 else "\t"), match
