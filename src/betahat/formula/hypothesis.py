"""Linear hypotheses written as text, such as "a = b, 2*c - d = 1", as R beta = q.

Term names may hold any character, so there is no tokenizer: wherever an operand is due, the text
is matched against the names. A name spelled exactly wins over one that differs in spacing or
quotes, and then the longest wins.
"""

import re
from bisect import bisect_left
from collections.abc import Sequence
from itertools import pairwise
from math import isfinite
from typing import NoReturn

import numpy as np

from betahat.errors import suggestion
from betahat.formula.names import SIGNIFICANT, as_named, squeeze
from betahat.formula.tokens import MAX_DEPTH, NUMBER, QUOTED, check_text, refuse_at, unquote

MAX_RESTRICTIONS = 10_000

Linear = dict[int, float]  # coefficients by the position of the term
_CONSTANT = -1

_NUMBER, _QUOTED = re.compile(NUMBER), re.compile(QUOTED)
_SPACE, _BOUNDARY = re.compile(r"\s*+"), re.compile(r"\s*+(?:[-+*/^=,)<>!]|\Z)")


def parse_hypothesis(
    text: str, term_names: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, tuple[str, ...]]:
    """R (restrictions x terms), q, and each restriction spelled out. A bare side equals 0."""
    check_text(text, "hypothesis", "a = b, c = 0")
    restrictions = _Reader(text, term_names).restrictions()
    matrix, values = np.zeros((len(restrictions), len(term_names))), np.zeros(len(restrictions))
    spellings = []
    for row, form in enumerate(restrictions):
        values[row] = 0.0 - form.pop(_CONSTANT, 0.0)
        matrix[row, list(form)] = list(form.values())
        spellings.append(f"{_spell(form, term_names)} = {_numeral(values[row])}")
    return matrix, values, tuple(spellings)


def _numeral(value: float) -> str:
    return repr(float(value)).removesuffix(".0")


def _spell(form: Linear, names: Sequence[str]) -> str:
    summands = [
        f"{'-' if weight < 0 else '+'} {f'{_numeral(abs(weight))}*' * (abs(weight) != 1)}"
        + names[term]
        for term, weight in form.items()
    ]
    text = " ".join(summands)
    return text[2:] if text[0] == "+" else f"-{text[2:]}"


class TermFinder:
    """Finds the terms whose names the text has at a position."""

    def __init__(self, text: str, names: Sequence[str]) -> None:
        self._text = text
        letters = list(SIGNIFICANT.finditer(text))
        self._starts = [letter.start() for letter in letters]
        self._ends = [letter.end() for letter in letters]
        self._squeezed = squeeze(letter[0] for letter in letters)
        self._exact = {name: [term] for term, name in enumerate(names)}
        self._loose: dict[str, list[int]] = {}
        for term, name in enumerate(names):
            self._loose.setdefault(squeeze(SIGNIFICANT.findall(name)), []).append(term)
        self._exact_lengths = sorted({len(name) for name in self._exact} - {0}, reverse=True)
        self._loose_lengths = sorted({len(name) for name in self._loose} - {0}, reverse=True)

    def at(self, start: int) -> tuple[list[int], int]:
        """The terms that fit best, if any, and where the name ends."""
        text = self._text
        quoted = _QUOTED.match(text, start)
        if quoted and _BOUNDARY.match(text, quoted.end()):
            name = unquote(quoted[0])
            loose = self._loose.get(squeeze(SIGNIFICANT.findall(name)), [])
            return self._exact.get(name, loose), quoted.end()
        for length in self._exact_lengths:
            end = start + length
            if end <= len(text) and _BOUNDARY.match(text, end) and text[start:end] in self._exact:
                return self._exact[text[start:end]], end
        first = bisect_left(self._starts, start)
        for length in self._loose_lengths:
            name = self._squeezed[first : first + length]
            if len(name) == length and name in self._loose:
                end = self._ends[first + length - 1]
                end += text.startswith("`", end)
                if _BOUNDARY.match(text, end):
                    return self._loose[name], end
        return [], start


class _Reader:
    def __init__(self, text: str, names: Sequence[str]) -> None:
        self._text, self._names, self._position = text, names, 0
        self._finder = TermFinder(text, names)

    def restrictions(self) -> list[Linear]:
        """Forms that the hypothesis sets to zero."""
        found: list[Linear] = []
        while not found or self._accept(","):
            start = self._skip()
            sides = [self._sum(0)]
            while self._accept("==", "="):
                sides.append(self._sum(0))
            if self._skip() < len(self._text) and self._text[self._position] != ",":
                self._refuse(
                    "Expected +, -, *, /, = or a comma. A hypothesis is linear equations in the "
                    "terms, such as 'a = b, 2*c - d = 1'."
                )
            for left, right in pairwise(sides if len(sides) > 1 else [*sides, {}]):
                found.append(self._checked(_accumulate(dict(left), right, -1.0), start))
            if len(found) > MAX_RESTRICTIONS:
                self._refuse(f"A hypothesis may have up to {MAX_RESTRICTIONS:,} restrictions.")
        return found

    def _checked(self, form: Linear, start: int) -> Linear:
        if not all(map(isfinite, form.values())):
            self._refuse("The numbers in this restriction are too large.", start)
        form = {term: weight for term, weight in form.items() if weight}
        if form.keys() <= {_CONSTANT}:
            self._refuse(
                "This restriction involves no term. A term named by a number goes in "
                "`back-quotes`.",
                start,
            )
        return form

    def _sum(self, depth: int) -> Linear:
        if depth > MAX_DEPTH:
            self._refuse(f"The hypothesis is nested more than {MAX_DEPTH} deep.")
        total = self._product(depth)
        while sign := self._accept("+", "-"):
            _accumulate(total, self._product(depth), -1.0 if sign == "-" else 1.0)
        return total

    def _product(self, depth: int) -> Linear:
        form = self._operand(depth)
        above = below = 1.0
        while symbol := self._accept("**", "^", "*", "/"):
            place = self._position - len(symbol)
            other = self._operand(depth)
            if symbol == "*" and form.keys() <= {_CONSTANT}:
                form, other = other, form
            if symbol not in ("*", "/") or not other.keys() <= {_CONSTANT}:
                self._refuse(
                    "A hypothesis must be linear: terms can only be added, and multiplied or "
                    "divided by numbers. Write a / b = 2 as a = 2*b, and an interaction as a:b.",
                    place,
                )
            if symbol == "*":
                above *= other[_CONSTANT]
            else:
                below *= other[_CONSTANT]
            if not below or not isfinite(below):
                self._refuse("This divides by zero, or by too large a number.", place)
        return {term: weight * above / below for term, weight in form.items()}

    def _operand(self, depth: int) -> Linear:
        sign = 1.0
        while True:
            start = self._skip()
            terms, end = self._finder.at(start)
            number = _NUMBER.match(self._text, start)
            if terms and not _NUMBER.fullmatch(self._text[start:end].lstrip("+-")):
                if len(terms) > 1:
                    first, second = (self._names[term] for term in terms[:2])
                    self._refuse(f"This could be {first!r} or {second!r}. Spell it exactly.")
                self._position = end
                return {terms[0]: sign}
            if number:
                self._position = number.end()
                return {_CONSTANT: sign * float(number[0])}
            symbol = self._accept("+", "-", "(")
            if symbol == "(":
                form = self._sum(depth + 1)
                if not self._accept(")"):
                    self._refuse("Expected ')'.")
                return _accumulate({}, form, sign)
            if not symbol:
                return {self._respelled(): sign}
            sign = -sign if symbol == "-" else sign

    def _respelled(self) -> int:
        """The term that is typed here in another way, up to an operator outside its brackets."""
        written, depth = "", 0
        for letter in self._text[self._position : self._position + 200]:
            if depth <= 0 and letter in "+-*/=,)" and written.count("`") % 2 == 0:
                break
            depth += (letter in "([{") - (letter in ")]}")
            written += letter
        if not (name := written.strip().strip("`")):
            self._refuse("Expected a term or a number.")
        if (found := as_named(written, self._names) or as_named(name, self._names)) is None:
            self._refuse(f"{name!r} is not a term of the model. {suggestion(name, self._names)}")
        self._position += len(written)
        return self._names.index(found)

    def _skip(self) -> int:
        space = _SPACE.match(self._text, self._position)
        self._position = space.end() if space else self._position
        return self._position

    def _accept(self, *symbols: str) -> str:
        for symbol in symbols:
            if self._text.startswith(symbol, self._skip()):
                self._position += len(symbol)
                return symbol
        return ""

    def _refuse(self, message: str, position: int | None = None) -> NoReturn:
        refuse_at(self._text, self._position if position is None else position, message)


def _accumulate(total: Linear, form: Linear, sign: float) -> Linear:
    for term, weight in form.items():
        total[term] = total.get(term, 0.0) + sign * weight
    return total
