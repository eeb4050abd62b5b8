"""Cross-validation against one fit, and the scikit-learn estimators."""

import importlib
from functools import partial

import numpy as np

import betahat as bh
from benchmarks.harness import Case, Race

PEERS = {"scikit-learn": "sklearn.linear_model", "oneDAL": "sklearnex.linear_model"}


def problem(rows, columns):
    rng = np.random.default_rng(rows + columns)
    X = rng.standard_normal((rows, columns))
    return X, X @ rng.standard_normal(columns) + rng.standard_normal(rows)


def cross_validation(_folder):
    X, y = problem(1_000_000, 50)

    def ours():
        return bh.cross_validate(X=X, y=y, folds=10, alphas=np.logspace(-3, 5, 50)).mse

    def three_fits():
        for _ in range(3):
            bh.ols(X=X, y=y)

    return Race(ours, {"three single fits": three_fits})


def estimator(kind, method, rows, columns, _folder):
    X, y = problem(rows, columns)
    fitted = {}

    def call(module):
        if method == "fit" or module not in fitted:
            fitted[module] = getattr(importlib.import_module(module), kind)().fit(X, y)
        return fitted[module].coef_ if method == "fit" else fitted[module].predict(X)

    peers = PEERS if columns < rows else {"scikit-learn": PEERS["scikit-learn"]}
    return Race(
        partial(call, "betahat.sklearn"),
        {name: partial(call, module) for name, module in peers.items()},
    )


CASES = [
    Case("Cross-validation 1M x 50, 10 folds, 50 penalties", cross_validation, {"fastest": 1}),
    *(
        Case(
            f"Estimator {kind}.{method} {label} x {columns:,}",
            partial(estimator, kind, method, rows, columns),
            {"scikit-learn": 1},
        )
        for kind, method, shapes in [
            ("LinearRegression", "fit", 4),
            ("Ridge", "fit", 3),
            ("LinearRegression", "predict", 3),
        ]
        for label, rows, columns in [
            ("100", 100, 5),
            ("10k", 10_000, 20),
            ("1M", 1_000_000, 20),
            ("200", 200, 50_000),
        ][:shapes]
    ),
]
