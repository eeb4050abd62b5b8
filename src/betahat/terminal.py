"""A passing line on standard error. Terminals and notebooks both obey a carriage return."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager


def is_watched() -> bool:
    """Whether standard error is a terminal or a notebook, and not a log."""
    from rich.console import Console

    return sys.stderr is not None and (sys.stderr.isatty() or Console().is_jupyter)


def write(text: str) -> None:
    print(text, end="", file=sys.stderr, flush=True)


def erase(width: int) -> None:
    write("\r" + " " * width + "\r")


@contextmanager
def passing_notice(text: str) -> Iterator[None]:
    """Show a line to whoever is watching, for as long as the work takes."""
    if watched := is_watched():
        write("\r" + text)
    try:
        yield
    finally:
        if watched:
            erase(len(text))
