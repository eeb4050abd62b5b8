"""Names, order and values of columns are formulaic's."""

import random

import formulaic
import numpy as np
import pandas as pd
import pytest
from formula_tools import dense, designed

from betahat.errors import BetahatError


def make_data(seed, rows=120):
    rng = np.random.default_rng(seed)
    numbers = {name: rng.uniform(0.5, 3, rows) for name in ("y", "x", "z", "a b", "class")}
    texts = {"g": list("bac"), "h": list("uv"), "j": list("pqr"), "m": list("st")}
    labels = {name: rng.choice(levels, rows) for name, levels in texts.items()}
    return pd.DataFrame(numbers | labels | {"k": rng.integers(1, 13, rows)})


DATA, NEW = make_data(0), make_data(1).assign(x=np.linspace(0, 4, 120))


def assert_same(ours, theirs):
    assert list(ours.columns) == list(theirs.columns)
    np.testing.assert_allclose(ours, np.asarray(theirs, float), rtol=1e-11, atol=1e-13)


@pytest.mark.parametrize(
    "terms",
    [
        *["x + z", "x*g", "0 + g + h", "g + h - 1", "-1 + x", "x + 0 + 1", "x - 0", "1", "x + -z"],
        *["g:h", "0 + g:h", "g/x", "x %in% g", "(x + z)/g", "x:g + g:x:h", "(1 + x):z"],
        *["(x + z + g)^2", "(x + z + g + h)**3 - x:z", "x - (z - x)", "g*h*j*m", "g:h:j", "."],
        *[". - x + log(x)", "`a b`*`class`", "log(`a b`)", "Q('a b')", "{x + 1}", "np.log(x)"],
        *["I(1/x)", "I(1e3*x) + I(1e-7*z)", "I(-x**2)", "I((x+z)*(x-(z-1)))", "I(x**-1)"],
        *["I(x**z**.5)", "I((x**z)**2)", "I(x*-z)", "I((-x)**2)", "I(k//3) + I(k%3)", "I(x>1.5)"],
        *['I(g=="a")', "I((x>1)&(z<2)|(k==3))", "I(~(x>1))", "np.where(x>1,x,z)", "exp(x)*h"],
        *["np.maximum(x, z)", "np.clip(x, 1, 2)", "np.power(x, 2)", "np.round(x, 1)", "I(np.pi*x)"],
        *["C(k)", "C(x > 1)", "C(k // 4)", 'C(g, Treatment("b"))', "C(k, Treatment(reference=3))"],
        *['C(g, contr.treatment(base="c"))*x', "C(g, contr.sum)*C(h, Sum)", "0 + C(g, Sum)"],
        *['C(g, levels=["c", "a", "b"])', "center(x)*scale(z)", "scale(x, ddof=0)"],
        *["scale(x, center=False)", "scale(x, center=2, scale=3)", "I(center(x)**2)"],
        *["center(log(x) * scale(z))", "poly(x, 3)*g", "poly(x, 3, raw=True)", "poly(k, 6)"],
        *["poly(x, 2):poly(z, 3)", "poly(z, 2):g:poly(x, 2)", "bs(x)", "bs(x, df=7)", "bs(k, 9)"],
        *["bs(x, df=5, degree=1)", "bs(x, df=4, degree=0)", "bs(x, knots=[1, 2], degree=2)"],
        *["bs(x, df=5, include_intercept=True)*h", "0 + bs(x, df=5, include_intercept=True)"],
        *["cr(x, df=3)", "cr(x, df=6)", "cr(k, df=4)", "cr(x, knots=[2, 1])", "bs(scale(x), df=5)"],
        *["cr(x, df=4, constraints='center')", "cr(x, df=4, lower_bound=1, upper_bound=2.5)"],
    ],
)
def test_columns(terms):
    ours = dense(designed(f"y ~ {terms}", DATA, size=37), DATA)
    assert_same(ours, formulaic.model_matrix(f"y ~ {terms}", DATA).rhs)


@pytest.mark.parametrize(
    "terms",
    [
        "scale(x) + poly(x, 4) + cr(x, df=5) + cr(x, df=3, constraints='center')",
        *(
            f"{spline}(x, df=5, extrapolation='{rule}'{bounds})"
            for spline in ("bs", "cr")
            for rule in ("extend", "clip", "zero")
            for bounds in ("", ", lower_bound=1, upper_bound=2.5")
        ),
    ],
)
def test_new_rows_use_the_learnt_state(terms):
    ours = dense(designed(f"y ~ {terms}", DATA).for_prediction(), NEW.drop(columns="y"))
    assert_same(ours, formulaic.model_matrix(terms, DATA).model_spec.get_model_matrix(NEW))


def random_terms(rng, depth):
    if depth == 0 or rng.random() < 0.15:
        return rng.choice(["x", "z", "g", "h", "j", "C(m, Sum)", "poly(z, 2)", "log(x)"])
    left, right = random_terms(rng, depth - 1), random_terms(rng, depth - 1)
    shapes = ["{} + {}", "({} + {})", "{}:{}", "{}*{}", "{}/{}", "({} + {} + k + m)^2", "{} - {}"]
    return rng.choices(shapes, [3, 3, 4, 2, 1, 0.3, 0.5])[0].format(left, right)


def test_random_formulas():
    rng, compared = random.Random(0), 0
    for _ in range(180):
        formula = f"y ~ {rng.choice(['', '0 + '])}{random_terms(rng, rng.choice([2, 3]))} + `a b`"
        try:
            theirs = formulaic.model_matrix(formula, DATA).rhs
        except TypeError:  # formulaic cannot nest within nothing, as in (x - x)/g
            continue
        try:
            design = designed(formula, DATA)
        except BetahatError as refusal:
            assert "crossed with itself" in str(refusal)
            continue
        assert_same(dense(design, DATA), theirs)
        compared += 1
    assert compared > 110
