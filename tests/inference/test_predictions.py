"""Predictions, intervals and residuals against exact rationals."""

import numpy as np
import pandas as pd
import pytest
from inference_oracle import SCENARIOS, close, every_scenario, floats, roots_of_diagonal, table
from rationals import root
from scipy import stats

import betahat as bh


@every_scenario
@pytest.mark.parametrize("options", [{}, {"vcov": "HC1"}], ids=str)
def test_predictions_and_intervals(scenario, options, data):
    exact, fit = scenario.exact, scenario.fit(data, **options)
    values = floats((exact.X * exact.coef).entries()) + ("offset" in fit.formula) * exact.data.z
    errors = roots_of_diagonal(exact.X * exact.cov(**options) * exact.X.transpose())
    assert fit.predict(data)[exact.rows] == close(values.to_numpy(), 1e-11)
    for kind, spread in (
        ("confidence", errors),
        ("prediction", np.hypot(errors, root(exact.variance))),
    ):
        result = fit.predict_interval(data, kind, 0.9, weights=1).loc[exact.rows]
        assert result.se.to_numpy() == close(spread, 1e-10)
        reach = stats.t.isf(0.05, exact.n - exact.k) * spread
        assert result.upper.to_numpy() == close((values + reach).to_numpy())
        assert result.lower.to_numpy() == close((values - reach).to_numpy())


@every_scenario
def test_residuals_and_fitted_values(scenario, data):
    exact, fit = scenario.exact, scenario.fit(data)
    assert fit.residuals()[exact.rows] == close(floats(exact.errors))
    assert fit.fitted() == close(fit.predict(data), 1e-12)


def test_incomplete_rows_are_nan_and_zero_weights_are_not():
    fit, missing = SCENARIOS["dropped rows"].fit(), table().holed.isna().to_numpy()
    for values in (fit.residuals(), fit.fitted(), fit.predict_interval(table()).upper):
        assert (np.isnan(values) == missing).all()
    assert fit.residuals() == close(table().y - fit.predict(table()))


@pytest.mark.parametrize("weights", [None, "heavy"])
@pytest.mark.parametrize("intercept", ["1", "0"])
def test_a_row_that_breaks_an_alias_has_no_estimate(intercept, weights):
    with pytest.warns(bh.BetahatWarning, match="Aliased"):
        fit = bh.ols(f"y ~ {intercept} + x + z + total", table(), weights=weights)
    new = {
        "x": [0.1, 1e12, 1.0, 0.0],
        "z": [0.2, 0.3, 2.0, 0.0],
        "total": [0.3, 1e12 + 0.3, 3 + 1e-7, 0.0],
    }
    with pytest.warns(bh.BetahatWarning, match="1 of the rows have no estimate"):
        result = fit.predict_interval(new)
    want = bh.ols(f"y ~ {intercept} + x + z", table(), weights=weights).predict_interval(new)
    want.loc[2] = np.nan
    pd.testing.assert_frame_equal(result, want, rtol=1e-10)


def test_an_empty_cell_has_no_estimate_unless_the_norm_is_least():
    new = {"x": [0.0, 0.0], "g": ["c", "c"], "cell": ["u", "v"]}
    with pytest.warns(bh.BetahatWarning, match="no estimate"):
        assert list(np.isnan(SCENARIOS["empty cell"].fit().predict(new))) == [False, True]
    assert np.isfinite(SCENARIOS["empty cell"].fit(singular="min_norm").predict(new)).all()


@pytest.mark.parametrize("x", [1e200, 1e-200])
@pytest.mark.parametrize("vcov", ["iid", "HC1"])
def test_rows_far_from_the_fitted_scale(x, vcov):
    fit = bh.ols("y ~ 0 + x", table(), vcov=vcov)
    result = fit.predict_interval({"x": [x]})
    assert (result.fit[0], result.se[0]) == close((x * fit.coef["x"], x * fit.se["x"]))


def test_no_rows_and_bad_options():
    fit = SCENARIOS["frequencies"].fit()
    assert fit.predict(table()[:0]).shape == (0,)
    assert fit.predict_interval(table()[:0]).shape == (0, 4)
    assert np.isnan(fit.predict({"x": [np.nan, 1.0], "g": ["a", None]})).all()
    for arguments, message in (
        (({"x": [np.inf], "g": ["a"]},), "infinite"),
        (({"x": [1.0]},), "'g'"),
        ((table(), "mean"), "kind='mean'"),
        ((table(), "prediction", 95), "pass 0.95"),
    ):
        with pytest.raises(bh.BetahatError, match=message):
            fit.predict_interval(*arguments)
