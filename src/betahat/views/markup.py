"""Text from the data, kept as text in HTML, Markdown and LaTeX."""

import html
import re
from collections.abc import Callable, Sequence
from typing import Any, Self

from betahat.views.text import visible

# Notebooks typeset whatever stands between dollars or \( and \), except under these classes.
NO_MATHJAX = "tex2jax_ignore mathjax_ignore"

_MARKDOWN = re.compile(r"[\\`*_\[\]<>|$~&#!@]|:(?=//|\w+:)|(?<=www)\.")
_LATEX = str.maketrans(
    {letter: "\\" + letter for letter in "&%$#_{}"}
    | {letter: "{" + letter + "}" for letter in "[]*"}  # after \\, these would be its arguments
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
    }
)


class Name(str):
    """A piece of a sentence that comes from the data."""


class Latex(str):
    """A label that goes into LaTeX as it is written. Other formats show `text`, if it is given."""

    source: str

    def __new__(cls, source: str, text: str | None = None) -> Self:
        label = super().__new__(cls, source if text is None else text)
        label.source = str(source)
        return label


def joined(labels: Sequence[str], separator: str) -> str:
    """As `separator.join`, with any LaTeX among the labels kept."""
    return Latex(separator.join(map(to_latex, labels)), separator.join(labels))


def to_html(text: object) -> str:
    """Text escaped for an element. Each $ or \\ gets a span, so that MathJax cannot pair them."""
    return re.sub(r"[$\\]", r"<span>\g<0></span>", html.escape(visible(text)))


def to_markdown(text: object) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", visible(text))


def to_latex(text: object) -> str:
    if isinstance(text, Latex):
        return text.source
    return visible(text).translate(_LATEX).replace("--", "-{}-")


def latex_number(text: str) -> str:
    """A formatted number, for math mode."""
    text = re.sub(r"e([+-]\d+)", lambda power: rf" \times 10^{{{int(power[1])}}}", text)
    text = re.sub(r",(?=\d)", "{,}", text)
    return text.replace("inf", r"\infty").replace("NaN", r"\mathrm{NaN}")


class Shown(str):
    """A string that the prompt prints without quotes, and a notebook shows as HTML."""

    _html: Callable[[], str]

    def __new__(cls, text: str, html: Callable[[], str]) -> Self:
        shown = super().__new__(cls, text)
        shown._html = html
        return shown

    def __repr__(self) -> str:
        return str(self)

    def __reduce__(self) -> tuple[Any, ...]:
        return str, (str(self),)

    def _repr_html_(self) -> str:
        return f'<div class="betahat {NO_MATHJAX}">{self._html()}</div>'
