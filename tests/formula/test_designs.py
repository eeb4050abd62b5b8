"""The parts of a formula reach the right places, and designs can be saved, compared and cut."""

import json
import random

import numpy as np
import pandas as pd
import pytest
from formula_tools import Table, block_of, dense, designed, encoded

from betahat.data.design import Roles
from betahat.errors import BetahatError
from betahat.formula import bind, from_columns, narrow, parse, restore

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(
    {name: RNG.uniform(1, 2, 60) for name in "ywxzv"}
    | {name: RNG.choice(list("abc"), 60) for name in "fgh"}
)


def test_roles_and_order():
    formula = "y + v ~ 0 + w + g | f + f^h | x + x:g ~ z + z:g + h"
    design = designed(formula, DATA, weights="v", cluster=("h",), time="w")
    structure = design.structure
    assert parse(formula).columns == ("y", "v", "w", "g", "x", "z", "h", "f")
    assert structure.numerics == ("Intercept", "w", "x", "z", "y", "v")
    assert structure.response_names == ("y", "v") and structure.intercept
    assert [factor.name for factor in structure.factors] == ["g", "h"]
    assert [part.role[0] for part in structure.parts] == list("rrreeiii")
    assert list(dense(design, DATA))[4:] == [
        *["x", "x:g[T.b]", "x:g[T.c]"],
        *["z", "h[T.b]", "h[T.c]", "z:g[T.b]", "z:g[T.c]"],
    ]
    block = encoded(design, DATA)
    assert design.effects == ("f", "f^h") and list(block.labels) == ["f", "f^h", "h"]
    assert (block.weights == DATA.v).all() and (block.time == DATA.w).all()

    predicting = design.for_prediction()
    block = encoded(predicting, DATA[["w", "x", "g", "f", "h"]])
    assert predicting.structure == structure and list(block.labels) == ["f", "f^h"]
    assert len(block.strips) == 2 and len(block.factors) == 1 and block.weights is None


def test_dot_is_what_has_no_other_role():
    design = designed("log(y) ~ . | f | x ~ z", DATA, weights="w", cluster=("h",))
    assert [part.term for part in design.structure.parts] == ["Intercept", "v", "g", "x", "z"]
    assert designed("y ~ . - w - x - z - f - h", DATA).request.names == ("y", "v", "g")


def test_factors():
    data = DATA.assign(
        g=DATA.g.astype("category"), b=DATA.x > 1.5, d=np.arange(60).astype("M8[D]"), k=2**53 + 1
    )
    design = designed("y ~ f + g + b + C(b) + C(d) + C(k)", data)
    factors = design.structure.factors
    assert [factor.implicit for factor in factors] == [True, False, False, False, False]
    assert design.structure.numerics == ("Intercept", "b", "y")
    assert encoded(design, data).factors[-1].levels.tolist() == [2**53 + 1]
    labels = block_of("y ~ C(y > 1)", {"y": [2, np.nan, 0]}).factors[0]
    assert labels.codes.tolist() == [1, -1, 0] and labels.levels.tolist() == [False, True]


@pytest.mark.parametrize("intercept", [True, False])
def test_any_strings_name_columns(intercept):
    names = ["", "`", "a``b", "0", ".", "x + z", "True", "in", "line\nbreak", "größe", "Intercept"]
    data = {name: [float(index)] for index, name in enumerate([*names, "~"])}
    design = bind(from_columns(names, ["~"], intercept), Table(data), Roles())
    wanted = ["Intercept", *names[:-1], "`Intercept`"] if intercept else names
    assert list(dense(design, data)) == wanted
    assert [strip.high.item() for strip in encoded(design, data).strips] == list(range(12))
    assert restore(design.to_dict()) == design


def test_columns_have_no_limit_on_length():
    names = [f"{'long' * 50}{index}" for index in range(3_000)]
    source = Table(pd.DataFrame(np.ones((1, 3_001)), columns=[*names, "y"]))
    design = bind(from_columns(names, ["y"], True), source, Roles())
    assert restore(design.to_dict()).structure.numerics == ("Intercept", *names, "y")
    with pytest.raises(BetahatError, match="named 'a'"):
        from_columns(["a", "a"], ["y"], True)


SAVED = "y ~ . + scale(x):poly(w, 3) + bs(z, df=5) + cr(v, 3, constraints='center') + offset(w) | f"


def test_saving_keeps_every_bit():
    design = designed(SAVED, DATA, weights="w", cluster=("h",))
    for original in (design, design.for_prediction(), design.with_roles(Roles(time="x"))):
        restored = restore(json.loads(json.dumps(original.to_dict(), allow_nan=False)))
        assert restored == original and hash(restored) == hash(original)
        assert restored.request == original.request and restored.structure == original.structure
        pairs = zip(encoded(original, DATA).strips, encoded(restored, DATA).strips, strict=True)
        for ours, theirs in pairs:
            np.testing.assert_equal(tuple(ours), tuple(theirs))


@pytest.mark.filterwarnings("error")
def test_damaged_dictionaries_are_refused_or_harmless():
    text, rng, refused = (
        json.dumps(designed(SAVED, DATA, cluster=("h",)).to_dict()),
        random.Random(0),
        0,
    )
    junk = [None, True, 3, 0.0, -1e308, float("nan"), "y ~ eval(x)", "date", [], [[]], {}, {"x": 1}]
    for _ in range(600):
        saved = holder = json.loads(text)
        while True:
            key = rng.choice(list(holder) if isinstance(holder, dict) else range(len(holder)))
            if not (holder[key] and isinstance(holder[key], dict | list)) or rng.random() < 0.2:
                break
            holder = holder[key]
        holder[key] = rng.choice(junk)
        if rng.random() < 0.1:
            del holder[key]
        try:
            assert encoded(restore(saved).for_prediction(), DATA).size == 60
        except BetahatError:
            refused += 1
    assert refused > 450


def test_equality_is_by_meaning():
    design = designed("y ~ x*g + I(w^2)", DATA)
    same = designed("y~1+x+g+I(w ** 2)+x:g", DATA[:9].astype({"g": "category", "x": bool}))
    assert design == same
    assert design != designed("y ~ x*g + I(w^2)", DATA.assign(g=1))
    assert design != designed("y ~ x*g + I(w^2)", DATA, weights="v")
    assert design != designed("y ~ x*g + I(w^2) + offset(v)", DATA)
    assert designed("y ~ center(x)", DATA) != designed("y ~ center(x)", DATA[:9])


def test_narrowing_keeps_state_and_names():
    design = designed("y + v ~ x*w*g + poly(z, 2)", DATA, weights="v")
    narrowed = narrow(design, parse("v ~ 0 + poly(z,2) + w:x + g"))
    assert narrowed == designed("v ~ 0 + poly(z, 2) + w:x + g", DATA, weights="v")
    assert set(narrowed.structure.numerics) < set(design.structure.numerics)
    assert narrow(design, parse("y ~ . - w")) == designed("y ~ x + g", DATA, weights="v")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("y ~ log(z) + offset(v)", r"'log\(z\)' is not a variable.*'log\(x\)'"),
        ("y ~ w:log(x) + offset(v)", "is not a column"),
        ("y ~ w", "offsets"),
        ("w ~ log(x) + offset(v)", "offsets"),
        ("y ~ w + offset(v) | f", "effects"),
    ],
)
def test_narrowing_refuses_what_the_design_lacks(formula, message):
    with pytest.raises(BetahatError, match=message):
        narrow(designed("y ~ w + log(x) + offset(v)", DATA), parse(formula))
