"""A variance that is zero by construction, or negative, is no evidence of anything."""

import numpy as np
import pytest
from textbook import panel

import betahat as bh


@pytest.mark.parametrize("scale", [1, 1e-140, 1e140])
@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ state", {"cluster": "state"}),
        ("y ~ 0 + state", {"cluster": "state", "weights": "w"}),
        ("y ~ C(period)", {"vcov": "DK", "time": "period"}),
        ("y ~ C(period) | state", {"cluster": "period"}),
    ],
)
def test_scores_that_cancel_in_every_cluster(formula, options, scale, tmp_path):
    data = panel(0).dropna().assign(y=lambda d: scale * (d.y + 1e6))
    if "|" in formula:  # periods are then orthogonal to the effects
        data = data[data.groupby("state").y.transform("size") == 14]
    with pytest.warns(bh.BetahatWarning, match="no standard error for .*scores cancel"):
        fit = bh.ols(formula, data, **options)
    assert fit.pvalue.isna().all() and np.isnan(fit.fstat) and "Zero variance" in str(fit)
    assert fit.anova().pvalue.isna().all()
    fit.save(tmp_path / "fit.json")
    assert bh.load(tmp_path / "fit.json").se.isna().all()


def test_only_the_term_that_rests_on_one_row_or_cluster_loses_its_error():
    data = panel(0).dropna()
    data.loc[data.index[0], "g"] = "alone"
    with pytest.warns(bh.BetahatWarning, match=r"for 'g\[alone\]':"):
        fit = bh.ols("y ~ 0 + g", data, vcov="HC1")
    assert fit.se.isna().tolist() == [True, False, False, False]


def test_a_small_variance_that_is_real_is_kept():
    noise, quiet = np.random.default_rng(0).normal(size=100), np.arange(100) < 50
    data = {"y": np.where(quiet, 1e-7, 1) * noise, "quiet": quiet}
    got = bh.ols("y ~ 0 + C(quiet)", data, vcov="HC0").se.iloc[1]
    assert got == pytest.approx(1e-7 * noise[:50].std() / 50**0.5, rel=1e-8)


@pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")
def test_two_way_errors_are_never_zero_and_ignore_units(tmp_path):
    by, negative = ["unit", "period"], 0
    for seed in range(12):
        data = panel(seed, 10, 10)
        small, large = (bh.ols("e ~ x", data.assign(x=data.x * s), cluster=by) for s in (1e-3, 1e3))
        np.testing.assert_allclose(small.tvalue, large.tvalue, rtol=1e-7)
        fit = bh.ols("e ~ x | unit + period", data[(data.unit < 4) & (data.period < 4)], cluster=by)
        assert not fit.pvalue["x"] < 1e-4
        if np.isnan(fit.se["x"]):
            negative += 1
            fit.save(tmp_path / "fit.json")
            assert "Negative variance" in str(bh.load(tmp_path / "fit.json"))
    assert negative


def test_newey_west_does_not_lag_across_units():
    with pytest.raises(bh.BetahatError, match="panel="):
        bh.ols("y ~ x | unit", panel(0), vcov="HAC", lags=2)
