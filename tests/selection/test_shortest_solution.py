import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from rationals import root
from selection_tools import exact_ridge, ridge_error

import betahat as bh


def singular_problem(seed):
    """Integer relations, so that the stored columns are exactly dependent."""
    rng = np.random.default_rng(seed)
    rows, rank = int(rng.choice([3, 12, 40])), int(rng.integers(1, 5))
    base = rng.integers(-20, 20, (rows, rank)).astype(float)
    intercept = bool(rng.random() < 0.5)
    if rng.random() < 0.4:
        base += 1.7e9 * (rng.random(rank) < 0.5) if intercept else 1000
    if rng.random() < 0.4:
        base[:, 0] = 1
    X = np.column_stack([base, base @ rng.choice([0, 0, 1, -2, 3], (rank, rng.integers(1, 4)))])
    X = X[:, rng.permutation(X.shape[1])] if rng.random() < 0.5 else X
    X = np.ldexp(X, rng.integers(-1, 2, X.shape[1]) * rng.choice([0, 3, 30, 100]))
    X = np.ldexp(X, rng.choice([0, 0, 0, 400, -400]))
    weights = rng.uniform(0.1, 3, rows) if rng.random() < 0.4 else None
    return X, rng.normal(5, 1, rows), weights, intercept


@pytest.mark.parametrize("seed", range(150))
def test_coefficients_and_errors_are_the_exact_ones(seed):
    X, y, weights, intercept = singular_problem(seed)
    fit = bh.ols(X=X, y=y, weights=weights, intercept=intercept, singular="min_norm")
    assert ridge_error(fit.coef, X, y, 0, weights, intercept) < 1e-12
    if fit.df_resid:
        variances = exact_ridge(X, y, 0, weights, intercept)[1]
        se = [fit.sigma * root(variance) if variance else 0 for variance in variances]
        assert_allclose(fit.se, se, 1e-12, 1e-300)
    with pytest.warns(bh.BetahatWarning):
        dropped = bh.ols(X=X, y=y, weights=weights, intercept=intercept)
    assert_allclose(fit.fitted(), dropped.fitted(), 1e-11)


@pytest.mark.parametrize("seed", range(150, 210))
def test_ridge_on_dependent_columns(seed):
    X, y, weights, intercept = singular_problem(seed)
    alphas = np.array([0, 1e-40, 1e-22, 1e-10, 1]) * min(max(np.abs(X).max(), 1e-100), 1e100) ** 2
    path = bh.moments(X=X, y=y, weights=weights, intercept=intercept).ridge(alphas)
    for alpha, coef in zip(alphas, path.coef.to_numpy(), strict=True):
        assert ridge_error(coef, X, y, alpha, weights, intercept, posterior=True) < 1e-12


def test_a_constant_column_that_earlier_columns_duplicate():
    rng = np.random.default_rng(0)
    flag, x, y = rng.integers(0, 2, 30), rng.normal(50, 1, 30), rng.normal(9, 1, 30)
    X = np.column_stack([flag, 1 - flag, np.ones(30), x])
    with pytest.warns(bh.BetahatWarning, match="x3 = x1 . x2"):
        fit = bh.ols(X=X, y=y, intercept=False)
    plain = bh.ols(X=X[:, [0, 1, 3]], y=y, intercept=False)
    assert_allclose([fit.coef.dropna(), fit.se.dropna()], [plain.coef, plain.se], 1e-12)
    assert_allclose(fit.predict(X), plain.fitted(), 1e-12)


def test_rounding_in_a_relation_does_not_reach_a_column_in_tiny_units():
    a, b, tiny, y = np.random.default_rng(0).normal(size=(4, 50))
    X = np.column_stack([a, b, tiny * 1e-25, a + b])
    plain = bh.ols(X=X[:, :3], y=y).coef.to_numpy()
    share = (plain[1] + plain[2]) / 3
    expected = [plain[0], plain[1] - share, plain[2] - share, plain[3], share]
    assert_allclose(bh.ols(X=X, y=y, singular="min_norm").coef, expected, 1e-12)


@pytest.mark.parametrize("vcov", ["iid", "HC0"])
def test_an_empty_cell_is_predicted_as_the_pseudo_inverse_does(vcov):
    rng = np.random.default_rng(1)
    g, h = rng.choice(list("abc"), 90), rng.choice(list("uv"), 90)
    h[g == "a"] = "u"
    frame = pd.DataFrame({"g": g, "h": h, "y": rng.normal(size=90)})
    fit = bh.ols("y ~ g * h", frame, singular="min_norm", vcov=vcov)
    b, c, v = g == "b", g == "c", h == "v"
    X, y = np.column_stack([b, c, v, b & v, c & v]).astype(float), frame["y"].to_numpy()
    inverse = np.linalg.pinv(X - X.mean(0), 1e-10)
    inverse = np.vstack([1 / 90 - X.mean(0) @ inverse, inverse])
    spread = fit.sigma if vcov == "iid" else fit.residuals()
    assert_allclose(fit.coef, inverse @ y, 1e-11)
    assert_allclose(fit.se, np.linalg.norm(inverse * spread, axis=1), 1e-11)
    interval, row = fit.predict_interval({"g": ["a"], "h": ["v"]}), inverse[0] + inverse[3]
    assert_allclose(interval.iloc[0, :2], [row @ y, np.linalg.norm(row * spread)], 1e-11)
