"""The routes that only many levels or many rows take, against plain dense NumPy."""

import numpy as np
import pandas as pd
import pytest
from inference_oracle import close
from textbook import repaired

import betahat as bh


class Dense:
    def __init__(self, X, y, weights):
        self.X, self.n, self.k = X * np.sqrt(weights)[:, None], *X.shape
        self.Q, triangle = np.linalg.qr(self.X)
        self.factor, self.y = np.linalg.inv(triangle), y * np.sqrt(weights)
        self.errors = self.y - self.Q @ (self.Q.T @ self.y)
        self.leverage = (self.Q**2).sum(1)

    def scores(self, power=0):
        rest = np.where(self.leverage > 1 - 1e-9, np.inf, 1 - self.leverage)
        return self.Q * (self.errors / rest**power)[:, None] @ self.factor.T

    def clustered(self, *keys):
        sums = pd.DataFrame(self.scores()).groupby(list(keys)).sum().to_numpy()
        return sums.T @ sums * (self.n - 1) / (self.n - self.k)


@pytest.fixture(scope="module", params=[0.0, 0.99999], ids=["orthogonal", "correlated"])
def levels(request):
    """Level 299 has one row."""
    rng, rows = np.random.default_rng(0), 1500
    x, z, y = rng.normal(size=(3, rows))
    z = request.param * x + (1 - request.param**2) ** 0.5 * z
    data = pd.DataFrame(
        {"x": x, "z": z, "y": y + x, "g": np.append(np.arange(rows - 1) % 299, 299)}
    )
    data["w"], (data["a"], data["b"]) = rng.uniform(1, 2, rows), rng.integers(0, 400, (2, rows))
    X = np.column_stack([np.ones(rows), data.g.to_numpy()[:, None] == range(1, 300), x, z])
    fit = bh.ols("y ~ C(g) + x + z", [data[:200], data[200:]], weights="w")
    return fit, data, Dense(X, data.y.to_numpy(), data.w.to_numpy())


def test_many_levels_with_robust_errors(levels):
    fit, data, dense = levels
    assert fit.with_vcov("HC0").se.to_numpy() == close(np.linalg.norm(dense.scores(), axis=0))
    want = np.linalg.norm(dense.scores(1), axis=0)
    want[299] = np.nan
    assert fit.with_vcov("HC3").se.to_numpy() == close(want)
    count = data.a.nunique()
    want = np.sqrt(dense.clustered(data.a).diagonal() * count / (count - 1))
    assert fit.with_vcov(cluster="a").se.to_numpy() == close(want)


def test_many_levels_with_two_way_clusters(levels):
    fit, data, dense = levels
    raw = dense.clustered(data.a) + dense.clustered(data.b) - dense.clustered(data.a, data.b)
    count = min(data.a.nunique(), data.b.nunique())
    want = repaired(raw * count / (count - 1), fit.with_vcov("iid").cov.to_numpy())
    with pytest.warns(bh.BetahatWarning, match="negative eigenvalues"):
        errors = fit.with_vcov(cluster=["a", "b"]).se
    np.testing.assert_allclose(errors, np.sqrt(want.diagonal()), 1e-9)


def test_many_levels_with_leverages_and_intervals(levels):
    fit, data, dense = levels
    result = fit.influence()
    assert result.leverage.to_numpy() == close(dense.leverage)
    assert list(result.index[result.studentised.isna()]) == [1499]
    want = fit.sigma * np.sqrt(dense.leverage / data.w.to_numpy())
    assert fit.predict_interval(data).se.to_numpy() == close(want)


def test_many_levels_tested_three_ways(levels):
    fit, data, _ = levels
    want = fit.anova(2).fstat["C(g)"]
    assert bh.compare(bh.ols("y ~ x + z", data, weights="w"), fit).fstat.iloc[1] == close(want)
    assert fit.test(" = ".join([*fit.coef.index[1:300], "0"])).fstat == close(want)
    recoded = bh.ols("y ~ I(x + z) + z", data, weights="w")
    assert bh.compare(recoded, fit).fstat.iloc[1] == close(want)


def test_rows_enough_for_threads_and_pieces():
    rng, rows = np.random.default_rng(1), 120_000
    X, weights = rng.normal(size=(rows, 3)) + 10, rng.uniform(1, 2, rows)
    y = X.sum(1) + np.convolve(rng.normal(size=rows), np.ones(5), "same")
    dense, fit = (
        Dense(np.column_stack([np.ones(rows), X]), y, weights),
        bh.ols(X=X, y=y, weights=weights),
    )
    scores = dense.scores()
    variances = sum(
        (2 - (lag == 0)) * (1 - lag / 8) * (scores[lag:] * scores[: rows - lag]).sum(0)
        for lag in range(8)
    )
    want = np.sqrt(variances * rows / (rows - 4))
    assert fit.with_vcov("HAC", lags=7).se.to_numpy() == close(want)
    order = rng.permutation(rows)
    shuffled = bh.ols(
        X=X[order], y=y[order], weights=weights[order], vcov="HAC", lags=7, time=order
    )
    assert shuffled.se.to_numpy() == close(want)
    assert fit.with_vcov("HC3").se.to_numpy() == close(np.linalg.norm(dense.scores(1), axis=0))
    want = (np.diff(dense.errors) ** 2).sum() / (dense.errors**2).sum()
    assert [each.diagnose()["Durbin-Watson"].statistic for each in (fit, shuffled)] == close(
        [want] * 2
    )
    assert fit.anova(1).sum_sq.to_numpy()[:3] == close((dense.Q.T @ dense.y)[1:] ** 2)
    smaller = bh.ols(X=X[:, 1:], y=y, weights=weights)
    assert bh.compare(smaller, fit).fstat.iloc[1] == close(fit.tvalue["x1"] ** 2)


def test_a_batch_whose_residuals_are_all_zero():
    x = np.array([0.0, 0, 1, 1, 2, 2])
    data = pd.DataFrame({"x": x, "y": x + np.array([0, 0, 1, -1, 2, -2])})
    whole = bh.ols("y ~ x", data, vcov="HC0").se.to_numpy()
    assert bh.ols("y ~ x", [data[:2], data[2:]], vcov="HC0").se.to_numpy() == close(whole)


@pytest.mark.filterwarnings("ignore:To seven digits")
def test_a_raw_quartic_is_inferred_from_as_an_orthogonal_one_is():
    rng = np.random.default_rng(2)
    data = {"year": rng.integers(1995, 2025, 3000), "y": rng.normal(size=3000)}
    raw = bh.ols("y ~ year + I(year^2) + I(year^3) + I(year^4)", data, vcov="HC3")
    want = bh.ols("y ~ poly(year, 4)", data, vcov="HC3")
    assert raw.test(", ".join(raw.coef.index[1:])).fstat == close(want.fstat)
    assert raw.anova(1).fstat.to_numpy()[:4] == close(want.tvalue.to_numpy()[1:] ** 2)
    assert raw.influence().to_numpy() == close(want.influence().to_numpy())
