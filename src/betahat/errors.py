"""The one error and the one warning, with helpers that word them."""

import importlib
import os
import sys
import warnings
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from numbers import Integral
from types import ModuleType
from typing import Any

_PACKAGE_FOLDER = os.path.dirname(__file__)


class Option:
    """An option that a message names, with the values that it was given or could take.

    Python spells it `vcov='HC1'`, and the command line `--vcov HC1`.
    """

    def __init__(self, name: str, *values: object) -> None:
        self.name, self.values = name, values

    def __str__(self) -> str:
        return f"{self.name}={' or '.join(map(repr, self.values))}"


class InPython(str):
    """A piece of advice that only Python can follow, which the command line leaves out."""


class Advice(str):
    """A sentence made of text and options, as a message is."""

    parts: tuple[str | Option, ...]

    def __new__(cls, *parts: str | Option) -> "Advice":
        advice = super().__new__(cls, "".join(map(str, parts)))
        advice.parts = parts
        return advice


class _Message(Exception):
    """Made of text and options, as in `BetahatError("Pass ", Option("vcov", "HAC"), ".")`."""

    def __init__(self, *parts: str | Option) -> None:
        super().__init__("".join(map(str, parts)))
        self.parts = parts

    def __reduce__(self) -> tuple[Any, ...]:
        # Unpickling skips __init__, so that a subclass is free to take other arguments.
        return type(self).__new__, (type(self), *self.args), vars(self)


class BetahatError(_Message, ValueError):
    """A refusal. Its message names the cause and, where there is one, the remedy."""

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback. `%debug` still leads into it."""
        return f"{type(self).__name__}: {self}".split("\n")


class DataChanged(BetahatError):
    """A later pass did not find the rows that an earlier one did."""

    REMEDY = "Fit it again, on data that stays as it is."

    def __init__(
        self, finding: str = "a second pass found other rows or residuals", remedy: str = REMEDY
    ) -> None:
        super().__init__(f"The data has changed since it was first read: {finding}. {remedy}")


class BetahatWarning(_Message, UserWarning):
    """The result stands, but something about it needs the reader's attention."""


_collected: ContextVar[list[BetahatWarning] | None] = ContextVar("collected", default=None)


@contextmanager
def collected_warnings() -> Iterator[list[BetahatWarning]]:
    """A list that takes this thread's warnings, in place of the user. Other threads still warn."""
    found: list[BetahatWarning] = []
    token = _collected.set(found)
    try:
        yield found
    finally:
        _collected.reset(token)


def warn(*parts: str | Option) -> None:
    """Raise a BetahatWarning that points at the caller's own line."""
    if (collected := _collected.get()) is not None:
        return collected.append(BetahatWarning(*parts))
    frame, depth = sys._getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, depth = frame.f_back, depth + 1
    warnings.warn(BetahatWarning(*parts), stacklevel=depth)


def listing(names: Iterable[object], most: int = 8) -> str:
    """Quote names for a message, eliding all but the first few."""
    items = list(names)
    shown = ", ".join(repr(str(name)) for name in items[:most])
    return shown if len(items) <= most else f"{shown} and {len(items) - most:,} more"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest known name, or else lists them."""
    import difflib

    by_folded = {str(other).casefold(): other for other in known}
    near = difflib.get_close_matches(name.casefold()[:200], by_folded, n=1)
    if near:
        return f"Did you mean {by_folded[near[0]]!r}?"
    return f"There are: {listing(by_folded.values(), 12)}." if by_folded else "There are none."


def check_choice(option: str, value: object, choices: Collection[object]) -> None:
    """Refuse a value that is not one of an option's choices."""
    if not any(type(value) is type(choice) and value == choice for choice in choices):
        allowed = ", ".join(map(repr, choices))
        raise BetahatError(Option(option, value), f" is not known. Choose from {allowed}.")


def is_whole(value: object) -> bool:
    """An integer of any type, but not True or False."""
    return isinstance(value, Integral) and not isinstance(value, bool)


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise BetahatError(
            f"{purpose} needs {module.partition('.')[0]}, which is not installed. "
            f'In a clone of betahat, run: pip install ".[{extra}]"'
        ) from error
