"""Data for groups and windows, and their comparison with `ols` on the same rows."""

import warnings

import numpy as np
import pandas as pd
import pytest

import betahat as bh
from betahat.numerics import tuning

FORMULAS = [
    "y ~ a + b",
    "y ~ a + epoch",
    "y ~ 0 + a + b",
    "y ~ 0 + one + a + epoch",
    "y ~ 1",
    "y ~ year + I(year^2) + I(year^3)",
    "y ~ a + b + total + count",
    "y ~ a * b + offset(count)",
    "y ~ huge + tiny",
    "tiny ~ a + count",
    "exact ~ a + b + count",
    "one ~ a",
    "y ~ (a + b + count + year)^2",
]


def sample(rows, seed=0, groups=6, gaps=False):
    rng = np.random.default_rng(seed)
    a, b, noise, other = rng.normal(size=(4, rows))
    count = rng.integers(0, 9, rows)
    data = pd.DataFrame(
        {
            "y": 1 + 2 * a - b + noise,
            "a": a,
            "b": b,
            "total": a + b,
            "count": count,
            "exact": 3 + 2 * count,
            "one": 0.1,
            "epoch": 1.7e9 + np.arange(rows) + rng.random(rows),
            "year": rng.integers(1990, 2025, rows),
            "huge": b * 1e160,
            "tiny": other * 1e-140,
            "w": rng.lognormal(0, 2, rows),
            "n": rng.integers(0, 4, rows),
            "f": rng.choice(["p", "q", "r"], rows),
            "g": rng.integers(0, groups, rows),
        }
    )
    if gaps:
        for name in ("y", "a", "w"):
            data.loc[rng.random(rows) < 0.04, name] = np.nan
    return data


@pytest.fixture(params=["plain", "compiled", "unsorted"])
def kernels(request, monkeypatch):
    """Runs a test through NumPy and through each of the compiled kernels, whatever its size."""
    route = request.param
    monkeypatch.setattr(tuning, "COMPILED_CELLS_OF_MANY", 10**18 if route == "plain" else -1)
    monkeypatch.setattr(tuning, "LONG_GROUP_ROWS", 1 if route == "unsorted" else 10**18)


def quietly(call, *arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", bh.BetahatWarning)
        return call(*arguments, **options)


def assert_promise(coef, se, fit):
    """Within the accuracy promise of a Fit, with NaN at the same terms."""
    wanted, errors = fit.coef.to_numpy(), fit.se.to_numpy()
    coef, se = np.asarray(coef[fit.coef.index]), np.asarray(se[fit.coef.index])
    np.testing.assert_array_equal(np.isnan(coef), np.isnan(wanted))
    assert not (np.abs(coef - wanted) > 1e-12 * (np.abs(wanted) + np.nan_to_num(errors))).any()
    np.testing.assert_allclose(se, errors, rtol=1e-12)
