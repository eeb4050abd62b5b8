"""Dask and Spark give the fit that the same rows give in memory."""

import pickle

import numpy as np
import pytest
from engine_helpers import assert_close, assert_same_fit, collected, panel

import betahat as bh

DATA = panel()
MODELS = {
    "levels and weights": ("y ~ x * region + epoch", {"weights": "w", "frequency": "count"}),
    "raw cubic, HC3": ("y ~ year + I(year^2) + I(year^3) + offset(z)", {"vcov": "HC3"}),
    "learnt transforms": ("y ~ scale(x) + poly(z, 2) + bs(d, df=5)", {}),
    "extreme scales, HC1": ("I(y * 1e160) ~ 0 + I(x * 1e160) + I(z * 1e-100)", {"vcov": "HC1"}),
    "two clusters": ("y ~ x + z", {"cluster": ["firm", "year"], "weights": "w"}),
    "HAC by shuffled times": ("y ~ x + z", {"vcov": "HAC", "time": "t", "lags": 150}),
}


@pytest.mark.parametrize("name", MODELS)
def test_fit_is_the_one_in_memory(spread, name):
    formula, options = MODELS[name]
    assert_same_fit(bh.ols(formula, spread(DATA), **options), bh.ols(formula, DATA, **options))


def test_aliased_terms_and_several_responses(spread):
    formula = "y + d ~ x + z + I(x + 2 * z)"
    with pytest.warns(bh.BetahatWarning, match="Aliased"):
        ours, expected = (bh.ols(formula, data) for data in (spread(DATA), DATA))
    for response in ("y", "d"):
        assert_same_fit(ours[response], expected[response])


def test_moments_add_to_those_of_other_rows(spread):
    formula = "y ~ x + region"
    total = bh.moments(formula, spread(DATA[:700])) + bh.moments(formula, DATA[700:])
    assert_same_fit(total.fit(), bh.ols(formula, DATA))


def test_results_by_row_stay_on_the_engine(spread):
    data, formula = spread(DATA), "y ~ x + region"
    ours, expected = bh.ols(formula, data, weights="w"), bh.ols(formula, DATA, weights="w")
    assert type(ours.predict(data)).__module__.startswith(("dask", "pyspark"))
    assert_close(collected(ours.predict(data)), expected.predict(DATA))
    assert_close(collected(ours.residuals()), expected.residuals())
    assert_close(collected(ours.influence()), expected.influence())
    intervals = collected(expected.predict_interval(data, "prediction"))
    assert list(intervals.columns) == ["fit", "se", "lower", "upper"]
    assert_close(intervals, expected.predict_interval(DATA, "prediction"))


def test_diagnostics_in_the_order_of_time(spread):
    ours, expected = (
        bh.ols("y ~ x + z", data, vcov="HAC", time="t").diagnose() for data in (spread(DATA), DATA)
    )
    for name, finding in expected.items():
        assert ours[name].statistic == pytest.approx(finding.statistic, rel=1e-10)


def test_a_refusal_on_a_worker_arrives_whole(spread):
    name = 'a "b"\n\\é'
    data = DATA.assign(**{name: np.where(DATA.index == 1000, -2.0, 1.0)})
    with pytest.raises(bh.BetahatError) as caught:
        bh.ols("y ~ z", spread(data), weights=name)
    assert str(caught.value).startswith(f"{name!r} is -2 at row ")
    assert str(caught.value).endswith(
        "counting from 0). A weight is a finite number, zero or more."
    )


def test_refusals_name_their_cause(spread):
    data = spread(DATA)
    with pytest.raises(bh.BetahatError, match=r"no column 'regoin'.*'region'"):
        bh.ols("y ~ regoin", data)
    with pytest.raises(bh.BetahatError, match="not a number is 'f' in row 0 of partition 0"):
        bh.ols("y ~ log(region)", data)
    with pytest.raises(bh.BetahatError, match="'year' has some time more than once"):
        bh.ols("y ~ z", data, vcov="HAC", time="year")
    with pytest.raises(bh.BetahatError, match="no rows"):
        bh.ols("y ~ x + region", data[data["t"] < 0])


def test_a_pickled_fit_leaves_the_frame_behind(spread):
    fit = pickle.loads(pickle.dumps(bh.ols("y ~ x", spread(DATA))))
    assert_same_fit(fit, bh.ols("y ~ x", DATA))
    with pytest.raises(bh.BetahatError, match="leaves behind"):
        fit.residuals()
