"""One table, and the comparison of an engine's fit with the fit in memory."""

import numpy as np
import pandas as pd


def panel(rows=1200, seed=0):
    """Each partition of it has other levels, and some rows are incomplete."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "t": rng.permutation(rows),
            "x": rng.normal(size=rows),
            "z": rng.normal(size=rows),
            "epoch": 1.7e9 + rng.uniform(0, 1000, rows),
            "year": rng.integers(1990, 2025, rows),
            "region": np.array(list("fbdaec"))[np.arange(rows) * 6 // rows],
            "firm": rng.integers(0, 40, rows),
            "w": rng.uniform(0.5, 2, rows),
            "count": rng.integers(1, 4, rows),
        }
    )
    frame["d"] = frame.z + rng.normal(size=rows)
    frame["y"] = frame.x - frame.d + frame.firm / 9 + rng.normal(size=rows) * (1 + frame.x.abs())
    frame.loc[::53, "x"] = np.nan
    frame.loc[7::101, "w"] = 0.0
    return frame


def assert_same_fit(ours, expected, robust_rtol=1e-12):
    assert list(ours.coef.index) == list(expected.coef.index)
    assert (ours.nobs, ours.dropped) == (expected.nobs, expected.dropped)
    assert ours.aliased.keys() == expected.aliased.keys()
    assert (ours.coef.isna() == expected.coef.isna()).all()
    assert ((ours.coef - expected.coef).abs() / (expected.coef.abs() + expected.se)).max() < 1e-12
    np.testing.assert_allclose(ours.se, expected.se, rtol=robust_rtol)
    np.testing.assert_allclose(ours.r2, expected.r2, rtol=1e-12)


def assert_close(ours, expected, tolerance=1e-11):
    ours, expected = np.asarray(ours, float), np.asarray(expected, float)
    assert ours.shape == expected.shape
    np.testing.assert_allclose(ours, expected, 0, tolerance * np.nanmax(np.abs(expected)))


def collected(result):
    """The results alone, as a pandas object."""
    if hasattr(type(result), "compute"):
        return result.compute()
    return result.toArrow().to_pandas().drop(columns=panel().columns).squeeze(axis=1)
