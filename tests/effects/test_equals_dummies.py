"""Absorbing an effect gives what a dummy for each of its levels gives."""

import numpy as np
import pandas as pd
import pytest
from panels import assert_same_terms, panel, quietly, with_dummies, without_singletons

import betahat as bh
from betahat.numerics import tuning

STATISTICS = ("nobs", "df_resid", "rss", "sigma", "r2", "adj_r2", "loglik", "aic", "bic")
EFFECTS = [
    ("worker",),
    ("plant", "worker"),
    ("worker", "plant", "year"),
    ("year", "kind", "plant", "worker"),
]


@pytest.fixture(params=[False, True], ids=["plain", "compiled"])
def kernels(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(tuning, "COMPILED_CELLS", -1)
        monkeypatch.setattr(tuning, "CODED_COLUMNS", 1)


def absorbed(terms, effects, data, **options):
    return quietly(f"y ~ {terms} | {' + '.join(effects)}", data, **options)


@pytest.mark.parametrize("effects", EFFECTS, ids=len)
@pytest.mark.parametrize("islands", [1, 3])
@pytest.mark.parametrize("weights", [None, "w"])
def test_every_statistic_and_residual(effects, islands, weights, kernels):
    data = panel(len(effects), islands=islands, workers=40, plants=6)
    fit = absorbed("x + p", effects, data, weights=weights)
    oracle = with_dummies("x + p", effects, data, weights=weights)
    assert_same_terms(fit, oracle)
    for name in STATISTICS:
        assert getattr(fit, name) == pytest.approx(getattr(oracle, name), rel=1e-11), name
    used = data.index.isin(without_singletons(data, effects).index)
    assert fit.dropped.get("singleton", 0) == (~used).sum()
    assert np.isnan(fit.residuals()[~used]).all() and np.isnan(fit.fitted()[~used]).all()
    np.testing.assert_allclose(fit.residuals()[used], oracle.residuals(), atol=1e-9)
    np.testing.assert_allclose(fit.fitted()[used], oracle.fitted(), atol=1e-9)
    np.testing.assert_allclose(fit.predict(data[used]), oracle.fitted(), atol=1e-9)
    empty = with_dummies("1", effects, data, weights=weights)
    assert fit.within_r2 == pytest.approx(1 - oracle.rss / empty.rss, rel=1e-11)
    assert fit.fstat == pytest.approx((empty.rss - oracle.rss) / 2 / oracle.sigma**2, rel=1e-10)


@pytest.mark.parametrize(
    "options",
    [
        {"vcov": "HC0"},
        {"vcov": "HC1"},
        {"vcov": "HAC", "lags": 2, "time": "t"},
        {"cluster": "year"},
        {"cluster": "t"},
    ],
    ids=str,
)
def test_covariances(options, kernels):
    data, effects = panel(5, islands=2), ("worker", "plant")
    fit = absorbed("x + kind", effects, data, weights="w", **options)
    assert_same_terms(fit, with_dummies("x + kind", effects, data, weights="w", **options), 1e-9)
    later = absorbed("x + kind", effects, data, weights="w").with_vcov(**options)
    assert later.se.equals(fit.se)


@pytest.mark.parametrize(
    "terms", ["x * kind", "C(kind, Sum):x + C(year)", "0 + x + p", "poly(x, 2) + offset(p)"]
)
def test_any_terms_beside_effects(terms, kernels):
    data, effects = panel(1), ("worker", "plant")
    fit = absorbed(terms, effects, without_singletons(data, effects))
    oracle = with_dummies(terms, effects, data)
    assert_same_terms(fit, oracle)
    np.testing.assert_allclose(fit.fitted(), oracle.fitted(), atol=1e-9)


@pytest.mark.parametrize("cluster", [["worker"], ["team"], ["team", "year"], ["worker", "plant"]])
def test_effects_nested_in_a_cluster_are_not_counted(cluster):
    data = without_singletons(panel(2, islands=2), ("worker", "plant"))
    data = data.assign(team=(data.worker // 3).astype(str))
    fit = absorbed("x", ("worker", "plant"), data, cluster=cluster)
    y, x = (
        with_dummies("1", ("worker", "plant"), data.assign(y=data[c])).residuals() for c in "yx"
    )
    scores = pd.Series(x * (y - x * (x @ y) / (x @ x)) / (x @ x), data.index)
    meats = [
        (scores.groupby([data[c] for c in by]).sum() ** 2).sum()
        for by in (cluster[:1], cluster[-1:], cluster)
    ]
    count = min(data[name].nunique() for name in cluster)
    counted = 2 if "plant" in cluster else 1 + data.plant.nunique()
    factor = count / (count - 1) * (len(data) - 1) / (len(data) - counted)
    assert fit.se["x"] ** 2 == pytest.approx((meats[0] + meats[1] - meats[2]) * factor, rel=1e-9)


@pytest.mark.parametrize("options", [{}, {"vcov": "HC1"}, {"cluster": "worker"}], ids=str)
def test_a_frequency_repeats_its_row(options):
    data = panel(3, rows=200)
    fit = absorbed("x", ("worker", "plant"), data, frequency="n", weights="w", **options)
    repeated = absorbed(
        "x", ("worker", "plant"), data.loc[data.index.repeat(data.n)], weights="w", **options
    )
    assert_same_terms(fit, repeated)
    assert (fit.nobs, fit.df_resid, fit.dropped) == (
        repeated.nobs,
        repeated.df_resid,
        repeated.dropped,
    )


def test_effects_alone():
    data = panel()
    fit, oracle = (
        absorbed("1", EFFECTS[1], data, cluster="worker"),
        with_dummies("1", EFFECTS[1], data),
    )
    assert fit.coef.empty and fit.within_r2 == 0 and np.isnan(fit.fstat)
    assert (fit.r2, fit.df_resid) == (pytest.approx(oracle.r2), oracle.df_resid)
    assert "worker" in str(fit.summary())


def test_several_responses():
    data = panel()
    fits = bh.ols("y + q ~ x | worker + plant", data, cluster="plant")
    for name, fit in fits.items():
        alone = bh.ols(f"{name} ~ x | worker + plant", data, cluster="plant")
        assert_same_terms(fit, alone)
        assert fit.r2 == pytest.approx(alone.r2)
        np.testing.assert_allclose(fit.residuals(), alone.residuals(), atol=1e-10)


def test_a_combined_effect():
    data = panel().assign(cell=lambda d: d.kind + "^" + d.year.astype(str))
    fit, oracle = (bh.ols(f"y ~ x | plant + {cell}", data) for cell in ("kind^year", "cell"))
    assert_same_terms(fit, oracle)
    assert fit.effects["kind^year"].to_dict() == pytest.approx(oracle.effects["cell"].to_dict())


def test_missing_values_and_zero_weights_can_make_singletons():
    data = panel(4, rows=250)
    data.loc[::7, "x"], data.loc[1::9, "w"], data.loc[2::31, "plant"] = np.nan, 0, np.nan
    fit = absorbed("x", ("worker", "plant"), data, weights="w")
    oracle = with_dummies("x", ("worker", "plant"), data[data.w > 0].dropna(), weights="w")
    assert_same_terms(fit, oracle)
    assert sum(fit.dropped.values()) == len(data) - oracle.nobs
    known = data.worker.isin(fit.effects["worker"].index) & data.plant.isin(
        fit.effects["plant"].index
    )
    np.testing.assert_allclose(fit.fitted()[known], oracle.predict(data[known]), atol=1e-9)
    assert np.isnan(fit.residuals()[~known]).all()


def test_a_singleton_leaves_no_trace():
    data = without_singletons(panel(), ("worker", "plant"))
    odd = pd.concat([data, data[:1].assign(worker=999, kind="0", x=1e300, y=-1e200)])
    fit, clean = (bh.ols("y ~ x + kind | worker + plant", rows) for rows in (odd, data))
    assert list(fit.coef.index) == ["x", "kind[T.b]", "kind[T.c]"]
    assert_same_terms(fit, clean, 1e-13)


@pytest.mark.parametrize("seed", range(6))
def test_singletons_are_dropped_until_none_is_left(seed):
    data = panel(seed, rows=1200, workers=500, plants=300)
    effects = ("worker", "plant", "year")[: 2 + seed % 2]
    left = without_singletons(data, effects)
    fit = absorbed("x", effects, data)
    assert fit.nobs == len(left) and fit.model.absorbed.levels == tuple(
        left[e].nunique() for e in effects
    )


def test_a_long_tail_of_singletons():
    data, steps = without_singletons(panel(), ("worker", "plant")), np.arange(3000)
    tail = pd.DataFrame(
        {"worker": 100 + steps // 2, "plant": 11 + (steps + 1) // 2, "x": 1.0, "y": 2.0}
    )
    fit = bh.ols("y ~ x | worker + plant", pd.concat([data, tail]))
    assert fit.dropped == {"singleton": 3000}
    assert_same_terms(fit, bh.ols("y ~ x | worker + plant", data))


def test_nested_effects_have_redundant_levels():
    data = panel().assign(region=lambda d: d.plant // 3, team=lambda d: d.worker // 5)
    effects = ("region", "team", "plant", "worker")
    fit, oracle = absorbed("x", effects, data), with_dummies("x", effects, data)
    assert fit.df_resid == oracle.df_resid and fit.model.absorbed.redundant == 3 + 11
    assert_same_terms(fit, oracle)
