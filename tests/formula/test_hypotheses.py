"""Hypotheses in text become the right linear restrictions."""

import random
import re

import numpy as np
import pytest

from betahat.errors import BetahatError
from betahat.formula.hypothesis import parse_hypothesis

NAMES = [
    *["Intercept", "a", "b", "ab", "a:b", "a-b", "km", "km/h", "net sales", "2019", "2020q1"],
    *["I(2 * x ** 2)", "poly(x, 2)[1]", "C(g, Treatment('u'))[T.a = b, c]", "log(`net sales`)"],
    *["city[T.New York]", "city[T.NewYork]", "net sales:a"],
]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("a", [({"a": 1}, 0)]),
        ("a = b, 2*ab - a:b == 1", [({"a": 1, "b": -1}, 0), ({"ab": 2, "a:b": -1}, 1)]),
        ("a = b = 3", [({"a": 1, "b": -1}, 0), ({"b": 1}, 3)]),
        ("-(a + 3*b)/4 + 1 = a*2 - -1e-1", [({"a": -2.25, "b": -0.75}, -0.9)]),
        ("a - b, a-b, `a`-`b`", [({"a": 1, "b": -1}, 0), ({"a-b": 1}, 0), ({"a": 1, "b": -1}, 0)]),
        ("km/h = km/2", [({"km/h": 1, "km": -0.5}, 0)]),
        ("`2019` + 2020q1 = 2019", [({"2019": 1, "2020q1": 1}, 2019)]),
        ("I(2*x^2)=poly(x,2)[1]", [({NAMES[11]: 1, NAMES[12]: -1}, 0)]),
        ('C(g,Treatment("u"))[T.a = b, c], `I(2*x^2)`', [({NAMES[13]: 1}, 0), ({NAMES[11]: 1}, 0)]),
        ("log(`net sales`) = `net sales`:a", [({NAMES[14]: 1, "net sales:a": -1}, 0)]),
        ("net sales + city[T.New York]", [({"net sales": 1, "city[T.New York]": 1}, 0)]),
    ],
)
def test_restrictions(text, wanted):
    matrix, values, _ = parse_hypothesis(text, NAMES)
    assert matrix.tolist() == [[row.get(name, 0) for name in NAMES] for row, _ in wanted]
    assert values.tolist() == [value for _, value in wanted]


def test_spellings():
    spellings = parse_hypothesis("a=b, 1 = 2*ab-I(2*x^2)/4", NAMES)[2]
    assert spellings == ("a - b = 0", "-2*ab + 0.25*I(2 * x ** 2) = -1")


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("a = §intercept", "Did you mean 'Intercept'?"),
        ("§poly(x, 2)[3] = 0", "'poly(x, 2)[3]' is not a term"),
        ("a §* b = 0", "must be linear"),
        ("a §/ b = 2", "must be linear"),
        ("a§^2", "must be linear"),
        ("a §> 0", "linear equations"),
        ("2 §a", "linear equations"),
        ("a §/ 0", "divides by zero"),
        ("b, §a = a", "involves no term"),
        ("§a = 1e999", "too large"),
        ("§city[T.New  York]", "Spell it exactly"),
        ("a = §", "Expected a term"),
        ("§", "Expected a term"),
        ("(a§", "Expected ')'"),
    ],
)
def test_errors_point_at_the_place(marked, message):
    with pytest.raises(BetahatError, match=re.escape(message)) as caught:
        parse_hypothesis(marked.replace("§", ""), NAMES)
    assert str(caught.value).splitlines()[-1] == " " * (4 + marked.index("§")) + "^"


def test_limits():
    for text, message in (("(" * 5_000 + "a", "nested"), ("a," * 20_000 + "a", "restrictions")):
        with pytest.raises(BetahatError, match=message):
            parse_hypothesis(text, NAMES)


def test_any_text_gives_restrictions_or_a_refusal():
    rng, read = random.Random(0), 0
    pieces = NAMES + [*"+-*/=,()`^ 012.e\0", "**", "1e308", "1e-320"] * 2
    for _ in range(5_000):
        text = "".join(rng.choices(pieces, k=rng.randrange(1, 7)))
        try:
            matrix, values, spellings = parse_hypothesis(text, NAMES)
        except BetahatError:
            continue
        read += 1
        assert np.isfinite(matrix).all() and np.isfinite(values).all() and matrix.any(axis=1).all()
        assert len(spellings) == len(values)
    assert read > 200
