"""The names of terms as people type them: I(x^2) for I(x ** 2), b:a for a:b, [T.2.0] for [T.2]."""

import re
from collections.abc import Iterable, Iterator, Sequence

from betahat.errors import BetahatError
from betahat.formula.expressions import read_variable
from betahat.formula.tokens import MAX_LENGTH, Cursor

SIGNIFICANT = re.compile(r"\*\*|[^\s`]")
_VARIANTS = {"**": "^", '"': "'"}
# Marks that only a regular expression has, and a * that cannot be a product.
_REGULAR = re.compile(r"^\^|\$$|\\|\.\*")
_WILDCARD = re.compile(r"(?:^|[\[:])\*|\*(?:$|[\]:])")


def squeeze(letters: Iterable[str]) -> str:
    """A name's SIGNIFICANT letters, with one spelling for powers and one for quotes."""
    return "".join(_VARIANTS.get(letter, letter) for letter in letters)


def as_named(typed: object, names: Sequence[str]) -> str | None:
    """The one name that `typed` spells, or None."""
    if not isinstance(typed, str) or len(typed) > MAX_LENGTH:
        return None
    if typed in names:
        return typed
    wanted = _key(":".join(map(_respelled, _variables(typed))))
    found = [name for name in names if _key(name) == wanted]
    return found[0] if len(found) == 1 else None


def unordered(name: str) -> tuple[str, ...]:
    """A name's variables, sorted, which a:b and b:a share."""
    return tuple(sorted(_variables(name)))


def matching(pattern: str | re.Pattern[str], names: Sequence[str]) -> list[str]:
    """The names that a regular expression is found in, or that fit a pattern with * in it.

    Text that is neither, such as a mistyped name, matches nothing.
    """
    if isinstance(pattern, str) and not _REGULAR.search(pattern):
        if not _WILDCARD.search(pattern):
            return []
        pattern = "^" + ".*".join(map(re.escape, re.split(r"\*+", pattern))) + "$"
    try:
        return list(filter(re.compile(pattern).search, names))
    except re.error as error:
        raise BetahatError(f"{pattern!r:.200} is not a regular expression: {error}.") from None


def _variables(name: str) -> Iterator[str]:
    """The parts of a name between colons that are outside brackets and back-quotes."""
    depth, start, quoted = 0, 0, False
    for at, letter in enumerate(name):
        quoted ^= letter == "`"
        if not quoted:
            depth += (letter in "([{") - (letter in ")]}")
            if letter == ":" and depth <= 0:
                yield name[start:at]
                start = at + 1
    yield name[start:]


def _respelled(variable: str) -> str:
    """A variable as a fit names it, with any level after it kept."""
    cursor = Cursor(variable)
    try:
        return read_variable(cursor).name + variable[cursor.next.start :]
    except BetahatError:
        return variable


def _key(name: str) -> list[str]:
    squeezed = (squeeze(SIGNIFICANT.findall(variable)) for variable in _variables(name))
    return sorted(re.sub(r"(?<=\d)\.0\]$", "]", variable) for variable in squeezed)
