"""The UTF-8 bytes of a file or pipe, however they are stored."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import pyarrow as pa

from betahat.errors import BetahatError, Option, listing
from betahat.numerics import tuning
from betahat.sources.files.listing import File
from betahat.sources.text.lines import Skip
from betahat.sources.text.records import count_line_ends, line_start

STANDARD_INPUT = File("standard input", "-", 0, None, regular=False)

_ARROW_CODECS = {".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_COMPRESSED = (*_ARROW_CODECS, ".gz", ".xz", ".zip")


def is_compressed(file: File) -> bool:
    return file.path.lower().endswith(_COMPRESSED)


def undecodable(name: str, encoding: str | None, line: int | None = None) -> BetahatError:
    place = "" if line is None else f" (see line {line:,})"
    return BetahatError(
        f"{name} is not {encoding or 'UTF-8'} text{place}. Save it as UTF-8, or give its "
        "encoding, such as ",
        Option("encoding", "cp1252", "utf-16"),
        ".",
    )


class _SkippedLines(io.RawIOBase):
    """A stream without some of its lines. They are never parsed, so they may hold anything."""

    def __init__(self, stream: Any, skip: Skip) -> None:
        self._stream, self._skip, self.count = stream, skip, 0
        self._line, self._ready, self._unfinished = 1, io.BytesIO(), b""

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        while not (size := self._ready.readinto(buffer)):
            block = self._stream.read(tuning.TEXT_CHUNK_BYTES)
            if not block and not self._unfinished:
                break
            self._ready = io.BytesIO(self._without_lines(self._unfinished + block, not block))
        return size

    def _without_lines(self, data: bytes, final: bool) -> bytes:
        # The last line may go on in the next block. One too long for any row need not wait.
        end = line_start(data, len(data) - data.endswith(b"\r"))
        if final or len(data) - end > tuning.TEXT_MOST_CHUNK_BYTES:
            end = len(data)
        data, self._unfinished = data[:end], data[end:]
        count = count_line_ends(data) + (final and not data.endswith((b"\r", b"\n")))
        skipped, self._line = self._skip.mask(self._line, count), self._line + count
        if not skipped.any():
            return data
        lines = data.splitlines(keepends=True)
        for index in np.flatnonzero(skipped):
            self.count += bool(lines[index].strip(b"\r\n\t ,;|"))
            lines[index] = b""
        return b"".join(lines)


class ByteStream:
    """Reads fall short only at the end, and any failure is a refusal that names the file."""

    def __init__(self, file: File, encoding: str | None, skip: Skip) -> None:
        self._file, self._encoding, self._opened = file, encoding, ExitStack()
        with self._refusing():
            self._stream = self._decompressed(self._stored())
            if encoding is not None:
                self._stream = pa.transcoding_input_stream(self._stream, encoding, "utf-8")
        self._skipping = _SkippedLines(self._stream, skip)
        if skip.ranges:
            self._stream = io.BufferedReader(self._skipping)

    @property
    def skipped(self) -> int:
        """The lines skipped so far, blank ones aside."""
        return self._skipping.count

    def _stored(self) -> Any:
        if self._file is STANDARD_INPUT:
            return pa.PythonFile(sys.stdin.buffer, "r")
        if self._file.regular:
            return self._opened.enter_context(self._file.open())
        return pa.PythonFile(self._opened.enter_context(open(self._file.path, "rb")), "r")

    def _decompressed(self, stored: Any) -> Any:
        suffix = os.path.splitext(self._file.path)[1].lower()
        if suffix in _ARROW_CODECS:
            return pa.CompressedInputStream(stored, _ARROW_CODECS[suffix])
        if suffix == ".gz":
            from isal.igzip import IGzipFile  # twice as fast as Arrow's zlib

            return pa.PythonFile(IGzipFile(fileobj=stored, mode="rb"), "r")
        if suffix == ".xz":
            import lzma

            return pa.PythonFile(lzma.LZMAFile(stored), "r")
        if suffix == ".zip":
            import zipfile

            archive = zipfile.ZipFile(stored)
            members = [
                m for m in archive.namelist() if not m.endswith("/") and "__MACOSX/" not in m
            ]
            if len(members) != 1:
                raise BetahatError(
                    f"{self._file.name} holds {len(members)} files ({listing(members)}), not one. "
                    "Unpack it, and pass the file or folder."
                )
            return pa.PythonFile(archive.open(members[0]), "r")
        return stored

    @contextmanager
    def _refusing(self) -> Iterator[None]:
        with self._file.reading("delimited text"):
            try:
                yield
            except UnicodeError:
                raise undecodable(self._file.name, self._encoding) from None

    def read(self, size: int) -> bytes:
        with self._refusing():
            return self._stream.read(size)

    def readinto(self, buffer: memoryview) -> int:
        with self._refusing():
            return self._stream.readinto(buffer)

    def close(self) -> None:
        self._opened.close()
