"""Whatever else takes data agrees with memory on Dask and Spark, or says why it cannot."""

import numpy as np
import pytest
from engine_helpers import assert_close, assert_same_fit, collected, panel

import betahat as bh

DATA = panel()
MODELS = {
    "effects, clustered": ("y ~ x + d | firm + region^count", {"cluster": "firm", "weights": "w"}),
    "effects, HAC": ("y ~ x | firm", {"vcov": "HAC", "time": "t"}),
    "effects with singletons": ("y ~ x | firm^year", {}),
    "instruments": ("y ~ x | firm | d ~ z", {"vcov": "HC1"}),
    "effects, CR2": ("y ~ x + d | firm + year", {"cluster": "firm", "vcov": "CR2", "weights": "w"}),
    "effects, HC3": ("y ~ x | firm + year", {"vcov": "HC3"}),
}


@pytest.mark.parametrize("name", MODELS)
def test_effects_and_instruments(spread, name):
    formula, options = MODELS[name]
    ours, expected = (bh.ols(formula, data, **options) for data in (spread(DATA), DATA))
    assert_same_fit(ours, expected, robust_rtol=1e-10)
    assert_close(collected(ours.residuals()), expected.residuals(), 1e-9)


@pytest.mark.parametrize("by", ["firm", None])
def test_bootstrap(spread, by):
    fits = (bh.ols("y ~ x | firm + year", data, cluster=by) for data in (spread(DATA), DATA))
    ours, expected = (fit.bootstrap("x = 0", reps=199) for fit in fits)
    assert_close(ours.interval, expected.interval, 1e-9)


def test_diagnostics_beside_effects(spread):
    ours, expected = (bh.ols("y ~ x | firm + year", data) for data in (spread(DATA), DATA))
    assert_close(collected(ours.influence()), expected.influence(), 1e-9)
    assert_close(collected(ours.predict_interval(spread(DATA))), expected.predict_interval(DATA))
    assert_close(*(fit.diagnose()["RESET"].statistic for fit in (ours, expected)), 1e-8)


def test_slopes_and_means(spread):
    formula = "y ~ log(year) * region + x | firm"
    fits = [bh.ols(formula, data, weights="w") for data in (spread(DATA), DATA)]
    assert_close(*(fit.slopes(by="count").tidy() for fit in fits), 1e-9)
    assert_close(*(fit.means("region").coef for fit in fits), 1e-9)
    assert_close(
        collected(fits[0].design_matrix()).iloc[:, :3], fits[1].design_matrix().iloc[:, :3]
    )


def test_groups(spread):
    ours, expected = (bh.ols_by("y ~ x + z", data, by="region") for data in (spread(DATA), DATA))
    assert list(ours.coef.index) == list(expected.coef.index)
    assert_close(ours.coef, expected.coef, 1e-12)
    assert_close(ours.se, expected.se, 1e-12)
    assert_same_fit(*(groups["b"].with_vcov("HAC", time="t") for groups in (ours, expected)))
    with pytest.raises(bh.BetahatError, match="one group in it"):
        ours["b"].residuals()


def test_groups_with_effects_and_their_results_by_row(spread):
    options = {"by": "region", "vcov": "HAC", "time": "t"}
    ours, expected = (bh.ols_by("y ~ x | year", data, **options) for data in (spread(DATA), DATA))
    assert_close(ours.tidy(), expected.tidy(), 1e-9)
    assert_close(collected(ours.residuals()), expected.residuals(), 1e-9)
    new = DATA[~np.isnan(expected.residuals())]
    assert_close(collected(ours.predict(spread(new))), expected.predict(new), 1e-9)


def test_rolling_is_refused(spread):
    with pytest.raises(bh.BetahatError, match="on the driver"):
        bh.rolling("y ~ x", spread(DATA), window=50, time="t")


@pytest.mark.parametrize("rows", [1200, 12_000])
def test_cross_validation(spread, rows):
    data = panel(rows)
    ours, expected = (bh.cross_validate("y ~ x + z", d, folds=4) for d in (spread(data), data))
    assert_close(ours.mse, expected.mse, 1e-12)


def test_update(spread):
    formula = "y ~ x + region"
    assert_same_fit(bh.ols(formula, DATA[:500]).update(spread(DATA[500:])), bh.ols(formula, DATA))


def test_report(spread, tmp_path):
    pytest.importorskip("matplotlib")
    fit = bh.ols("y ~ x + region", spread(DATA))
    fit.report(tmp_path / "report.html")
    assert "Breusch-Pagan" in (tmp_path / "report.html").read_text()
    assert np.isfinite(fit.vif()).all()
