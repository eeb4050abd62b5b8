"""Names read well, are found as they were typed, and are never guessed into another model."""

import pickle
import re

import numpy as np
import pandas as pd
import pytest

import betahat as bh

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.uniform(1, 2, (60, 4)), columns=["y", "x", "z", "net sales"])
DATA["rep78"], DATA["half"] = np.resize([1, 2, 3, np.nan], 60), np.resize([0.5, 1, 1], 60)
FIT = bh.ols(
    "y ~ C(rep78) * x + I(x^2) + I(x > 1.5 & z > 1.5) + {z / 1e3} + z:`net sales` + C(half)", DATA
)


@pytest.mark.parametrize(
    ("typed", "name"),
    [
        ("I(x^2)", "I(x ** 2)"),
        ("C(rep78)[T.2.0]", "C(rep78)[T.2]"),
        ("x:C(rep78)[T.3]", "C(rep78)[T.3]:x"),
        ("I(x > 1.5 & z > 1.5)", "I((x > 1.5) & (z > 1.5))"),
        ("{z / 1e3}", "z / 1000.0"),
        ("`net sales`:z", "z:net sales"),
        ("C(half)[T.1]", "C(half)[T.1.0]"),
    ],
)
def test_a_term_is_found_as_it_was_typed(typed, name):
    assert name in list(FIT.coef.index)
    assert FIT.coef[typed] == FIT.tidy().loc[typed, "coef"] == FIT.coef[name]
    assert FIT.test(f"2 * {typed} = 1") == FIT.test(f"2 * {name} = 1")
    assert str(bh.table(FIT, terms=[typed], labels={typed: "It"})) == str(
        bh.table(FIT, terms=[name], labels={name: "It"})
    )


def test_a_table_has_one_row_for_a_product_in_either_order():
    first, second = (bh.ols(f"y ~ {term}", DATA) for term in ("x:z", "z:x"))
    assert str(bh.table([first, second])) == str(bh.table([first, first]))


def test_results_are_still_plain_pandas():
    plain = pd.Series(FIT.coef.to_dict(), name="coef")
    pd.testing.assert_series_equal(pickle.loads(pickle.dumps(FIT.coef)), plain)
    pd.testing.assert_series_equal(FIT.coef, plain)
    with pytest.raises(KeyError):
        FIT.coef["I(x^3)"]


@pytest.mark.parametrize(
    ("stata", "ours"),
    [
        ("L.x", "lag(x)"),
        ("l2.x", "lag(x, 2)"),
        ("F.x", "lead(x)"),
        ("D.x", "diff(x)"),
        ("i.rep78", "C(rep78)"),
        ("ib3.rep78", "C(rep78, Treatment(3))"),
        ("c.x", "x"),
    ],
)
def test_statas_operators_get_their_equivalents(stata, ours, tmp_path):
    DATA.to_csv(tmp_path / "data.csv", index=False)
    for data in (DATA, tmp_path / "data.csv"):
        with pytest.raises(bh.BetahatError, match=re.escape(f"is written {ours} here")):
            bh.ols(f"y ~ {stata}", data)
