"""Slopes and means worked out from `predict` and `design_matrix` on altered copies of the data."""

import itertools

import numpy as np
import pandas as pd


def workers(rows=240, seed=0):
    """Unbalanced factors, columns that are correlated with them, and noise that grows with x."""
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(
        {
            "g": rng.choice(["b", "a", "c"], rows, p=[0.5, 0.3, 0.2]),
            "h": rng.choice(["u", "v"], rows, p=[0.7, 0.3]),
            "k": rng.integers(1, 4, rows),
            "firm": rng.integers(0, 12, rows),
            "flag": rng.random(rows) < 0.4,
            "z": rng.uniform(0.5, 2, rows),
            "w": rng.uniform(0.2, 3, rows),
            "n": rng.integers(1, 4, rows),
            "day": np.datetime64("2020-01-01") + rng.integers(0, 700, rows).astype("m8[D]"),
        }
    )
    frame["x"] = rng.uniform(1, 3, rows) + 0.3 * (frame.g == "a")
    frame["e"] = frame.w + frame.z + rng.normal(size=rows)
    signal = frame.x * (frame.z + (frame.g == "c")) + (frame.h == "v") + frame.firm / 6 + frame.e
    return frame.assign(y=signal + frame.x * rng.normal(size=rows) / 2)


def _mean_row(fit, frame):
    """The mean prediction, and then the mean row of X."""
    return np.append(np.nanmean(fit.predict(frame)), fit.design_matrix(frame).mean())


def _with_error(fit, row):
    return row[0], np.sqrt(row[1:] @ np.nan_to_num(fit.cov.to_numpy()) @ row[1:])


def finite_slope(fit, frame, column, step=1e-6):
    """The average slope and its standard error, by central differences."""
    up, down = (frame.assign(**{column: frame[column] + by}) for by in (step, -step))
    return _with_error(fit, (_mean_row(fit, up) - _mean_row(fit, down)) / (2 * step))


def contrast(fit, frame, column, level, first):
    rows = [_mean_row(fit, frame.assign(**{column: each})) for each in (level, first)]
    return _with_error(fit, rows[0] - rows[1])


def grid_mean(fit, **values):
    """Over every combination of the values."""
    grid = pd.DataFrame(itertools.product(*map(np.atleast_1d, values.values())), columns=[*values])
    return _with_error(fit, _mean_row(fit, grid))


def assert_answers(result, expected, rtol=1e-10, atol=1e-12):
    found = np.column_stack([result.coef, result.se])
    np.testing.assert_allclose(found, np.array(expected, ndmin=2), rtol=rtol, atol=atol)
