"""Influence, inflation, specification tests and intervals are those of explicit dummies."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from textbook import panel

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

DATA = panel(3).assign(fixed=lambda d: np.sqrt(d.unit + 0.1), y=lambda d: d.y + 1000)


@pytest.fixture(
    params=[
        ("a + g", "unit", {}),
        ("0 + a + b", "unit + period", {"weights": "w"}),
        ("a + fixed + g:b", "period + unit + wave", {"weights": "w", "frequency": "n"}),
        ("1", "unit", {"frequency": "n"}),
    ],
    ids=str,
    scope="module",
)
def fits(request):
    terms, effects, options = request.param
    dummies = " + ".join(f"C({effect})" for effect in effects.split(" + "))
    explicit = f"y ~ {dummies} + {terms.replace('0 + ', '').replace('fixed + ', '')}"
    parts = [DATA[:50], DATA[50:50], DATA[50:]]
    return bh.ols(f"y ~ {terms} | {effects}", parts, **options), bh.ols(explicit, DATA, **options)


def test_influence(fits):
    assert_allclose(*(fit.influence() for fit in fits), 1e-8, 1e-11)


def test_vif(fits):
    got = fits[0].vif().dropna()
    assert_allclose(got, fits[1].vif()[got.index], 1e-9)


def test_diagnose(fits):
    got, want = (fit.diagnose().tidy() for fit in fits)
    assert_allclose(got.statistic, want.statistic, 1e-7)
    assert list(got.df) == list(want.df)
    assert np.isnan(got.pvalue["Durbin-Watson"])


@pytest.mark.parametrize("kind", ["confidence", "prediction"])
def test_intervals(fits, kind):
    new = DATA.assign(period=DATA.period.to_numpy()[::-1], a=DATA.a * 3)
    new.loc[0, "unit"], new.loc[1, "a"], new.loc[2, "b"] = 999, np.nan, 1e150
    got, want = (fit.predict_interval(new, kind) for fit in fits)
    assert got[3:].notna().all(axis=None)
    assert_allclose(got[["fit", "se"]].drop(2), want[["fit", "se"]].drop(2), 1e-8)


def test_single_precision_columns_beside_a_factor():
    data = DATA.astype({"a": "float32"})
    got, want = (bh.ols(f"y ~ a + g {rest}", data).diagnose() for rest in ("| unit", "+ C(unit)"))
    assert_allclose(got.tidy().statistic, want.tidy().statistic, 1e-7)


def test_a_singleton_has_no_influence_unless_it_is_kept():
    data = pd.concat([DATA, DATA.dropna().head(1).assign(unit=99)], ignore_index=True)
    assert bh.ols("y ~ a | unit", data).influence().iloc[-1].isna().all()
    kept = bh.ols("y ~ a | unit + period", data, singletons="keep", vcov="HC3")
    assert kept.influence().leverage.iloc[-1] == 1
    assert kept.se.a == pytest.approx(bh.ols(kept.formula, data, vcov="HC3").se.a)
