"""Synthetic panels, and their fits with explicit dummies as the oracle."""

import warnings

import numpy as np
import pandas as pd

import betahat as bh


def panel(seed=0, rows=400, workers=60, plants=12, islands=1):
    """Unbalanced, with `islands` groups of workers and plants that share no row."""
    rng = np.random.default_rng(seed)
    island = rng.integers(0, islands, rows)
    data = pd.DataFrame(
        {
            "worker": island * workers + (rng.random(rows) ** 2 * workers).astype(int),
            "plant": island * plants + rng.integers(0, plants, rows),
            "year": rng.integers(2000, 2006, rows),
            "kind": rng.choice(["a", "b", "c"], rows),
            "w": rng.uniform(0.2, 3, rows),
            "n": rng.integers(1, 4, rows),
            "t": rng.permutation(rows),
        }
    )
    return with_outcomes(data, ("worker", "plant", "year"), rng)


def with_outcomes(data, effects, rng):
    shared = sum(rng.normal(size=data[name].max() + 1)[data[name]] for name in effects)
    x, z1, z2, z3, shock, noise = rng.normal(size=(6, len(data)))
    data = data.assign(x=x + shared, z1=z1, z2=z2 + shared / 2, z3=z3)
    data["p"], data["q"] = z1 + z2 + shock + shared, z3 - z1 + shock / 2 + rng.normal(size=len(x))
    return data.assign(y=2 * data.x - data.p + shared + shock + noise * (1 + x**2) ** 0.5)


def without_singletons(data, effects):
    while True:
        alone = np.any([~data.duplicated(name, keep=False) for name in effects], 0)
        if not alone.any():
            return data
        data = data[~alone]


def quietly(formula, data, **options):
    with warnings.catch_warnings(action="ignore"):
        return bh.ols(formula, data, **options)


def with_dummies(terms, effects, data, rest="", **options):
    dummies = " + ".join(f"C({name})" for name in effects)
    return quietly(f"y ~ {dummies} + {terms} {rest}", without_singletons(data, effects), **options)


def assert_same_terms(fit, oracle, rtol=1e-11):
    np.testing.assert_allclose(fit.coef, oracle.coef[fit.coef.index], rtol=rtol)
    np.testing.assert_allclose(fit.se, oracle.se[fit.coef.index], rtol=rtol)
