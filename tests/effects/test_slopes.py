"""Absorbed slopes equal explicit dummies times their variables."""

import flint
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from textbook import panel

import betahat as bh
from betahat.numerics import tuning

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

MODELS = {
    "unit[year]": "C(unit) * year",
    "unit[year] + period": "C(unit) * year + C(period)",
    "unit[year, I(year^2)] + wave": "C(unit) * (year + I(year^2)) + C(wave)",
    "unit + state[b] + wave[year]": "C(unit) + state * b + C(wave) * year",
    "unit[b] + state[year] + g^period": "C(unit) * b + state * year + g * C(period)",
}


def table(seed=0):
    data = panel(seed).dropna().assign(year=lambda d: 2001 + d.period)
    data.loc[data.unit == 5, ["year", "period"]] = 2003, 2  # no slope can be found for it
    return data[(data.unit != 7) | (data.period < 2)]  # and this one is fitted exactly


@pytest.mark.parametrize("dense", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"weights": "w", "frequency": "n", "vcov": "HC1"}], ids=str
)
@pytest.mark.parametrize("effects", MODELS)
def test_equal_to_dummies(effects, options, dense, monkeypatch, tmp_path):
    monkeypatch.setattr(tuning, "DENSE_EFFECTS", 1000 * dense)
    monkeypatch.setattr(tuning, "COMPILED_CELLS", 1e18 if dense else 0)
    data = table()
    parts = iter([data[:60], data[60:]]) if dense else data
    fit = bh.ols(f"y ~ a + x | {effects}", parts, singletons="keep", **options)
    want = bh.ols(f"y ~ a + x + {MODELS[effects]}", data, **options)
    assert (fit.nobs, fit.df_resid) == (want.nobs, want.df_resid) and fit.digits >= 11
    assert_allclose(fit.tidy(), want.tidy().loc[["a", "x"]], 1e-9)
    assert fit.r2 == pytest.approx(want.r2, rel=1e-12)
    fit.save(tmp_path / "fit.json")
    loaded, new = bh.load(tmp_path / "fit.json"), data.assign(b=data.b + 1, year=data.year + 0.5)
    assert loaded.summary() == fit.summary()
    for rows in (data, new):
        assert_allclose(loaded.predict(rows), want.predict(rows), 1e-8, 1e-8)


def test_the_effects_hold_each_levels_line():
    data = table()
    fit = bh.ols("y ~ a | unit[year]", data)
    assert list(fit.effects) == ["unit", "unit[year]"] and np.isnan(fit.effects["unit[year]"][5])
    own = data[data.unit == 3]
    line = np.polyfit(own.year - 2000, own.y - fit.coef["a"] * own.a, 1)
    assert fit.effects["unit[year]"][3] == pytest.approx(line[0])
    assert fit.effects["unit"][3] == pytest.approx(line[1] - 2000 * line[0])
    assert_allclose(fit.residuals(), data.y - fit.fitted(), atol=1e-12)


@pytest.mark.parametrize("origin", [2000, 1.7e9])
def test_digits_hold_beside_calendar_time_and_steep_trends(origin):
    data = panel(1, 12, 7).dropna()
    data["t"] = origin + data.period * 1.1
    data["y"] += 1e7 * np.cos(data.unit) * data.period * 1.1
    data["a"] += 1e5 * np.sin(data.unit) * data.period * 1.1
    fit = bh.ols("y ~ a | unit[t] + g", data)
    units, groups = (pd.get_dummies(data[name]).to_numpy(float) for name in ("unit", "g"))
    columns = np.column_stack([data.a, units, units * data[["t"]].values, groups[:, 1:], data.y])
    rows = [[flint.fmpq(*value.as_integer_ratio()) for value in row] for row in columns.tolist()]
    X, y = (flint.fmpq_mat([row[part] for row in rows]) for part in (slice(-1), slice(-1, None)))
    want = float((X.transpose() * X).solve(X.transpose() * y)[0, 0])
    assert fit.digits >= 11
    assert abs(fit.coef["a"] - want) <= 10.0**-fit.digits * (abs(want) + fit.se["a"])


def test_a_term_that_the_slopes_span_is_aliased_and_missing_variables_are_counted():
    data = table().assign(age=lambda d: d.year - 1960 - d.unit, b=lambda d: d.b.mask(d.a > 2))
    fit = bh.ols("y ~ a + age | unit[year, b]", data)
    assert list(fit.aliased) == ["age"] and fit.dropped["missing b"] == (data.a > 2).sum()


def test_singletons_can_be_kept():
    data = table()
    data = data[(data.unit != 2) | (data.period == 3)]
    kept, dropped = (bh.ols("y ~ a | unit + period", data, singletons=s) for s in ("keep", "drop"))
    want = bh.ols("y ~ a + C(unit) + C(period)", data)
    assert kept.nobs == len(data) == dropped.nobs + 1 and not kept.dropped
    assert_allclose(kept.tidy(), want.tidy().loc[["a"]], 1e-10)
    assert_allclose(kept.fitted(), want.fitted(), 1e-10)


@pytest.mark.parametrize(
    ("effects", "message"),
    [
        ("unit[g]", "'g'"),
        ("unit[year", "should follow"),
        ("unit[I(1e120 * b)]", "Change its units"),
    ],
)
def test_refusals(effects, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols(f"y ~ a | {effects}", table())


def test_few_cluster_methods_take_slopes_that_are_nested_and_refuse_others():
    data = table()
    for vcov in ("CR2", "CR3"):
        fit = bh.ols("y ~ a + C(wave) | unit[year]", data, cluster="state", vcov=vcov)
        want = bh.ols("y ~ a + C(wave) + C(unit) * year", data, cluster="state", vcov=vcov)
        assert_allclose(fit.tidy().loc["a"], want.tidy().loc["a"], 1e-7)
    assert fit.bootstrap("a = 1", reps=99).pvalue == want.bootstrap("a = 1", reps=99).pvalue
    for options in ({"vcov": "HC3"}, {"vcov": "CR2", "cluster": "wave"}):
        with pytest.raises(bh.BetahatError, match="absorbed slopes do not give"):
            bh.ols("y ~ a | unit[year] + wave", data, **options)


def test_a_level_with_no_slope_says_why_it_has_no_prediction():
    fit = bh.ols("y ~ a | unit[year]", table())
    with pytest.warns(bh.BetahatWarning, match="value of 'year' that the fitted slopes do not"):
        assert np.isnan(fit.predict({"a": [0.0], "unit": [5], "year": [2004]})).all()
