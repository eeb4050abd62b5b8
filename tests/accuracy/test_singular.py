"""Where X'X has no inverse."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from random_designs import with_ones
from rationals import exact_fit

import betahat as bh

pytestmark = pytest.mark.filterwarnings("error", "ignore::betahat.BetahatWarning")


@pytest.fixture
def parts():
    rng = np.random.default_rng(0)
    net, tax = rng.integers(0, 10_000, (2, 900))
    y = rng.standard_normal(900)
    return pd.DataFrame({"net": net / 100, "tax": tax / 100, "total": (net + tax) / 100, "y": y})


def test_the_later_term_is_aliased_with_one_warning(kernel, parts):
    with pytest.warns(bh.BetahatWarning, match=r"tax = -net \+ total") as caught:
        fit = bh.ols("y ~ net + total + tax", parts)
    assert [warning.filename for warning in caught] == [__file__]
    assert fit.aliased == {"tax": "-net + total"}
    assert_allclose(fit.coef[:3], bh.ols("y ~ net + total", parts).coef, rtol=1e-11)
    assert fit.tidy().loc["tax"].isna().all()


def test_error_refuses(parts):
    with pytest.raises(bh.BetahatError, match=r"no inverse: total = net \+ tax"):
        bh.ols("y ~ net + tax + total", parts, singular="error")


def test_min_norm_is_the_pseudo_inverse(parts):
    X = parts[["net", "tax", "total"]].to_numpy()
    fit = bh.ols(X=X, y=parts.y, intercept=False, singular="min_norm")
    assert_allclose(fit.coef, np.linalg.pinv(X, 1e-10) @ parts.y.to_numpy(), rtol=1e-9)


def test_a_near_duplicate_is_fitted_with_a_warning(kernel, parts):
    parts["rounded"] = np.log1p(parts.net).round(7)
    with pytest.warns(bh.BetahatWarning, match=r"To seven digits, rounded = log1p\(net\)"):
        fit = bh.ols("y ~ log1p(net) + rounded", parts)
    X = with_ones(np.column_stack([np.log1p(parts.net), parts.rounded]))
    assert exact_fit(X, parts.y).error_of(fit.coef, fit.se) < 1e-12


@pytest.mark.parametrize("intercept", [True, False])
def test_a_single_row_is_fitted_with_no_error(kernel, intercept):
    fit = bh.ols(X=[[2.0, 3.0]], y=[7.0], intercept=intercept)
    assert (fit.rank, fit.rss, fit.df_resid) == (1, 0, 0)
    assert fit.coef.iloc[0] == (7 if intercept else 3.5)
    assert fit.se.isna().all() and fit.predict([[2.0, 3.0]]) == [7]


def test_fewer_rows_than_terms(kernel):
    rng = np.random.default_rng(1)
    X, y = rng.standard_normal((40, 300)), rng.standard_normal(40)
    fit = bh.ols(X=X, y=y)
    assert_allclose(fit.coef[:40], np.linalg.solve(with_ones(X)[:, :40], y), rtol=1e-9)
    assert fit.coef[40:].isna().all() and fit.rss == 0


def test_a_design_of_zeros_has_rank_zero():
    fit = bh.ols(X=np.zeros(4), y=[1, 2, 3, 4], intercept=False)
    assert (fit.rank, fit.rss, fit.aliased) == (0, 30, {"x1": "0 in every row"})
    assert "x1" in fit.summary()


def test_a_dummy_trap_among_repeated_decimals(kernel):
    rng = np.random.default_rng(2)
    level = np.sort(rng.integers(0, 3, 200_000))
    X = np.eye(3)[level] * [0.1, 0.3, 0.7]
    fit = bh.ols(X=X, y=level + rng.standard_normal(len(level)), weights=np.full(len(level), 0.3))
    assert list(fit.aliased) == ["x3"]


@pytest.mark.parametrize("formula", ["state + county + x", "county + x + size", "size + county"])
def test_many_levels_alias_as_their_dummies_do(kernel, formula):
    rng = np.random.default_rng(3)
    county = rng.permutation(np.arange(1500) % 90)
    data = pd.DataFrame({"x": rng.normal(size=1500), "y": rng.normal(size=1500)})
    data["county"], data["state"] = pd.Categorical(county), pd.Categorical(county % 7)
    data["size"] = np.sqrt(county)
    fit = bh.ols(f"y ~ {formula}", data)
    X = pd.concat(
        [pd.get_dummies(data[[t]], drop_first=True) for t in formula.split(" + ")], axis=1
    )
    dense = bh.ols(X=X.to_numpy(float), y=data.y)
    assert fit.coef.isna().any()
    assert_allclose(fit.coef, dense.coef, rtol=1e-11)
    assert_allclose(fit.se, dense.se, rtol=1e-11)
