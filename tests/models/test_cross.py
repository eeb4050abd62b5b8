"""Kinds of fit, terms, covariances, weights and sources, crossed, against a dense calculation."""

import numpy as np
import pytest
from crossed import COVARIANCES, SOURCES, drawn, spelt
from lag_oracle import merged
from numpy.testing import assert_allclose
from scipy import stats
from textbook import Textbook, panel

import betahat as bh

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")


@pytest.mark.parametrize("seed", range(160))
def test_each_fit_is_the_textbooks(seed, tmp_path):
    formula, model, weights, covariance, source = drawn(seed)
    data = panel(seed)
    fit = bh.ols(formula, SOURCES[source](data, tmp_path), **weights, **covariance)
    book = Textbook(data, *model, **weights)
    matrix, df = book.covariance(book.projected, book.residuals, **covariance)
    table = fit.tidy().rename(index=spelt).loc[list(map(spelt, book.names))]
    se, said = np.sqrt(np.diag(matrix)), f"{formula} {weights} {covariance} {source}"
    assert len(fit.coef) == len(book.names) and fit.nobs == book.n, said
    assert_allclose(table.coef, book.beta, 1e-8, 1e-11, err_msg=said)
    assert_allclose(table.se, se, 1e-7, err_msg=said)
    assert_allclose(table.pvalue, 2 * stats.t.sf(abs(book.beta / se), df), 1e-5, err_msg=said)

    fit.save(tmp_path / "fit.json")
    loaded = bh.load(tmp_path / "fit.json")
    assert loaded.summary() == fit.summary(), said
    used = book.data.head(20)
    residuals = (book.residuals / book.root[:, 0])[:20]
    assert_allclose(loaded.predict(used), used.y - residuals, 1e-7, 1e-8, err_msg=said)


@pytest.mark.parametrize("seed", range(5000, 5030))
def test_lags_are_the_textbooks_on_merged_columns(seed, tmp_path):
    formula, (_, *others), weights, covariance, source = drawn(seed)
    places, data = {"panel": "unit", "time": "period"}, panel(seed)
    covariance = covariance | places if covariance.get("vcov") == "HAC" else covariance
    formula = " | ".join(["y ~ diff(a) + lag(g)", *formula.split(" | ")[1:]])
    fit = bh.ols(formula, SOURCES[source](data, tmp_path), **weights, **covariance | places)
    built = data.assign(
        da=data.a - merged(data, "a", 1, **places), lg=merged(data, "g", 1, **places)
    )
    book = Textbook(built, "da + lg", *others, **weights)
    matrix, _ = book.covariance(book.projected, book.residuals, **covariance)
    names = [spelt(name.replace("da", "diff(a)").replace("lg", "lag(g)")) for name in book.names]
    table, said = fit.tidy().rename(index=spelt).loc[names], f"{formula} {covariance} {source}"
    assert_allclose(table.coef, book.beta, 1e-8, 1e-11, err_msg=said)
    assert_allclose(table.se, np.sqrt(np.diag(matrix)), 1e-7, err_msg=said)


@pytest.mark.parametrize("seed", range(2000, 2030))
def test_a_subset_and_an_expression_of_weights_equal_rows_made_by_hand(seed, tmp_path):
    formula, _, _, covariance, source = drawn(seed)
    data, weights = panel(seed), "1 / (1 + a^2)"
    got = bh.ols(
        formula, SOURCES[source](data, tmp_path), subset="b < 1", weights=weights, **covariance
    )
    want = bh.ols(
        formula, data[data.b < 1].assign(w=1 / (1 + data.a**2)), weights="w", **covariance
    )
    assert_allclose(got.tidy(), want.tidy(), 1e-6, err_msg=f"{formula} {covariance} {source}")


@pytest.mark.parametrize("seed", range(1000, 1030))
def test_another_covariance_gives_what_a_fresh_fit_does(seed):
    formula, _, weights, covariance, _ = drawn(seed)
    data = panel(seed)
    if seed % 2:  # then the rows change
        data.loc[[5, 6], ["wave", "order", "lat"]] = np.nan
    first = bh.ols(formula, data, **weights, **COVARIANCES[seed % 5])
    got, want = first.with_vcov(**covariance), bh.ols(formula, data, **weights, **covariance)
    assert got.nobs == want.nobs
    assert_allclose(got.tidy(), want.tidy(), 1e-8)


@pytest.mark.parametrize(
    ("first", "then"),
    [
        ({"vcov": "HAC", "time": "order", "lags": 1}, {"vcov": "HAC", "lags": 3}),
        ({"vcov": "DK", "time": "period", "lags": 1}, {"vcov": "DK", "lags": 2}),
        ({"cluster": "state"}, {"vcov": "CR2"}),
        ({"cluster": "state", "vcov": "CR3"}, {"vcov": "cr1"}),
    ],
)
def test_another_covariance_keeps_the_time_and_the_clusters(first, then):
    got = bh.ols("y ~ a", panel(0), **first).with_vcov(**then)
    assert_allclose(got.se, bh.ols("y ~ a", panel(0), **first | then).se, 1e-12)


def test_a_declared_panel_has_no_durbin_watson_in_the_order_of_its_rows():
    found = bh.ols("y ~ a", panel(0), panel="unit", time="period").diagnose()["Durbin-Watson"]
    assert np.isnan([found.statistic, found.pvalue]).all()


@pytest.mark.parametrize("formula", ["y ~ a + g", "y ~ a | unit + period", "y ~ a | unit | x ~ z1"])
def test_another_covariance_solves_nothing_again_on_the_same_rows(formula):
    fit = bh.ols(formula, panel(0), cluster="wave")
    for options in COVARIANCES:
        assert fit.with_vcov(**options).model.fit.solution is fit.model.fit.solution


@pytest.mark.parametrize("formula", ["y ~ a", "y ~ a | unit"])
@pytest.mark.parametrize("options", [{"vcov": "HC1"}, {"cluster": "state"}, {"cluster": "holed"}])
def test_another_covariance_refuses_data_that_was_edited(formula, options):
    data = {name: column.to_numpy(copy=True) for name, column in panel(0).dropna().items()}
    data["holed"] = np.where(data["a"] > 2, np.nan, data["wave"])
    fit = bh.ols(formula, data, cluster="wave")
    data["y"][7] += 1
    with pytest.raises(bh.BetahatError, match="has changed"):
        fit.with_vcov(**options)
