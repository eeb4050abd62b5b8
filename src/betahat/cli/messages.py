"""Warnings and refusals as plain lines, with options spelt as the command line takes them."""

import shlex
import sys

from betahat.errors import BetahatError, BetahatWarning, Option
from betahat.views.text import visible

_QUOTED_LINE = "\n    "  # a formula under its refusal, and then a caret


def say(kind: str, message: Exception | str) -> None:
    parts = message.parts if isinstance(message, BetahatError | BetahatWarning) else [str(message)]
    text = "".join(_as_flags(part) if isinstance(part, Option) else part for part in parts)
    lines = f"{kind}: {text}".split(_QUOTED_LINE)
    print(_QUOTED_LINE.join(map(visible, lines)), file=sys.stderr)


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
