"""Warnings and refusals as plain lines, in the command line's own words."""

import ast
import re
import shlex
import sys

from betahat.views.text import visible

_OPTIONS = (
    "weights|frequency|vcov|cluster|lags|time|singular|threads|by|level"
    "|sep|decimal|encoding|sheet|na_values|dayfirst"
)
_TEXT = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
_VALUE = rf"{_TEXT}|[\[(]{_TEXT}(?:, {_TEXT})*,?[\])]|True|False|None|-?\d+(?:\.\d+)?"
# Quoted text that is no option's value is the user's own, and is matched only to be passed over.
_MENTION = re.compile(
    rf"(?<![^ (])(?:{_TEXT}|(?P<name>{_OPTIONS})=(?P<value>{_VALUE})?(?: or (?P<other>{_TEXT}))?)"
)
_QUOTED_LINE = "\n    "  # a formula under its refusal, and then a caret


def say(kind: str, message: str) -> None:
    first, *quoted = message.split(_QUOTED_LINE)
    lines = [f"{kind}: {_MENTION.sub(_respell, first)}", *quoted]
    print(_QUOTED_LINE.join(map(visible, lines)), file=sys.stderr)


def _respell(mention: re.Match[str]) -> str:
    """`na_values=['NA']` becomes `--na-values NA`."""
    if not mention["name"]:
        return mention[0]
    flag = "--" + mention["name"].replace("_", "-")
    values = [text for text in mention.group("value", "other") if text]
    try:
        return " or ".join(_with_value(flag, ast.literal_eval(text)) for text in values) or flag
    except (SyntaxError, ValueError):  # not a value after all
        return mention[0]


def _with_value(flag: str, value: object) -> str:
    if isinstance(value, bool):
        return flag if value else f"--no-{flag[2:]}"
    if isinstance(value, list | tuple):
        return " ".join(_with_value(flag, item) for item in value)
    if value is None:
        return f"no {flag}"
    text = shlex.quote(str(value))
    return f"{flag}{'=' if text.startswith('-') else ' '}{text}"
