"""Any text gives a design or a BetahatError that says where and why."""

import random
import re

import numpy as np
import pandas as pd
import pytest
from formula_tools import Table, block_of, designed, encoded

from betahat.errors import BetahatError
from betahat.formula import parse, restore

pytestmark = pytest.mark.filterwarnings("error")
DATA = pd.DataFrame(
    {
        "y": [1.0, 2, 4, 3, 9, 5],
        "x": [0.0, -1, np.nan, 3, 1e200, 7],
        "k": [1, 2, 3, 4, 5, 6],
        "b": [True, False] * 3,
        "g": ["a", "b", None, "a", "c", "b"],
        "power": ["1", "2.5", None, "3", "see note", "?"],
        "digits": list("123456"),
        "d": np.arange(6).astype("M8[D]"),
        "log(k)": np.ones(6),
    }
)


@pytest.mark.parametrize(
    ("marked", "message"),
    [
        ("y ~ age + age§**2", "write I(age^2)"),
        ("y ~ log(x)§^3", "write I(log(x)^3)"),
        ("y ~ (a + b)^§0.5", "whole number"),
        ("y ~ x +§", "ends where a column"),
        ("y ~ log(x§", "ends where ')'"),
        ("y ~ net §sales", "back-quotes"),
        ("y ~ §2020q1", "back-quotes"),
        ("y ~ §`x", "never closed"),
        ("y ~ x / §100", "I(x / 100)"),
        ("y ~ x §> 1", "inside I()"),
        ("y §/ n ~ x", "inside I()"),
        ("§x + z", "needs a response"),
        ("§", "needs a response"),
        ("y ~ (x - §1)", "I(x - 1)"),
        ("y ~ §lgo(x)", "The functions are: abs, arccos"),
        ("y ~ §np.sqtr(x)", "Did you mean 'sqrt'?"),
        ("y ~ §logit(x)", "no Python. The functions are"),
        ("y ~ §relevel(g, 'b')", "C(g, Treatment('b'))"),
        ("y ~ a§##b", "a * b"),
        ("y ~ §cut(x, 4)", "rising list"),
        ("y ~ §cut(x, [0, 1, 2], labels=['a'])", "each of the 2 intervals"),
        ("y ~ §i(t, -1)", "named reference"),
        ("y ~ §i(t, ref=[1, 1])", "each level once"),
        ("y ~ §month(d + 1)", "column of dates"),
        ("y ~ I(§__import__('os'))", "run no Python"),
        ("y ~ §log(x, 2)", "do not fit log(x)"),
        ("y ~ §poly(x, n)", "written out as a constant"),
        ("y ~ §poly(x, 10000000)", "from 1 to 30"),
        ("y ~ §bs(x, df=2)", "from 3 to"),
        ("y ~ §C(g, Helmert)", "The contrasts are"),
        ("y ~ §C(g, levels=['a', 'a'])", "each level once"),
        ("y ~ I(x * §1e999)", "too large"),
        ("y ~ x | log§(f)", "Effects are plain columns"),
        ("y ~ x | f§:g", "combined by ^"),
        ("y ~ x | f | g§", "The parts of a formula"),
        ("y ~ x | e ~ z §| f", "The parts of a formula"),
        ("y ~ x | e ~ §.", "only among the regressors"),
    ],
)
def test_syntax_errors_point_at_the_place(marked, message):
    with pytest.raises(BetahatError, match=re.escape(message)) as caught:
        parse(marked.replace("§", ""))
    assert str(caught.value).splitlines()[-1] == " " * (4 + marked.index("§")) + "^"


@pytest.mark.parametrize(
    ("formula", "roles", "message"),
    [
        ("power ~ x", {}, "'power'.*the response.*'see note' in row 4"),
        ("y ~ log(power)", {}, "'power'.*'see note' in row 4"),
        ("y ~ I(power > 2)", {}, "'see note' in row 4"),
        ("y ~ x", {"weights": "power"}, "weights=.*'see note' in row 4"),
        ("y ~ x", {"frequency": "d"}, "'d' holds dates"),
        ("digits ~ x", {}, "Convert the column"),
        ("y ~ d", {}, r"days\(d\)"),
        ("y ~ days(k)", {}, "'k' holds numbers"),
        ("y ~ I(k == 'a')", {}, "'a' is not a number"),
        ("y ~ I(d > 3)", {}, "3 is not a date"),
        ("y ~ I(g == k + 1)", {}, "text cannot be compared"),
        ("y ~ log(poly(k, 2))", {}, "several columns"),
        ("C(g) ~ x", {}, "several columns"),
        ("y ~ x:offset(k)", {}, "stand alone"),
        ("y ~ 0", {}, "no terms"),
        ("y ~ x | x ~ k", {}, "both exogenous and endogenous"),
        ("y ~ log(k) + `log(k)`", {}, "Rename the column"),
        ("y ~ C(log(x))", {}, "undefined in row 0"),
    ],
)
def test_columns_of_the_wrong_kind(formula, roles, message):
    with pytest.raises(BetahatError, match=message):
        encoded(designed(formula, DATA, size=2, **roles), DATA)


def test_new_data_is_checked():
    design = designed("y ~ x + g + days(d)", DATA).for_prediction()
    design.check(Table({"x": [True], "g": [7], "d": ["2020-01-01"]}))
    with pytest.raises(BetahatError, match=r"'x'.*'n/a' in row 1"):
        design.check(Table({"x": ["1", "n/a"], "g": ["a", "a"], "d": DATA.d[:2]}))


def names(count, joint):
    return joint.join(f"x{index}" for index in range(count))


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ("x + " * 200_000 + "x", "characters"),
        ("(" * 5_000 + "x" + ")" * 5_000, "nested"),
        ("log(" * 5_000 + "x" + ")" * 5_000, "nested"),
        ("I(" + "-" * 5_000 + "x)", "nested"),
        ("I(" + "x^" * 5_000 + "x)", "nested"),
        ("I(" + "(" * 40 + "x" + "*x+x>x&x|x)" * 40 + ")", "nested"),
        (names(60, "*"), "10,000 terms"),
        (f"({names(60, '+')})^99999999", "10,000 terms"),
        (f"({names(1_000, '+')})^2", "products of terms"),
        (names(5_000, ":"), "32 variables"),
    ],
    ids=range(10),
)
def test_limits_on_text(terms, message):
    with pytest.raises(BetahatError, match=message):
        parse(f"y ~ {terms}")


def test_limits_on_columns():
    with pytest.raises(BetahatError, match="10,000 columns"):
        designed("y ~ bs(x, df=900):bs(y, df=900):bs(k, df=900)", DATA)
    with pytest.raises(BetahatError, match="too many factors"):
        designed(f"y ~ {names(30, ':')}", {"y": [1]} | {f"x{index}": ["a"] for index in range(30)})


def test_long_formulas_work():
    data = {f"x{index}": [1.0] for index in range(5_000)}
    assert len(parse(f"y ~ {names(5_000, ' + ')}").regressors) == 5_001
    assert block_of(f"x0 ~ I({names(5_000, ' + ')})", data).strips[0].high == 5_000


def test_token_soup():
    rng = random.Random(0)
    words = (
        "y x g d 0 1 2 .5 1e400 ~ | + - * / : ^ ** ( ( ) ) [ ] { } , . = == < & ! ` ' \" \\ %in% "
    )
    words += "log( I( C( poly( bs( Q( offset( Treatment( Sum df= not in and None True é \0 \ud800"
    for _ in range(6_000):
        pieces = rng.choices(words.split(" "), k=rng.randrange(1, 9))
        try:
            assert parse(rng.choice(["", "y ~ ", "y ~ I("]) + rng.choice(["", " "]).join(pieces))
        except BetahatError as error:
            assert str(error).endswith("^")


SHAPES = [
    *(f"{{}} {by} {{}}" for by in ("+", "-", "*", "/", "^", "//", "%", "<", "==", "&", "|", "or")),
    *(f"{name}({{}})" for name in ("", "log", "abs", "round", "days", "center", "scale", "I", "C")),
    *["-{}", "({})", "not {}", "~{}", "{} in {}", "where({},{},{})", "clip({},{},{})", "C({},{})"],
    *["scale({},{},{})", "poly({},{})", "bs({},{})", "cr({},{})", "cr({},knots={})", "offset({})"],
    *["C({},levels={})", "Treatment({})"],
]
LEAVES = [
    *"xykb" * 4,
    *"gd0134",
    "-2",
    ".5",
    "1e300",
    "'a'",
    "'1970-01-03'",
    "[2,3]",
    "True",
    "None",
]


def random_expression(rng, depth):
    if depth == 0:
        return rng.choice(LEAVES)
    return rng.choice(SHAPES).format(*(random_expression(rng, rng.randrange(depth)) for _ in "abc"))


def test_random_expressions_evaluate_or_are_refused():
    rng, evaluated = random.Random(1), 0
    for _ in range(2_500):
        text = "y ~ {" + random_expression(rng, 3) + "}"
        try:
            design = designed(text, DATA)
            block = encoded(design, DATA)
        except BetahatError:
            continue
        evaluated += 1
        assert restore(design.to_dict()) == design
        for high, low in block.strips:
            assert high.shape == (6, 1) and (low is None or np.isfinite(low).all()), text
            assert not np.isnan(np.delete(high, 2) * 1.0).any(), text
        # The canonical spelling is an identity, so it must mean what the original does.
        spelled = "y ~ {" + list(parse(text).variables)[-1] + "}"
        again = encoded(designed(spelled, DATA), DATA)
        for ours, theirs in zip(block.strips, again.strips, strict=True):
            np.testing.assert_array_equal(ours.high, theirs.high, text)
    assert evaluated > 600


@pytest.mark.parametrize(
    "terms", ["x*x", "x + x:x", "x*z*x", "x:z:x", "x*(x + z)", "x/x", "1 | z ~ x*x"]
)
def test_a_square_that_would_vanish_is_refused(terms):
    with pytest.raises(BetahatError, match=r"write I\(x\^2\)"):
        parse(f"y ~ {terms}")


@pytest.mark.parametrize(
    "terms",
    ["+ z", "x +  + z", "x -  + z", "x +  - 1", "( + z):x", "I(x *  + z)", "1 | x ~  + z"],
)
def test_what_a_shell_leaves_of_a_back_quoted_name_is_refused(terms):
    with pytest.raises(BetahatError, match="single quotes"):
        parse(f"y ~ {terms}")


def test_sums_and_the_dot_may_still_be_crossed_with_their_own_variables():
    assert parse("y ~ (x + z)*(x + z)").regressors == parse("y ~ (x + z)^2").regressors
    assert parse("y ~ x * .").with_dot(["x", "z"]).regressors == parse("y ~ x * z").regressors
