"""Warnings and refusals as plain lines, with options spelt as the command line takes them."""

import shlex
import sys

from betahat.errors import Advice, BetahatError, BetahatWarning, InPython, Option
from betahat.views.text import visible

_QUOTED_LINE = "\n    "  # a formula under its refusal, and then a caret


def say(kind: str, message: Exception | str) -> None:
    lines = f"{kind}: {with_flags(message)}".split(_QUOTED_LINE)
    print(_QUOTED_LINE.join(map(visible, lines)), file=sys.stderr)


def with_flags(message: Exception | str) -> str:
    if not isinstance(message, BetahatError | BetahatWarning | Advice):
        return str(message)
    parts = (part for part in message.parts if not isinstance(part, InPython))
    return "".join(_as_flags(part) if isinstance(part, Option) else part for part in parts)


def _as_flags(option: Option) -> str:
    """`--na-values NA`, for `na_values=['NA']`."""
    flag = "--" + option.name.replace("_", "-")
    return " or ".join(_with_value(flag, value) for value in option.values) or flag


def _with_value(flag: str, value: object) -> str:
    if isinstance(value, bool):
        return flag if value else f"--no-{flag[2:]}"
    if isinstance(value, list | tuple):
        return " ".join(_with_value(flag, item) for item in value)
    if value is None:
        return f"no {flag}"
    text = shlex.quote(str(value))
    return f"{flag}{'=' if text.startswith('-') else ' '}{text}"
