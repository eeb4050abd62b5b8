"""A regression for each group or window. polars-ds gives coefficients only, and reads polars."""

from functools import partial

import numpy as np

import betahat as bh
from benchmarks.harness import Case, Race


def frames(rows, columns, library, **others):
    import polars as pl

    rng = np.random.default_rng(rows + columns)
    data = {f"x{j}": rng.standard_normal(rows) for j in range(columns)}
    names = list(data)
    data["y"] = sum(data.values()) + rng.standard_normal(rows)
    table = pl.DataFrame(data | others)
    return names, table, table.to_pandas() if library == "pandas" else table


def by_group(_folder, rows, groups, columns=3, library="polars", text=False):
    labels = np.random.default_rng(groups).permutation(rows) % groups
    if text:
        labels = np.char.add("firm ", labels.astype(str))
    names, table, data = frames(rows, columns, library, g=labels)

    def ours():
        fits = bh.ols_by("y ~ " + " + ".join(names), data, by="g")
        return fits.coef[names[0]], fits.se

    def polars_ds():
        import polars_ds as pds

        fits = table.group_by("g").agg(pds.lin_reg(*names, target="y", add_bias=True).alias("b"))
        return fits.sort("g")["b"].list.first().to_numpy()

    return Race(ours, {"polars-ds": polars_ds})


def predicting(_folder, rows, groups):
    """Both fit, and give each row its own group's fitted value."""
    labels = np.random.default_rng(groups).permutation(rows) % groups
    names, table, _ = frames(rows, 3, "polars", g=labels)

    def polars_ds():
        import polars_ds as pds

        fits = pds.lin_reg(*names, target="y", add_bias=True, return_pred=True)
        return table.select(fits.over("g").struct.field("pred")).to_numpy()

    formula = "y ~ " + " + ".join(names)
    return Race(lambda: bh.ols_by(formula, table, by="g").predict(table), {"polars-ds": polars_ds})


def with_effects(_folder, rows, groups):
    rng = np.random.default_rng(groups)
    firm = rng.integers(0, rows // 20, rows)
    others = {"g": firm % groups, "firm": firm, "year": rng.integers(0, 10, rows)}
    names, _, data = frames(rows, 3, "pandas", **others)
    formula = f"y ~ {' + '.join(names)} | firm + year"

    def ours():
        fits = bh.ols_by(formula, data, by="g", cluster="firm")
        return fits.coef[names[0]], fits.se

    def pyfixest():
        import pyfixest as pf

        fits = [pf.feols(formula, rows, vcov={"CRV1": "firm"}) for _, rows in data.groupby("g")]
        return np.array([fit.coef()[names[0]] for fit in fits]), [fit.se() for fit in fits]

    return Race(ours, {"pyfixest": pyfixest})


def by_window(_folder, rows, window, columns=3, library="polars"):
    names, table, data = frames(rows, columns, library)
    first = window or 100

    def ours():
        fits = bh.rolling("y ~ " + " + ".join(names), data, window)
        return fits.coef[names[0]].iloc[first:], fits.se, fits.prediction

    def polars_ds():
        import polars_ds as pds

        options = {"target": "y", "add_bias": True}
        if window is None:
            fits = pds.recursive_lin_reg(*names, start_with=first, **options)
        else:
            fits = pds.rolling_lin_reg(*names, window_size=window, **options)
        return table.select(fits.struct.field("coeffs").list.first())[first:].to_numpy()

    return Race(ours, {"polars-ds": polars_ds})


def groups(name, target=None, **shape):
    return Case(name, partial(by_group, **shape), {"fastest": target} if target else {})


def windows(name, target=None, **shape):
    return Case(name, partial(by_window, **shape), {"fastest": target} if target else {})


CASES = [
    groups("Groups, 10k in 2M x 3, polars", 3, rows=2_000_000, groups=10_000),
    groups("Groups, 10k in 2M x 3, pandas", 3, rows=2_000_000, groups=10_000, library="pandas"),
    groups("Groups, 10k text labels in 2M x 3", rows=2_000_000, groups=10_000, text=True),
    groups("Groups, 10k in 2M x 10", rows=2_000_000, groups=10_000, columns=10),
    groups("Groups, 5 in 2M x 3", rows=2_000_000, groups=5),
    groups("Groups, 1M in 8M x 3", rows=8_000_000, groups=1_000_000),
    groups("Groups, 10 in 1,000 x 3", rows=1000, groups=10),
    groups("Groups, 60 in 12,000 x 3, polars", 1, rows=12_000, groups=60),
    groups("Groups, 60 in 12,000 x 3, pandas", 1, rows=12_000, groups=60, library="pandas"),
    groups("Groups, 1,000 in 60,000 x 3, polars", 1, rows=60_000, groups=1000),
    groups("Groups, 1,000 in 60,000 x 3, pandas", 1, rows=60_000, groups=1000, library="pandas"),
    Case("Groups, predict with 10k in 1M x 3", partial(predicting, rows=10**6, groups=10_000)),
    Case(
        "Groups, 200 in 1M x 3, two effects, clustered",
        partial(with_effects, rows=10**6, groups=200),
        {"fastest": 2},
    ),
    windows("Rolling, 250 in 2M x 3, polars", 5, rows=2_000_000, window=250),
    windows("Rolling, 250 in 2M x 3, pandas", 5, rows=2_000_000, window=250, library="pandas"),
    windows("Rolling, 20 in 2M x 3", rows=2_000_000, window=20),
    windows("Rolling, 50,000 in 2M x 3", rows=2_000_000, window=50_000),
    windows("Rolling, expanding in 2M x 3", rows=2_000_000, window=None),
    windows("Rolling, 250 in 500k x 10", rows=500_000, window=250, columns=10),
    windows("Rolling, 250 in 1,000 x 3", rows=1000, window=250),
]
