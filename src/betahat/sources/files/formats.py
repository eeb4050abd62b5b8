"""Telling a file's format, and opening it with that format's source."""

import os
from collections.abc import Iterable
from typing import Any

from betahat.errors import BetahatError
from betahat.sources.files.listing import File, Path, list_files
from betahat.sources.files.typed import TypedSource
from betahat.sources.local import LocalSource

_SUFFIXES = {
    "Parquet": (".parquet", ".parq", ".pq"),
    "Arrow IPC": (".arrow", ".arrows", ".feather", ".ipc"),
    "Stata": (".dta",),
    "NumPy": (".npy",),
    "Excel": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
    "text": (".csv", ".tsv"),
}
_SIGNATURES = {
    "Parquet": (b"PAR1",),
    "Arrow IPC": (b"ARROW1", b"\xff\xff\xff\xff"),
    "Stata": (b"<stata_dta>",),
    "NumPy": (b"\x93NUMPY",),
}


def _format_of(file: File) -> str:
    if not file.regular:
        return "text"
    suffix = os.path.splitext(file.path)[1].lower()
    for name, suffixes in _SUFFIXES.items():
        if suffix in suffixes:
            return name
    with file.reading("data"), file.open() as stored:
        start = stored.read(16)
    return next((name for name, marks in _SIGNATURES.items() if start.startswith(marks)), "text")


def _common_format(files: list[File]) -> str:
    first = _format_of(files[0])
    for file in files[1:]:
        if (other := _format_of(file)) != first:
            raise BetahatError(
                f"{files[0].name} is {first}, but {file.name} is {other}. "
                "Choose files of one format, with a glob such as 'folder/*.parquet'."
            )
    return first


def open_files(path: Path | Iterable[Path], options: dict[str, Any]) -> LocalSource:
    """The source of these files. `options` are those for text and Excel that the user gave."""
    files: list[Any] = ["-"] if path == "-" else list_files(path)
    name = "text" if path == "-" else _common_format(files)
    if name in ("text", "Excel"):
        from betahat.sources.text import TextOptions, open_excel, open_text

        return (open_text if name == "text" else open_excel)(files, TextOptions(**options))
    if options:
        raise BetahatError(
            f"{next(iter(options))}= is for text or Excel files, but {files[0].name} is {name}. "
            "Leave the option out."
        )
    if name == "Parquet":
        from betahat.sources.files.parquet import ParquetReader

        return TypedSource(files, ParquetReader)
    if name == "Arrow IPC":
        from betahat.sources.files.ipc import IpcReader

        return TypedSource(files, IpcReader)
    if name == "Stata":
        from betahat.sources.files.stata import StataSource

        return StataSource(files)
    from betahat.sources.files.npy import NpyReader

    return TypedSource(files, NpyReader)
