"""Unusual shapes: many responses, one-hot and sparse columns, and wide arrays."""

import importlib
from functools import partial

import numpy as np
from scipy import sparse

import betahat as bh
from benchmarks.cases.arrays import onedal
from benchmarks.harness import Case, Race


def with_response(X, responses=None):
    rng = np.random.default_rng(X.shape)
    shape = () if responses is None else (responses,)
    return X, X @ rng.standard_normal((X.shape[1], *shape)) + rng.normal(size=(X.shape[0], *shape))


def numbers(rows, columns, responses=None):
    return with_response(np.random.default_rng(rows).standard_normal((rows, columns)), responses)


def one_hot(rows, sizes, dense):
    """Level k of each factor has a share in proportion to 1 / k, as words and towns do."""
    rng, blocks = np.random.default_rng(rows), []
    for size in sizes:
        shares = 1 / np.arange(1, size + 1)
        codes = rng.choice(size, rows, p=shares / shares.sum())
        blocks.append(sparse.csr_matrix((np.ones(rows), (np.arange(rows), codes)), (rows, size)))
    X = sparse.hstack(blocks, "csr")
    return with_response(X.toarray() if dense else X)


def scattered(rows, columns, density):
    rng = np.random.default_rng(rows)
    return with_response(sparse.random(rows, columns, density, "csr", random_state=rng))


def estimator(kind, make, _folder):
    X, y = make()

    def call(module):
        return getattr(importlib.import_module(module), kind)().fit(X, y).predict(X[:100])

    # On sparse input scikit-learn stops iterating at a tolerance of 1e-6, and for ridge of 1e-4.
    peers = {"scikit-learn": partial(call, "sklearn.linear_model")}
    return Race(partial(call, "betahat.sklearn"), peers, 5e-2 if sparse.issparse(X) else 1e-6)


def many_responses(rows, responses, _folder):
    X, Y = numbers(rows, 10, responses)

    def ours():
        last = bh.ols(X=X, y=Y)[f"y{responses}"]
        return last.coef, last.se

    def peer():
        from sklearn.linear_model import LinearRegression

        model = LinearRegression().fit(X, Y)
        return model.intercept_[-1], model.coef_[-1]

    return Race(ours, {"scikit-learn": peer})


def robust_responses(rows, responses, clustered, _folder):
    X, Y = numbers(rows, 10, responses)
    options = {"cluster": np.arange(rows) % 50} if clustered else {"vcov": "HC1"}

    def together():
        return np.array([fit.se for fit in bh.ols(X=X, y=Y, **options).values()])

    def in_a_loop():
        return np.array([bh.ols(X=X, y=y, **options).se for y in Y.T])

    return Race(together, {"a loop of fits": in_a_loop})


def wide(rows, columns, peer, _folder):
    X, y = numbers(rows, columns)

    def ours():
        fit = bh.ols(X=X, y=y, intercept=peer == "oneDAL")
        return fit.coef, fit.se

    peers = {
        "oneDAL": partial(onedal, X, y, None),
        "X.T @ X": lambda: np.linalg.solve(X.T @ X, X.T @ y),
    }
    return Race(ours, {peer: peers[peer]})


DESIGNS = {
    "one-hot 3,000 x 280": partial(one_hot, 3_000, [120, 80, 50, 30], dense=True),
    "sparse one-hot 100k x 1,000": partial(one_hot, 100_000, [500, 300, 150, 50], dense=False),
    "sparse 100k x 1,000": partial(scattered, 100_000, 1_000, 0.01),
}
CASES = [
    Case("5,000 responses, 500 x 10", partial(many_responses, 500, 5_000), {"fastest": 1.5}),
    Case("200 responses, 100k x 10", partial(many_responses, 100_000, 200), {"fastest": 1.5}),
    Case(
        "600 responses, 500 x 10, HC1", partial(robust_responses, 500, 600, False), {"fastest": 1}
    ),
    Case(
        "50 responses, 100k x 10, clustered",
        partial(robust_responses, 100_000, 50, True),
        {"fastest": 1},
    ),
    *(
        Case(f"Estimator {kind}.fit {name}", partial(estimator, kind, make), {"fastest": 1})
        for name, make in DESIGNS.items()
        for kind in ("LinearRegression", "Ridge")
    ),
    Case("Arrays 800k x 43", partial(wide, 800_000, 43, "oneDAL"), {"fastest": 2}),
    Case("Arrays 5,000 x 500", partial(wide, 5_000, 500, "oneDAL"), {"fastest": 1}),
    Case("Arrays 45k x 900", partial(wide, 45_000, 900, "X.T @ X"), {"fastest": 1}),
]
