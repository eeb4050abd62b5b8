"""X and y as NumPy arrays. Only betahat and statsmodels give standard errors."""

from functools import partial

import numpy as np

import betahat as bh
from benchmarks.harness import Case, Race


def onedal(X, y, weights):
    from sklearnex.linear_model import LinearRegression

    model = LinearRegression().fit(X, y, weights)
    return model.intercept_, model.coef_


def scikit_learn(X, y, weights):
    from sklearn.linear_model import LinearRegression

    model = LinearRegression().fit(X, y, weights)
    return model.intercept_, model.coef_


def statsmodels(X, y, weights):
    import statsmodels.api as sm

    X = sm.add_constant(X)
    model = sm.OLS(y, X) if weights is None else sm.WLS(y, X, weights)
    fit = model.fit()
    return fit.params, fit.bse


def race(_folder, rows, columns, order="C", correlation=0.0, dtype=float, weighted=False, mean=0.0):
    rng = np.random.default_rng(rows + columns)
    X = rng.standard_normal((rows, columns))
    if correlation:
        X *= (1 - correlation) ** 0.5
        X += correlation**0.5 * rng.standard_normal((rows, 1))
    X += mean
    X = np.asarray(X * 100 if np.dtype(dtype).kind == "i" else X, dtype, order)
    y = X @ rng.standard_normal(columns).astype(X.dtype if X.dtype.kind == "f" else float)
    y += (X[:1000].std() * rng.standard_normal(rows)).astype(y.dtype)
    weights = rng.uniform(0.5, 2, rows) if weighted else None

    def ours():
        fit = bh.ols(X=X, y=y, weights=weights)
        return fit.coef, fit.se

    peers = {"oneDAL": partial(onedal, X, y, weights)}
    if rows * columns <= 50_000_000 and columns <= 50:
        peers["scikit-learn"] = partial(scikit_learn, X, y, weights)
    if rows * columns <= 10_000_000:
        peers["statsmodels"] = partial(statsmodels, X, y, weights)
    return Race(ours, peers, rtol=1e-2 if dtype == np.float32 else 1e-6)


def dummy_trap(_folder):
    rng = np.random.default_rng(0)
    X, y = np.eye(500)[rng.integers(0, 500, 20_000)], rng.standard_normal(20_000)

    def peer():
        import statsmodels.api as sm

        return sm.OLS(y, sm.add_constant(X)).fit().ssr

    return Race(lambda: bh.ols(X=X, y=y).rss, {"statsmodels": peer})


def case(name, target, *shape, **options):
    return Case(
        f"Arrays {name}", lambda folder: race(folder, *shape, **options), {"fastest": target}
    )


CASES = [
    case("5M x 10, C order", 2.5, 5_000_000, 10),
    case("5M x 10, F order", 2.5, 5_000_000, 10, order="F"),
    case("5M x 10, correlated 0.9999", 1.2, 5_000_000, 10, correlation=0.9999),
    case("1M x 50", 2, 1_000_000, 50),
    case("200k x 250", 1.3, 200_000, 250),
    case("50k x 1000", 1, 50_000, 1000),
    case("100 x 5", 1, 100, 5),
    case("10k x 8", 1, 10_000, 8),
    case("30k x 12", 1.5, 30_000, 12),
    case("120k x 12", 1.5, 120_000, 12),
    case("500k x 12", 1.5, 500_000, 12),
    case("300k x 7", 1, 300_000, 7),
    case("10M x 3, mean 50", 1, 10_000_000, 3, mean=50.0),
    case("3M x 17, float32", 1, 3_000_000, 17, dtype=np.float32),
    case("3M x 17, int32", 1, 3_000_000, 17, dtype=np.int32),
    case("1M x 10, weighted", 1, 1_000_000, 10, weighted=True),
    Case("Arrays 20k x 500, a dummy trap", dummy_trap, {"fastest": 1}),
]
