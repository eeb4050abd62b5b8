"""A formula's text as tokens, and errors that point at a place in it."""

import math
import re
from typing import NamedTuple, NoReturn

from betahat.errors import BetahatError

MAX_LENGTH = 500_000  # characters
MAX_DEPTH = 64  # brackets and operations inside one another
# The rules of the language. A saved model keeps the edition that it was fitted under. Edition 1
# took x:x for x, skipped a stray +, could give a named reference a column, and made comparisons in
# float64 and UTC.
EDITION = 2

# A name holds letters, digits, dots, underscores and anything visible outside ASCII.
_LETTER = r"[^\s\x00-\x40\x5b-\x5e\x60\x7b-\x7f]"
_NAME = rf"\.?{_LETTER}(?:{_LETTER}|[0-9.])*+"
NUMBER = r"(?:[0-9]++(?:_[0-9]++)*+\.?[0-9]*+|\.[0-9]++)(?:[eE][+-]?[0-9]++)?+"
QUOTED = r"`(?:[^`]|``)*+`"
_TOKEN = re.compile(
    rf"(?P<name>{_NAME})|(?P<number>{NUMBER}(?!{_LETTER}))|(?P<quoted>{QUOTED})"
    r"""|(?P<string>"(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+')"""
    r"|(?P<symbol>\*\*|//|[<>=!]=|%in%|[-+*/:^~|&!%<>=,.()\[\]{}])|(?P<stray>\S)",
    re.DOTALL,
)
_BARE = re.compile(_NAME)
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\", "'": "'", '"': '"'}
WORDS = frozenset({"and", "or", "not", "in", "True", "False", "None", "TRUE", "FALSE", "np.pi"})


class Token(NamedTuple):
    kind: str  # "name", "number", "quoted", "string", "symbol" or "end"
    text: str
    start: int


def refuse_at(text: str, position: int, message: str) -> NoReturn:
    """Raise the message above the text, with a caret under the place."""
    start, stop = max(position - 50, 0), position + 30
    shown = "".join(letter if letter.isprintable() else " " for letter in text[start:stop])
    before, after = "..." * (start > 0), "..." * (stop < len(text))
    caret = " " * (len(before) + position - start)
    raise BetahatError(f"{message}\n    {before}{shown}{after}\n    {caret}^")


def check_text(text: object, what: str, example: str) -> None:
    if not isinstance(text, str):
        raise BetahatError(f"A {what} is text, such as {example!r}, not {type(text).__name__}.")
    if len(text) > MAX_LENGTH:
        raise BetahatError(
            f"The {what} has {len(text):,} characters, and the limit is {MAX_LENGTH:,}."
        )


def quote(column: str) -> str:
    """A column's name as a formula must spell it."""
    if _BARE.fullmatch(column) and column not in WORDS:
        return column
    return "`" + column.replace("`", "``") + "`"


def unquote(quoted: str) -> str:
    return quoted[1:-1].replace("``", "`")


def string_value(token: Token) -> str:
    return re.sub(r"\\(.)", lambda match: _ESCAPES.get(match[1], match[0]), token.text[1:-1])


class Cursor:
    """The tokens of one text, read from left to right."""

    def __init__(self, text: str, edition: int = EDITION) -> None:
        self.text, self.edition = text, edition
        self.tokens = [
            Token(match.lastgroup or "", match[0], match.start()) for match in _TOKEN.finditer(text)
        ]
        self.tokens.append(Token("end", "", len(text)))
        self.index = 0
        self.next = self.tokens[0]
        self.depth = 0

    def take(self) -> Token:
        token = self.next
        if token.kind != "end":
            self.index += 1
            self.next = self.tokens[self.index]
        return token

    def accept(self, symbol: str) -> bool:
        found = self.next.text == symbol
        if found:
            self.take()
        return found

    def expect(self, symbol: str) -> None:
        if not self.accept(symbol):
            self.unexpected(repr(symbol))

    def following(self) -> str:
        """The text of the token after the next."""
        return self.tokens[min(self.index + 1, len(self.tokens) - 1)].text

    @property
    def spaced(self) -> bool:
        """Whether white space follows the next token."""
        end = self.next.start + len(self.next.text)
        return self.text[end : end + 1].isspace()

    def refuse_gap(self) -> None:
        """Refuse a sign with nothing before it, which is what a shell leaves of a `name`."""
        if self.edition > 1:
            self.refuse(
                f"Something is missing before this {self.next.text}. A shell removes a "
                "`back-quoted` name from within double quotes, so put the formula in single quotes."
            )

    def descend(self) -> None:
        self.depth += 1
        self.check_depth(self.depth)

    def check_depth(self, depth: int) -> None:
        if depth > MAX_DEPTH:
            self.refuse(f"The formula is nested more than {MAX_DEPTH} deep.")

    def number(self) -> int | float:
        token = self.take()
        if len(token.text) > 400 or not math.isfinite(float(token.text)):
            self.refuse("This number is too large.", token)
        return int(token.text) if token.text.replace("_", "").isdigit() else float(token.text)

    def refuse(self, message: str, token: Token | None = None) -> NoReturn:
        refuse_at(self.text, (token or self.next).start, message)

    def unexpected(self, wanted: str, hint: str = "") -> NoReturn:
        token = self.next
        if token.kind == "end":
            self.refuse(f"The formula ends where {wanted} should follow.")
        if token.kind == "stray" and token.text in "`'\"":
            self.refuse("This quote is never closed.")
        if token.text == "#":
            hint = "Stata's a#b is a:b here, and a##b is a * b. Its c.x#c.x is I(x^2)."
        elif token.kind in ("name", "number", "stray"):
            hint = "A column name with spaces, symbols or a leading digit goes in `back-quotes`."
        self.refuse(f"Expected {wanted}, not {token.text[:40]!r}. {hint}".rstrip())
