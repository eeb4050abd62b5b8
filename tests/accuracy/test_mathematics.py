"""Formulas against formulaic's dense matrices, and the loss against its definition."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from formulaic import model_matrix
from numpy.testing import assert_allclose

import betahat as bh

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


@pytest.fixture(scope="module")
def data():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(3, 1, (900, 4)), columns=["x", "z", "w", "y"]).abs()
    for name, levels in {"a": "pqr", "b": "stuv", "c": "mn"}.items():
        frame[name] = rng.choice(list(levels), len(frame)).astype(object)
    return frame


@pytest.mark.parametrize(
    "terms",
    [
        "1",
        "a * b * c",
        "a:b",
        "0 + a:b + x",
        "0 + x + z",
        "a / x + z:b:x",
        "poly(x, 2):a + b * z",
        "a:poly(x, 2):poly(z, 2)",
        "C(a, contr.sum) * C(b, contr.sum) * x",
        "C(a, contr.treatment('q')) * C(b, contr.sum)",
        "bs(x, df=4) * c",
    ],
)
def test_a_formula_fits_its_dense_design(kernel, data, terms):
    X = model_matrix(terms, data)
    expected = sm.WLS(data.y, X, data.w).fit()
    fit = bh.ols(f"y ~ {terms}", data, weights="w")
    assert list(fit.coef.index) == list(X.columns)
    assert_allclose(fit.coef, expected.params, rtol=1e-8)
    assert_allclose(fit.cov, expected.cov_params(), rtol=1e-7, atol=1e-12)
    assert_allclose(fit.predict(data), expected.fittedvalues, rtol=1e-10)
    assert_allclose(fit.with_vcov("HC3").se, expected.HC3_se, rtol=1e-8)
    lengths = np.sqrt(data.w.to_numpy())[:, None] * X.to_numpy()
    assert fit.condition == pytest.approx(np.linalg.cond(lengths / np.linalg.norm(lengths, axis=0)))


@pytest.mark.parametrize("terms", ["x + a", "0 + x + z", "0 + I(0 * x + 2) + z"])
@pytest.mark.parametrize("scale", [1, 1e70])
def test_loss_and_gradient(data, terms, scale):
    data = data.assign(y=data.y * scale)
    X, fit = model_matrix(terms, data).to_numpy(), bh.ols(f"y ~ {terms}", data, weights="w")
    beta = np.linspace(-1, 2, X.shape[1]) * scale
    errors, weights = data.y.to_numpy() - X @ beta, data.w.to_numpy()
    assert fit.loss(beta) == pytest.approx(errors @ (weights * errors), rel=1e-13)
    assert_allclose(fit.gradient(beta), -2 * X.T @ (weights * errors), rtol=1e-12)
    assert fit.loss(fit.coef[::-1]) == pytest.approx(fit.rss, rel=1e-12)
    assert_allclose(fit.gradient(fit.coef), 0, atol=1e-8 * scale)


def test_a_fit_cannot_be_changed(data):
    fit = bh.ols("y ~ x", data)
    before, coef = fit.coef.to_dict(), fit.coef
    coef.iloc[0], coef.index.name = 0, "term"
    with pytest.raises(AttributeError):
        fit.nobs = 3
    assert fit.coef.to_dict() == before and fit.se.index.name is None


def test_too_many_levels_are_refused_with_the_remedy():
    data = {"y": np.arange(30_000.0), "firm": np.arange(30_000) // 2, "g": np.arange(30_000) % 3}
    with pytest.raises(bh.BetahatError, match=r"'C\(firm\)' has the most levels.*\| firm"):
        bh.ols("y ~ C(g) + C(firm)", data)


def test_a_tall_sorted_frame_through_several_passes():
    rng, rows = np.random.default_rng(1), 400_000
    data = pd.DataFrame({"t": np.arange(rows, dtype=np.int32), "x": rng.normal(50, 3, rows)})
    data["g"] = np.array(["z", "m", "a", "k"])[data.t * 4 // rows]
    data["firm"] = np.char.add("f", rng.integers(0, 300, rows).astype(str))
    data["y"] = data.x + data.t / rows + rng.normal(size=rows)
    data.loc[rng.random(rows) < 0.05, "y"] = np.nan
    formula = "y ~ center(x) + I(t / 1000) + g"
    fit = bh.ols(formula, data, cluster="firm")
    X, used = model_matrix(formula.partition("~")[2], data), data.y.notna()
    model = sm.OLS(data.y[used], X[used])
    clusters = {"groups": pd.factorize(data.firm[used])[0]}
    assert_allclose(fit.se, model.fit(cov_type="cluster", cov_kwds=clusters).bse, rtol=1e-9)
    assert_allclose(fit.with_vcov("HC1").se, model.fit(cov_type="HC1").bse, rtol=1e-9)
    assert_allclose(fit.residuals()[used], model.fit().resid, atol=1e-9)
