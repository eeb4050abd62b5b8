"""Writing a file whole or not at all."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, BinaryIO

from betahat.errors import BetahatError

_unfinished: set[str] = set()


def as_path(path: Any) -> str:
    """A path as text, with `~` expanded."""
    if not isinstance(path, str | os.PathLike):
        raise BetahatError(f"A path is text or a Path, but this is a {type(path).__name__}.")
    text = os.path.expanduser(os.fsdecode(path))
    if not text or "\0" in text:
        raise BetahatError(f"{text!r:.200} is not the name of a file.")
    return text


def check_page_name(path: Any) -> None:
    """Refuse a name whose suffix promises another format than HTML."""
    stem, suffix = os.path.splitext(as_path(path))
    if suffix[1:].isalpha() and suffix.lower() not in (".html", ".htm"):
        raise BetahatError(
            f"A report is an HTML page, and cannot be written as {suffix}. Name it {stem}.html, "
            "which a browser prints to PDF and a word processor opens."
        )


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A file to write to, which takes the place of `path` only if the block succeeds.

    A link is followed, and an existing file keeps its permissions. A pipe or a device cannot be
    replaced, so it is written to directly.
    """
    name = as_path(path)
    try:
        if os.path.exists(name) and not os.path.isfile(name):
            with open(name, "wb") as stream:
                yield stream
        else:
            with _beside(os.path.realpath(name)) as file:
                yield file
    except BrokenPipeError:
        raise
    except OSError as error:
        raise BetahatError(f"{name} cannot be written: {error.strerror or error}.") from error


@contextmanager
def _beside(target: str) -> Iterator[BinaryIO]:
    # Hidden, so that a reader of the whole folder passes over it.
    temporary = os.path.join(os.path.dirname(target), f".betahat-{os.urandom(8).hex()}.tmp")
    _unfinished.add(temporary)
    try:
        with open(temporary, "xb") as file:
            with suppress(FileNotFoundError):
                os.close(os.open(target, os.O_WRONLY))  # a rename would ignore write protection
                os.chmod(temporary, stat.S_IMODE(os.stat(target).st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    finally:
        _discard(temporary)


@contextmanager
def scratch_folder() -> Iterator[str]:
    """A private folder for parts of an output, removed when the block or the process ends."""
    import tempfile

    _unfinished.add(folder := tempfile.mkdtemp(prefix="betahat-"))
    try:
        yield folder
    finally:
        _discard(folder)


def _discard(temporary: str) -> None:
    with suppress(OSError):
        (shutil.rmtree if os.path.isdir(temporary) else os.unlink)(temporary)
    _unfinished.discard(temporary)


def discard_unfinished() -> None:
    """For a process that is about to end in the middle of writing."""
    for temporary in list(_unfinished):
        _discard(temporary)
