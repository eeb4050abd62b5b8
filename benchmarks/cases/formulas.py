"""Formulas on frames in memory. Every contender gives coefficients and standard errors."""

from functools import partial

import numpy as np
import pandas as pd

import betahat as bh
from benchmarks.harness import Case, Race


def frame(rows, columns, levels=0, clusters=0, missing=0.0):
    """The data, and its formula."""
    rng = np.random.default_rng(rows + columns)
    data = pd.DataFrame({f"x{j}": rng.standard_normal(rows) + j % 3 for j in range(columns)})
    terms = list(data)
    data["y"] = data.to_numpy() @ rng.standard_normal(columns) + rng.standard_normal(rows)
    if levels:
        names = np.array([f"level {level:04}" for level in range(levels)])
        data["g"] = pd.array(names[rng.integers(0, levels, rows)], "str")
        terms.append("g")
    if clusters:
        data["firm"] = rng.integers(0, clusters, rows)
    if missing:
        data.loc[rng.random(rows) < missing, "x1"] = np.nan
    return data, "y ~ " + " + ".join(terms)


def statsmodels(formula, data, vcov):
    import statsmodels.formula.api as smf

    fit = smf.ols(formula, data).fit(cov_type=vcov or "nonrobust")
    return fit.params, fit.bse


def pyfixest(formula, data, vcov):
    import pyfixest as pf

    # By default pyfixest also scales HC3 by n / (n - k), which R and statsmodels do not.
    fit = pf.feols(formula, data, vcov=vcov or "iid", ssc=pf.ssc(k_adj=vcov != "HC3"))
    return fit.coef(), fit.se()


def race(_folder, rows, columns, vcov=None, convert=None, **shape):
    data, formula = frame(rows, columns, **shape)
    cluster = "firm" if "firm" in data else None
    given = convert(data) if convert else data

    def ours():
        fit = bh.ols(formula, given, vcov=vcov, cluster=cluster)
        return fit.coef, fit.se

    peers = {"pyfixest": partial(pyfixest, formula, data, {"CRV1": cluster} if cluster else vcov)}
    if not cluster and rows * (columns + shape.get("levels", 0)) <= 11_000_000:
        peers["statsmodels"] = partial(statsmodels, formula, data, vcov)
    return Race(ours, peers)


def to_polars(data):
    import polars as pl

    return pl.from_pandas(data)


def arrow_backed(data):
    return data.convert_dtypes(dtype_backend="pyarrow")


def case(name, targets, *shape, **options):
    return Case(f"Formula, {name}", lambda folder: race(folder, *shape, **options), targets)


ANY, TWENTY = {"fastest": 1}, {"pyfixest": 20}
CASES = [
    case("200 rows, 3 terms", {"fastest": 8}, 200, 3),
    case("2M x 10, HC1", {"pyfixest": 8}, 2_000_000, 10, vcov="HC1"),
    case(
        "2M x 10, 50 levels, 10k clusters",
        {"pyfixest": 30},
        2_000_000,
        10,
        levels=50,
        clusters=10_000,
    ),
    case("200k x 10, 50 levels, 1k clusters", TWENTY, 200_000, 10, levels=50, clusters=1_000),
    case("20k x 10, 50 levels, 100 clusters", TWENTY, 20_000, 10, levels=50, clusters=100),
    case("200 rows, 2 terms and 3 levels", ANY, 200, 2, levels=3),
    case("10k x 6, HC3", ANY, 10_000, 6, vcov="HC3"),
    case("1M x 10, 5% missing", ANY, 1_000_000, 10, missing=0.05),
    case(
        "1M x 10, 5% missing, nullable",
        ANY,
        1_000_000,
        10,
        missing=0.05,
        convert=pd.DataFrame.convert_dtypes,
    ),
    case("1M x 10, Arrow-backed", ANY, 1_000_000, 10, convert=arrow_backed),
    case("1M x 10, polars", ANY, 1_000_000, 10, convert=to_polars),
    case("40k x 3, 2,000 levels", ANY, 40_000, 3, levels=2000),
]
