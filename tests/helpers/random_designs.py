"""Seeded regression problems that are hard in known ways."""

import numpy as np


def hard_problem(seed, rows=None, most_condition=9):
    """X, y, weights and whether to add an intercept."""
    rng = np.random.default_rng(seed)
    columns = int(rng.integers(1, 9))
    rows = rows or int(rng.choice([columns + 3, 30, 200, 700]))
    style = rng.choice(["normal", "decimals", "integers", "heavy", "trend"])
    X = rng.standard_normal((rows, columns))
    if style == "heavy":
        X = rng.standard_cauchy((rows, columns))
    elif style == "trend":
        X[:, 0] = np.arange(rows) / rows
    if columns > 1 and rng.random() < 0.6:
        sizes = np.logspace(0, -rng.uniform(0, most_condition), columns)
        X = (X * sizes) @ np.linalg.qr(rng.standard_normal((columns, columns)))[0]
    elif style == "decimals" and rows > 20:
        X = rng.choice([0.1, 0.3, 0.7], (rows, columns))
    elif style == "integers" and rows > 20:
        X = np.round(X * 5)
    beta = rng.standard_normal(columns) * rng.choice([0, 1, 1, 30], columns)
    noise = rng.standard_normal(rows) * 10.0 ** rng.choice([0, 0, 0, -1, -3, -7])
    y = X @ beta + noise
    intercept = bool(rng.random() < 0.8)
    if rng.random() < 0.4:
        X = X + 10 ** rng.uniform(0, 3 if not intercept else 4, columns) * rng.choice(
            [0, 1], columns
        )
        y = y + 10 ** rng.uniform(0, 6) * intercept
    if rng.random() < 0.3:
        extreme = rng.choice([0, 150, -165])
        X = X * 10 ** (rng.uniform(-10, 10, columns) + extreme * rng.choice([0, 1], columns))
        y = y * 10 ** (rng.uniform(-10, 10) + extreme)
    weights = None
    if rng.random() < 0.3:
        weights = np.exp(rng.standard_normal(rows) * rng.choice([0.3, 3])) * rng.choice([1, 1e-90])
    return X, y, weights, intercept


def with_ones(X, intercept=True):
    return np.column_stack([np.ones(len(X)), X]) if intercept else X
