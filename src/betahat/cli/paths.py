"""The files that a command reads and writes. No output may take the place of an input."""

import os
import stat
from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress

from betahat.data.fold import Source
from betahat.errors import BetahatError
from betahat.files import as_path
from betahat.sources import LazyData, as_source, read
from betahat.sources.files.listing import list_files

_READING = ("sep", "decimal", "encoding", "sheet", "na_values", "dayfirst", "skip")


def data_of(options: Namespace) -> LazyData:
    paths = "-" if options.data == ["-"] else options.data
    return read(paths, **{name: getattr(options, name) for name in _READING})


def source_of(options: Namespace, quiet: bool = False) -> Source:
    return as_source(data_of(options), options.threads, False if quiet else options.progress)


def check_outputs(
    outputs: Mapping[str, str | None], data: Sequence[str] = (), models: Sequence[str] = ()
) -> None:
    """Refuse an output that cannot or must not be written. `outputs` maps flags to paths."""
    taken: dict[str, str] = {}
    for flag, given in outputs.items():
        if given is None:
            continue
        path = os.path.realpath(as_path(given))
        if given == "-" or os.path.isdir(path):
            raise BetahatError(f"{flag} needs the name of a file, and {given!r} is not one.")
        if not os.path.isdir(os.path.dirname(path)):
            raise BetahatError(f"{given} cannot be written: its folder does not exist.")
        if taken.setdefault(path, flag) != flag:
            raise BetahatError(f"{taken[path]} and {flag} both name {given}. Give each its own.")
        if (identity := _identity(path)) and identity in map(_identity, _inputs(data, models)):
            raise BetahatError(
                f"{flag} {given} would overwrite a file that this command reads. "
                "Choose another name, outside any folder or glob of the data."
            )


def _inputs(data: Sequence[str], models: Sequence[str]) -> Iterator[str | int]:
    yield from map(as_path, models)
    if list(data) == ["-"]:
        yield 0  # standard input, which the shell may have opened from a file
    elif data:
        for file in list_files(data):
            if file.filesystem is None or file.filesystem.type_name == "local":
                yield file.path


def _identity(file: str | int) -> tuple[int, int] | None:
    """A regular file's device and inode, which all links to it share; otherwise None."""
    with suppress(OSError):
        status = os.stat(file)
        if stat.S_ISREG(status.st_mode):
            return status.st_dev, status.st_ino
    return None
