"""The UTF-8 bytes of a file or pipe, however they are stored."""

import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import pyarrow as pa

from betahat.errors import BetahatError, listing
from betahat.sources.files.listing import File

STANDARD_INPUT = File("standard input", "-", 0, None, regular=False)

_ARROW_CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
_COMPRESSED = (*_ARROW_CODECS, ".xz", ".zip")


def is_compressed(file: File) -> bool:
    return file.path.lower().endswith(_COMPRESSED)


def undecodable(name: str, encoding: str | None, line: int | None = None) -> BetahatError:
    place = "" if line is None else f" (see line {line:,})"
    return BetahatError(
        f"{name} is not {encoding or 'UTF-8'} text{place}. Save it as UTF-8, or give its "
        "encoding, such as encoding='cp1252' or encoding='utf-16'."
    )


class Stream:
    """Reads fall short only at the end, and any failure is a refusal that names the file."""

    def __init__(self, file: File, encoding: str | None) -> None:
        self._file, self._encoding, self._opened = file, encoding, ExitStack()
        with self._refusing():
            self._stream = self._decompressed(self._stored())
            if encoding is not None:
                self._stream = pa.transcoding_input_stream(self._stream, encoding, "utf-8")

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
