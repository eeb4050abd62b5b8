"""A delimited file as a table, with its rows cut into chunks for the threads."""

import io
import itertools
import sys
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from dataclasses import replace
from functools import cached_property

from betahat.errors import BetahatError
from betahat.numerics import tuning
from betahat.sources.files.listing import File
from betahat.sources.text.chunk import Chunk, check_quotes, check_utf8
from betahat.sources.text.dialect import find_dialect, find_separator
from betahat.sources.text.footer import FOOTER_ROWS, may_be_footer, split_footer
from betahat.sources.text.header import HEADER_ROWS
from betahat.sources.text.lines import SKIPPED, Lines
from betahat.sources.text.options import TextOptions
from betahat.sources.text.records import (
    Record,
    count_line_ends,
    filled_length,
    last_boundary,
    split_records,
    squeeze_spaces,
)
from betahat.sources.text.streams import ByteStream, is_compressed, undecodable
from betahat.sources.text.table import CellRows, TextPiece, TextTable

_SAMPLE_ROWS, _CHUNK_ROWS = 50, 4000  # long rows get more bytes, to reach these
_COMPILER = "betahat.numerics.compiling"
_PACKING = 3  # about how many times smaller a compressed table is
_BYTE_ORDER_MARK = b"\xef\xbb\xbf"


def _starts_with_short_rows(head: bytes) -> bool:
    """Whether this holds every row that could be the header, and as many again."""
    lines = head.split(b"\n", 2 * HEADER_ROWS)[:-1]
    return len(lines) == 2 * HEADER_ROWS and not any(line.count(b'"') % 2 for line in lines)


class DelimitedFile:
    """Opens tables on a file. A pipe's first bytes are kept, so its header can be sought again."""

    def __init__(self, file: File, options: TextOptions, known_bytes: int) -> None:
        self.file, self.options = file, options
        self.known_bytes = known_bytes  # in all the files of the source

    def open(
        self, names: Sequence[str], notify: Callable[[str], None], threads: int | None
    ) -> TextTable:
        if not self.file.regular:
            head = self._pipe_head
            complete = len(head) < tuning.TEXT_PIPE_HEAD_BYTES
            return DelimitedTable(self, head, complete, self._pipe.skipped, names, notify)
        self.file.check_unchanged()
        with closing(self._stream()) as stream:
            head = stream.read(limit := 4 * tuning.TEXT_SAMPLE_BYTES)
            if len(head) == limit and not _starts_with_short_rows(head):
                head += stream.read((limit := tuning.TEXT_HEAD_BYTES) - len(head))
        complete = len(head) < limit
        return DelimitedTable(self, head, complete, stream.skipped, names, notify)

    def _stream(self) -> ByteStream:
        return ByteStream(self.file, self.options.encoding, self.options.skip)

    @cached_property
    def _pipe(self) -> ByteStream:
        return self._stream()

    @cached_property
    def _pipe_head(self) -> bytes:
        return self._pipe.read(tuning.TEXT_PIPE_HEAD_BYTES)

    def rest(self, head_bytes: int) -> ByteStream:
        """The bytes after the head."""
        if not self.file.regular:
            return self._pipe
        stream = self._stream()
        stream.read(head_bytes)
        return stream


class DelimitedTable(TextTable):
    sep: str

    def __init__(
        self,
        origin: DelimitedFile,
        head: bytes,
        complete: bool,  # the head is the whole file
        skipped: int,  # lines, in the head
        names: Sequence[str],
        notify: Callable[[str], None],
    ) -> None:
        options = origin.options
        self.lines, self.notify = Lines(origin.file.name, options.skip), notify
        self._origin, self._complete, self._skipped = origin, complete, skipped
        # Both parsers give the same values, so the choice may depend on what is loaded already.
        self._compiled_bytes = (
            tuning.TEXT_WARM_BYTES if _COMPILER in sys.modules else tuning.TEXT_COMPILED_BYTES
        )
        self._head_bytes, head = len(head), head.removeprefix(_BYTE_ORDER_MARK)
        top = head[: tuning.TEXT_HEAD_BYTES]
        cut_short = not complete or len(top) < len(head)
        if b"\0" in top[:2]:  # valid UTF-8, but no text starts so
            raise undecodable(self.name, options.encoding)
        check_utf8(top.rstrip(bytes(range(128, 256))) if cut_short else top, self.lines, 1)

        self.sep, self._aligned, match = find_separator(top, names, options.sep)
        if self._aligned:
            top, head = squeeze_spaces(top), squeeze_spaces(head)
        records = itertools.islice(split_records(top, self.sep), match.header.row, None)
        line = next(records, Record(0, 0, 0, []))
        first = next((record for record in records if any(record.cells)), None)
        if cut_short and (first or line).end == len(top):
            raise self._too_long((first or line).line + 1)
        check_quotes(top[line.start : line.end], self.sep, self.lines, line.line + 1)
        if not match.header.names:
            raise BetahatError(f"{self.name} is empty: it has no header with column names.")
        if match.absent:
            raise match.refusal(self.name)

        self._body, self._first_line = head[line.end :], count_line_ends(head[: line.end]) + 1
        self._row_bytes = first.end - first.start if first else 0
        self._sample_bytes = max(
            tuning.TEXT_SAMPLE_BYTES,
            min(_SAMPLE_ROWS * self._row_bytes, tuning.TEXT_HEAD_BYTES // 2),
            first.end - line.end if first else 0,
        )
        self.whole = complete and len(self._body) <= 2 * self._sample_bytes
        sample = top[line.start : line.end + self._sample_bytes]
        self._dialect = find_dialect(sample, self.sep, match.header, self.lines, options)
        self.header = self._dialect.header

    def _too_long(self, line: int) -> BetahatError:
        return BetahatError(
            f"The row that starts in {self.lines.place(line)} does not end within the limit of "
            f"{tuning.TEXT_HEAD_BYTES >> 20} MB. Check for a quote that is never closed."
        )

    @cached_property
    def _sample_chunk(self) -> Chunk:
        if self.whole:
            return self._last_chunk(self._body, self._first_line, self._skipped)
        end = last_boundary(self._body, self._sample_bytes, self.sep)
        return self._chunk(self._body[:end], self._first_line)

    @cached_property
    def sample(self) -> CellRows:
        return self._sample_chunk.read_all()

    def estimate_rows(self) -> int | None:
        file = self._origin.file
        if self.whole:
            return self.sample.size
        if is_compressed(file) or not file.regular:
            return None
        return self.sample.size * file.size // max(len(self._sample_chunk.data), 1)

    def pieces(self) -> Iterator[TextPiece]:
        if self.whole:
            yield self.sample
        elif self._complete:
            yield from self._chunks(None)
        else:
            with closing(self._origin.rest(self._head_bytes)) as rest:
                yield from self._chunks(rest)
            self._origin.file.check_unchanged()

    def preview(self) -> Iterator[TextPiece]:
        return self.pieces() if self._origin.file.regular else self._chunks(None)

    def _chunk_bytes(self, most: int) -> int:
        """The size of chunks that share the file evenly: two at least, unless it is small."""
        file = self._origin.file
        if self._complete:
            total = len(self._body)
        elif file.regular:
            total = max(file.size * (_PACKING if is_compressed(file) else 1), self._head_bytes)
        else:
            return most
        if total < tuning.TEXT_THREADED_BYTES:
            return min(most, total + 1) if self._complete else min(most, tuning.TEXT_THREADED_BYTES)
        count = 2 * -(-total // (2 * most))
        return min(most, total // count + 2 * (tuning.TEXT_TAIL_BYTES + self._row_bytes))

    def _chunks(self, rest: ByteStream | None) -> Iterator[Chunk]:
        most = max(tuning.TEXT_CHUNK_BYTES, _CHUNK_ROWS * self._row_bytes)
        most = min(most, tuning.TEXT_MOST_CHUNK_BYTES)
        size = self._chunk_bytes(most)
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
                    skipped = self._skipped if rest is None else rest.skipped
                    yield self._last_chunk(self._separated(data), line, skipped)
                return
            end = last_boundary(data, size - tuning.TEXT_TAIL_BYTES, self.sep)
            if not end:
                if size == most:
                    raise self._too_long(line)
                size, carried = most, data
                continue
            carried = data[end:]
            del data[end:]
            chunk = self._chunk(self._separated(data), line)
            line += chunk.line_ends
            yield chunk

    def _separated(self, data: bytearray) -> bytes | bytearray:
        return squeeze_spaces(data) if self._aligned else data

    def _chunk(self, data: bytes | bytearray, line: int) -> Chunk:
        size = max(self._origin.known_bytes, line * self._row_bytes)
        if size < self._compiled_bytes:
            return Chunk(data, self._dialect, line, count_line_ends(data), compiled=False)
        from betahat.sources.text import scanner

        return Chunk(data, self._dialect, line, scanner.count_line_ends(data), compiled=True)

    def _last_chunk(self, data: bytes | bytearray, line: int, skipped: int) -> Chunk:
        """The final rows, without the totals and notes under them."""
        if self._dialect.width == 1:  # where a blank line between rows is a missing value
            chunk = self._chunk(data.rstrip(b"\r\n \t"), line)
        else:
            chunk = self._chunk(data.rstrip(b" ") if self._aligned else data, line)
            chunk = self._without_footer(chunk)
        return replace(chunk, last=True, left_out=chunk.left_out + Counter({SKIPPED: skipped}))

    def _without_footer(self, chunk: Chunk) -> Chunk:
        data, filled = chunk.data, filled_length(chunk.data, self.sep)
        for rows in (0, FOOTER_ROWS):
            reach = min(rows * self._row_bytes, tuning.TEXT_TAIL_BYTES) + self._row_bytes
            start = last_boundary(data, max(filled - reach, 0), self.sep)
            records = split_records(data, self.sep, start)
            tail = deque(itertools.takewhile(lambda row: row.start < filled, records), FOOTER_ROWS)
            if tail and not may_be_footer(tail[-1].cells):
                break
        line = chunk.first_line + chunk.line_ends - count_line_ends(data[start:])
        # An open quote would turn all the rows below it into one note.
        check_quotes(data[start:], self.sep, self.lines, line)
        count, left_out = split_footer(
            [each.cells for each in tail],
            self.lines,
            lambda row: line + tail[row].line,
            self.notify,
        )
        end = tail[count].start if count < len(tail) else tail[-1].end if tail else start
        if end < len(data):
            chunk = self._chunk(data[:end], chunk.first_line)
        return replace(chunk, left_out=left_out)
