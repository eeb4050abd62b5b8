"""Every covariance against exact rationals, by every route."""

import numpy as np
import pandas as pd
import pytest
from flint import fmpq_mat
from inference_oracle import (
    SCENARIOS,
    ExactFit,
    close,
    every_scenario,
    floats,
    in_batches,
    roots_of_diagonal,
    table,
)
from textbook import repaired

import betahat as bh

COVARIANCES = {
    "HC0": {"vcov": "HC0"},
    "HC1": {"vcov": "HC1"},
    "HC2": {"vcov": "HC2"},
    "HC3": {"vcov": "HC3"},
    "one-way": {"cluster": ["firm"]},
    "no lags": {"vcov": "HAC", "lags": 0},
    "lags beyond a batch": {"vcov": "HAC", "lags": 11},
    "unsorted times": {"vcov": "HAC", "lags": 3, "time": "when"},
    "sorted times": {"vcov": "HAC", "lags": 2, "time": "row"},
}


def test_these_tests_cross_batch_boundaries():
    sample = bh.ols("y ~ holed", in_batches(table())).model.fit.sample("a test")
    assert list(sample.each(lambda _, errors: len(errors))) == [1, 1, 0, 6, 18, 15]


@every_scenario
def test_standard_errors_are_exact(scenario, data):
    exact = scenario.exact
    for name, options in COVARIANCES.items():
        if "time" in options and "frequency" in scenario.options:
            continue
        if name.startswith("HC") and name > "HC1" and 1 in exact.leverage:
            continue
        fit = scenario.fit(data, **options)
        want = roots_of_diagonal(exact.cov(**options))
        assert fit.se[exact.names].to_numpy() == close(want, 1e-10), name
        assert fit.se.drop(exact.names).isna().all()


@pytest.mark.parametrize("name", ["plain", "cubic", "epoch", "aliased", "both weights"])
@pytest.mark.parametrize("options", [{"vcov": "HC3"}, {"cluster": ["firm"]}], ids=str)
def test_the_overall_f_is_the_wald_test_of_the_slopes(name, options):
    exact, fit = SCENARIOS[name].exact, SCENARIOS[name].fit(**options)
    slopes = fmpq_mat(np.eye(exact.k, dtype=int)[1:].tolist())
    assert fit.fstat == close(exact.wald(slopes, **options))
    cov = fit.cov.loc[exact.names, exact.names].to_numpy().ravel()
    assert cov == close(floats(exact.cov(**options).entries()))


@pytest.mark.parametrize(
    "formula", ["y ~ x + z", "y ~ x + z + g * h", "y ~ C(firm) + x", "y ~ C(region) + z"]
)
def test_two_way_clusters_repair_negative_eigenvalues(formula, data, recwarn):
    exact = ExactFit(formula, table())
    raw = floats(exact.cov(cluster=["firm", "region"]).entries()).reshape(exact.k, -1)
    sizes, classical = np.linalg.eigvalsh(raw), floats(exact.cov().entries()).reshape(raw.shape)
    fit = bh.ols(formula, data, cluster=["firm", "region"])
    np.testing.assert_allclose(fit.cov, repaired(raw, classical), 1e-9, 1e-12)
    assert any("negative eigenvalues" in str(each.message) for each in recwarn) == (sizes[0] < 0)
    assert fit.model.covariance.df == table().region.nunique() - 1


@pytest.mark.parametrize("kind", ["HC2", "HC3"])
@pytest.mark.parametrize("terms", ["x + z", "year + I(year**2) + I(year**3)"])
def test_a_row_of_leverage_one_spoils_only_the_terms_that_it_moves(kind, terms):
    data = table().assign(alone=lambda rows: 1.0 * (rows.index == 5))
    fit = bh.ols(f"y ~ {terms} + alone", in_batches(data), vcov=kind, weights="w")
    exact = ExactFit(f"y ~ {terms}", data.drop(5), weights="w")
    assert fit.se[exact.names].to_numpy() == close(roots_of_diagonal(exact.cov(kind)))
    assert np.isnan([fit.se["alone"], fit.fstat]).all()


def test_a_leverage_near_one_keeps_its_digits():
    data = table().assign(x=lambda rows: rows.x.where(rows.index != 5, 2000.0))
    want = roots_of_diagonal(ExactFit("y ~ x + z", data).cov("HC3"))
    assert bh.ols("y ~ x + z", data, vcov="HC3").se.to_numpy() == close(want, 1e-8)


@pytest.mark.parametrize("options", [*COVARIANCES.values(), {"cluster": "holed"}], ids=str)
def test_with_vcov_equals_a_fresh_fit(options):
    for first in ({}, {"cluster": "holed"}, {"vcov": "HAC", "time": "when"}):
        kept = first if first.get("vcov") == options.get("vcov") == "HAC" else {}
        fresh = bh.ols("y ~ x + g", table(), weights="some", **kept | options)
        again = bh.ols("y ~ x + g", table(), weights="some", **first).with_vcov(**options)
        pd.testing.assert_frame_equal(again.tidy(), fresh.tidy(), rtol=1e-13)
        assert again.dropped == fresh.dropped


@pytest.mark.parametrize("options", COVARIANCES.values(), ids=COVARIANCES)
def test_each_of_several_responses_has_its_own(options):
    fits = bh.ols("y + late + vast ~ x + g", table(), **options)
    for response, fit in fits.items():
        alone = bh.ols(f"{response} ~ x + g", table(), **options)
        assert fit.se.to_numpy() == close(alone.se.to_numpy(), 1e-11)


@pytest.mark.parametrize("options", COVARIANCES.values(), ids=COVARIANCES)
def test_the_least_norm_solution_has_the_pseudo_inverses_covariance(options):
    fit = bh.ols("y ~ 0 + x + z + total", table(), singular="min_norm", **options)
    kept = floats(ExactFit("y ~ 0 + x + z", table()).cov(**options).entries()).reshape(2, 2)
    spread = np.linalg.pinv([[1, 0, 1], [0, 1, 1]])
    assert fit.cov.to_numpy() == close(spread @ kept @ spread.T)


@pytest.mark.parametrize("options", COVARIANCES.values(), ids=COVARIANCES)
def test_degenerate_fits(options):
    assert (bh.ols("total ~ x + z", table(), **options).se == 0).all()
    assert bh.ols("y ~ x + z", table()[:3], **options).se.isna().all()
    with pytest.warns(bh.BetahatWarning, match="Aliased"):
        assert bh.ols("y ~ 0 + I(0 * x)", table(), **options).se.isna().all()


def test_dates_order_the_rows_and_the_default_lags_are_shown():
    data = table().assign(day=pd.Timestamp("2020-01-01") + pd.to_timedelta(table().when, "D"))
    fit = bh.ols("y ~ x + z", in_batches(data), vcov="HAC", time="day")
    want = SCENARIOS["plain"].exact.cov("HAC", lags=3, time="when")
    assert fit.se.to_numpy() == close(roots_of_diagonal(want))
    assert "3 lags" in fit.model.covariance.description


@pytest.mark.parametrize(("rows", "lags"), [(100, 4), (99, 3)])
def test_the_default_lags_at_the_edges_of_the_rule(rows, lags):
    x, y = np.random.default_rng(0).normal(size=(2, rows))
    assert bh.ols(X=x, y=y, vcov="HAC").model.covariance.vcov.lags == lags


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"vcov": "HAC", "time": "firm"}, "'firm' has the time .* more than once"),
        ({"vcov": "HAC", "time": "row", "frequency": "n"}, "more than once"),
        ({"vcov": "HAC", "lags": 48}, "needs more than the 48 rows"),
        ({"vcov": "HAC", "lags": 1.5}, "whole number"),
        ({"vcov": "HC1", "lags": 2}, "vcov='HAC'"),
        ({"vcov": "HC4"}, "not known"),
        ({"vcov": "HC1", "cluster": "firm"}, "does not apply to HC1"),
        ({"cluster": "ones"}, "one cluster"),
        ({"cluster": ["firm", "g", "h", "region"]}, "up to three"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(bh.BetahatError, match=message):
        bh.ols("y ~ x", in_batches(table()), **options)


@pytest.mark.parametrize("formula", ["y ~ x", "total ~ x + z"])
@pytest.mark.parametrize("value", [9.0, np.nan])
@pytest.mark.parametrize("call", ["with_vcov", "residuals", "influence", "diagnose"])
def test_changed_data_is_refused(call, value, formula):
    data = {name: table()[name].to_numpy(copy=True) for name in ("x", "y", "z", "total")}
    fit = bh.ols(formula, data)
    data["x"][17] = value
    with pytest.raises(bh.BetahatError, match="changed"):
        getattr(fit, call)(*["HC1"] * (call == "with_vcov"))
