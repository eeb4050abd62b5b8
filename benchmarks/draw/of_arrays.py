"""Workloads on NumPy arrays. Each gives its slopes."""

from functools import partial
from importlib import import_module

import numpy as np

import betahat as bh
from benchmarks.cases.selection import PEERS
from benchmarks.draw.tables import log_uniform, numbers, pick
from benchmarks.draw.workload import MOST_CELLS, SLOW_PEER_CELLS, Workload, draw_width
from benchmarks.harness import Race


def _estimated(module, kind, X, y, weights=None):
    return getattr(import_module(module), kind)().fit(X, y, weights).coef_


def _estimators(kind, X, y, weights=None):
    return {name: partial(_estimated, each, kind, X, y, weights) for name, each in PEERS.items()}


def _statsmodels(X, y, weights, vcov):
    import statsmodels.api as sm

    X = sm.add_constant(X)
    model = sm.OLS(y, X) if weights is None else sm.WLS(y, X, weights)
    fit = model.fit(cov_type=vcov or "nonrobust")
    return fit.params[1:], fit.bse[1:]


def arrays(rng, rows):
    width, order = draw_width(rng, rows, 300), pick(rng, {"C": 3, "F": 1})
    dtype = pick(rng, {"float64": 6, "float32": 1})
    weighted, vcov = rng.random() < 0.2, pick(rng, {None: 6, "HC1": 1, "HC3": 1})

    def prepare(_folder):
        X, y = numbers(rng, rows, width)
        X, y = np.asarray(X, dtype, order), y.astype(dtype)
        weights = rng.uniform(0.5, 2, rows) if weighted else None

        def ours():
            fit = bh.ols(X=X, y=y, weights=weights, vcov=vcov)
            return fit.coef.to_numpy()[1:], fit.se.to_numpy()[1:]

        peers = {} if vcov else _estimators("LinearRegression", X, y, weights)
        if vcov or X.size < SLOW_PEER_CELLS:
            peers["statsmodels"] = partial(_statsmodels, X, y, weights, vcov)
        return Race(ours, peers, 1e-5 if dtype == "float64" else 0.1)

    details = [dtype, f"{order} order", "weights" * weighted, vcov]
    return Workload(f"Arrays {rows:,} x {width}, " + ", ".join(filter(None, details)), prepare)


def estimator(rng, rows):
    width, kind = draw_width(rng, rows, 300), pick(rng, {"LinearRegression": 2, "Ridge": 1})
    levels = min(pick(rng, {0: 2, log_uniform(rng, 3, 100): 1}), rows // 20, MOST_CELLS // rows)

    def prepare(_folder):
        X, y = numbers(rng, rows, width)
        if levels:
            X = np.hstack([X, np.eye(levels)[rng.permutation(rows) % levels]])
        X = np.ascontiguousarray(X)
        calls = {"betahat": partial(_estimated, "betahat.sklearn", kind, X, y)}
        calls |= _estimators(kind, X, y)
        # Libraries split a one-hot block's coefficients differently.
        calls = {name: lambda call=call: call()[:width] for name, call in calls.items()}
        return Race(calls.pop("betahat"), calls, 1e-5)

    one_hot = f" and {levels} one-hot" if levels else ""
    return Workload(f"{kind} {rows:,} x {width}{one_hot}", prepare)


def responses(rng, rows):
    width = draw_width(rng, rows, 30)
    count = log_uniform(rng, 2, min(500, MOST_CELLS // rows))

    def prepare(_folder):
        X, y = numbers(rng, rows, width)
        X, Y = np.ascontiguousarray(X), y[:, None] + rng.standard_normal((rows, count))

        def ours():
            fits = bh.ols(X=X, y=Y)
            return fits["y1"].coef.to_numpy()[1:], fits["y1"].se

        peers = _estimators("LinearRegression", X, Y)
        return Race(ours, {name: lambda call=call: call()[0] for name, call in peers.items()}, 1e-5)

    return Workload(f"Arrays {rows:,} x {width}, {count} responses", prepare)
