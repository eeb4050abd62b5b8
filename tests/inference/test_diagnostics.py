"""vif, influence and diagnose against their definitions, in exact rationals."""

import math
from functools import partial

import cloudpickle
import numpy as np
import pytest
from flint import fmpq, fmpq_mat
from inference_oracle import (
    SCENARIOS,
    close,
    columns_of,
    every_scenario,
    floats,
    in_batches,
    rss_of,
    table,
)
from rationals import root, to_float

import betahat as bh
from betahat.inference.diagnostics import Influence, Specification


def beside(design, *columns):
    return fmpq_mat([[*row, *more] for row, *more in zip(design.tolist(), *columns, strict=True)])


def column(values):
    return fmpq_mat(len(values), 1, values)


def scaled_residuals(exact):
    pairs = zip(exact.squares, exact.errors, strict=True)
    return np.array([root(s / exact.variance) * (1 if e > 0 else -1) for s, e in pairs])


@every_scenario
def test_vif(scenario):
    exact, factors = scenario.exact, scenario.fit().vif()
    constant = [j for j, name in enumerate(exact.names) if name in ("Intercept", "ones")]
    want = {}
    for j in sorted(set(range(exact.k)) - set(constant)):
        total, _ = rss_of(columns_of(exact.X, constant), columns_of(exact.X, [j]), exact.w)
        want[exact.names[j]] = to_float(total * exact.bread[j, j])
    assert factors.dropna().to_dict() == close(want)
    assert scenario.fit(singular="min_norm").vif().to_numpy() == close(factors.to_numpy())


@every_scenario
def test_influence(scenario, data):
    exact, result = scenario.exact, scenario.fit(data).influence()
    assert len(result) == len(table())
    assert result.drop(exact.rows).isna().all(axis=None)
    result, df = result.loc[exact.rows], exact.n - exact.k
    leverage, rest = floats(exact.leverage), floats([1 - h for h in exact.leverage])
    standardised = scaled_residuals(exact) / np.sqrt(rest)
    assert result.leverage.to_numpy() == close(leverage)
    assert result.standardised.to_numpy() == close(standardised)
    assert result.studentised.to_numpy() == close(
        standardised * np.sqrt((df - 1) / (df - standardised**2))
    )
    assert result.cooks_distance.to_numpy() == close(standardised**2 * leverage / rest / exact.k)


def test_influence_of_a_row_of_leverage_one_and_of_an_outlier():
    data = table().assign(alone=table().index == 5, y=table().y.where(table().index != 9, 1e4))
    result = bh.ols("y ~ year + I(year^2) + I(year^3) + alone", data).influence()
    assert result.loc[5].to_numpy() == close([1, np.nan, np.nan, np.nan], 0)
    marked = bh.ols("y ~ year + I(year^2) + I(year^3) + alone + I(row == 9)", data)
    assert result.studentised[9] == close(marked.tvalue.iloc[-1], 1e-8)


@every_scenario
def test_diagnose(scenario, data):
    exact, result = scenario.exact, scenario.fit(data).diagnose()
    n, ones = exact.n, [fmpq(1)] * exact.n
    left, rank = rss_of(beside(exact.X, ones), column(exact.squares), ones)
    total, _ = rss_of(column(ones), column(exact.squares), ones)
    assert result["Breusch-Pagan"].statistic == close(to_float(n * (1 - left / total)))
    assert result["Breusch-Pagan"].df == (rank - 1,)

    residuals = scaled_residuals(exact)
    steps = np.diff(residuals)
    assert result["Durbin-Watson"].statistic == close(steps @ steps / (residuals @ residuals))
    z = (residuals - residuals.mean()) / residuals.std()
    want = n / 6 * ((z**3).mean() ** 2 + ((z**4).mean() - 3) ** 2 / 4)
    assert result["Jarque-Bera"].statistic == close(want)

    fitted = (exact.X * exact.coef).entries()
    left, rank = rss_of(
        beside(exact.X, [f**2 for f in fitted], [f**3 for f in fitted]), exact.y, exact.w
    )
    assert result["RESET"].df == (rank - exact.k, n - rank)
    want = (exact.rss - left) / (rank - exact.k) / (left / (n - rank))
    assert result["RESET"].statistic == close(to_float(want))


def test_durbin_watson_honours_time():
    result = SCENARIOS["dropped rows"].fit(in_batches(table()), vcov="HAC", time="when").diagnose()
    ordered = SCENARIOS["dropped rows"].fit(table().sort_values("when")).diagnose()
    assert result.tidy().statistic.to_numpy() == close(ordered.tidy().statistic.to_numpy())
    assert "order of when" in result["Durbin-Watson"].meaning


def test_arrays_and_several_responses_are_diagnosed_alike():
    X, Y = table()[["x", "z"]].to_numpy(), table()[["late", "y"]].to_numpy()
    want = SCENARIOS["no intercept"].fit().diagnose().tidy().statistic.to_numpy()
    result = bh.ols(X=X, y=Y, intercept=False)["y2"].diagnose()
    assert result.tidy().statistic.to_numpy() == close(want)


@pytest.mark.parametrize(
    ("formula", "rows", "untested"),
    [
        ("total ~ x + z", 48, {"Breusch-Pagan", "Durbin-Watson", "Jarque-Bera", "RESET"}),
        ("y ~ x + z", 3, {"Breusch-Pagan", "Durbin-Watson", "Jarque-Bera", "RESET"}),
        ("y ~ 1", 48, {"Breusch-Pagan", "RESET"}),
        ("late ~ g * h", 48, {"RESET"}),
        ("y ~ 0 + g", 48, {"RESET"}),
        ("y ~ x", 4, {"RESET"}),
    ],
)
def test_what_cannot_be_tested_is_nan(formula, rows, untested):
    result = bh.ols(formula, table()[:rows]).diagnose()
    assert {name for name in result if math.isnan(result[name].statistic)} == untested
    assert repr(result).count("not available") == len(untested)


def test_reset_counts_only_the_powers_that_are_new():
    data = table().assign(three=table().firm % 3)
    assert bh.ols("y ~ three", data).diagnose()["RESET"].df == (1, 45)


def test_each_planted_fault_is_flagged_and_explained():
    rng = np.random.default_rng(2)
    x, noise = rng.uniform(0, 2, 500), rng.normal(size=500)
    faults = {
        None: noise,
        "Breusch-Pagan": noise * (1 + x / 5),
        "Durbin-Watson": noise + np.roll(noise, 1),
        "Jarque-Bera": rng.uniform(size=500),
        "RESET": noise + x**2,
    }
    for name, errors in faults.items():
        result = bh.ols(X=x, y=x + errors).diagnose()
        assert {test for test in result if result[test].flagged} == {name} - {None}
    for vcov, words in (("iid", "use vcov='HC3'"), ("HC1", "already allow for")):
        fit = bh.ols(X=x, y=x + faults["Breusch-Pagan"], vcov=vcov)
        assert words in fit.diagnose()["Breusch-Pagan"].meaning


def test_the_folds_travel_without_the_rows():
    x = np.random.default_rng(0).normal(size=(20_000, 2))
    model = bh.ols(X=x[:, 0], y=x[:, 1]).model
    fold = Specification(model)
    state = model.fit.sample("a test").fold(fold.visit, fold.merge)
    influence = model.fit.with_deletions("a test", partial(Influence, model.fit))
    assert len(cloudpickle.dumps((fold.visit, fold.merge, state, influence))) < 20_000


def test_a_loaded_fit_has_vif_but_no_rows(tmp_path):
    fit = SCENARIOS["plain"].fit()
    fit.save(tmp_path / "fit.json")
    loaded = bh.load(tmp_path / "fit.json")
    assert loaded.vif().equals(fit.vif())
    for call in (loaded.influence, loaded.diagnose):
        with pytest.raises(bh.BetahatError, match="needs the rows"):
            call()
