import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from random_designs import hard_problem
from selection_tools import ridge_error
from sklearn.linear_model import Ridge

import betahat as bh


@pytest.mark.parametrize("seed", range(100))
def test_hard_designs(seed):
    X, y, weights, intercept = hard_problem(seed, rows=25)
    if not intercept and seed % 2:
        X = np.column_stack([np.full(25, 3.0), X])
    alphas = [0, 1e-30, 1e-9, 1e-3, 1, 1e8, 1e40]
    moments = bh.moments(X=X, y=y, weights=weights, intercept=intercept)
    for alpha, coef in zip(alphas, moments.ridge(alphas).coef.to_numpy(), strict=True):
        assert ridge_error(coef, X, y, alpha, weights, intercept) < 1e-12
    assert ridge_error(moments.ridge(1).coef, X, y, 1, weights, intercept) < 1e-12


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("alphas", [[2.0], [0, 0.1, 2, 30, 1e4]])
def test_predictions_rss_and_degrees_of_freedom(intercept, alphas):
    rng = np.random.default_rng(0)
    X, y = rng.normal(3, 1, (40, 4)), rng.normal(9, 1, 40)
    X[:, 0] = X[:, 0] if intercept else 2
    path = bh.moments(X=X, y=y, intercept=intercept).ridge(alphas)
    new = np.reshape(path.predict(X + 1), (40, -1))
    squares = np.linalg.svd(X - X.mean(0) * intercept, compute_uv=False) ** 2
    for at, alpha in enumerate(alphas):
        theirs = Ridge(alpha, fit_intercept=intercept).fit(X, y)
        assert_allclose(new[:, at], theirs.predict(X + 1), 1e-11)
        assert_allclose(path.rss[alpha], ((y - theirs.predict(X)) ** 2).sum(), 1e-11)
        assert_allclose(path.df[alpha], intercept + (squares / (squares + alpha)).sum(), 1e-11)


def test_factors_offsets_and_several_responses():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(300, 4)), columns=list("xoyz"))
    frame["g"] = np.arange(300) % 70
    paths = bh.moments("y + z ~ x + C(g) + offset(o)", frame).ridge(3)
    X = np.column_stack([frame["x"], np.eye(70)[frame["g"], 1:]])
    for name, path in paths.items():
        theirs = Ridge(3).fit(X, frame[name] - frame["o"])
        assert_allclose(path.coef[1:], theirs.coef_, 1e-10)
        assert_allclose(path.predict(frame), theirs.predict(X) + frame["o"], 1e-10)
        assert "C(g)[T.69]" in repr(path)


@pytest.mark.parametrize("alpha", [-1, np.nan, np.inf, [], "1", None, True, [[1, 2]], [1, [2]]])
def test_bad_penalties(alpha):
    with pytest.raises(bh.BetahatError, match="alpha"):
        bh.moments("y ~ x", {"x": [1, 2, 4], "y": [1, 3, 2]}).ridge(alpha)
