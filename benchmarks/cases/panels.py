"""Panel features beside a plain clustered fit of the same rows, and Conley errors."""

from functools import partial

import numpy as np
import pandas as pd

import betahat as bh
from benchmarks.harness import Case, Race

PLAIN = "a plain clustered fit"
TERMS = "y ~ x1 + x2 + x3"


def panel(rows, periods=20):
    rng = np.random.default_rng(15)
    unit, period = np.divmod(np.arange(rows), periods)
    data = pd.DataFrame(rng.standard_normal((rows, 4)), columns=["x1", "x2", "x3", "y"])
    data["y"] += data.x1 + rng.standard_normal(unit.max() + 1)[unit] * period / periods
    return data.assign(unit=unit, year=2000 + period, state=unit % 50)


def beside_plain(effects, options, _folder, terms=TERMS):
    data = panel(1_000_000)

    def plain():
        _ = bh.ols(f"{TERMS} | unit + year", data, cluster="state").se

    return Race(lambda: bh.ols(f"{terms} | {effects}", data, **options).se, {PLAIN: plain})


def many_trends(_folder):
    data = panel(10_000_000, 10)
    return Race(lambda: bh.ols(f"{TERMS} | unit[year] + year", data, cluster="state").se, {})


def places(_folder):
    """Spread evenly over a box around the contiguous United States."""
    rng, data = np.random.default_rng(15), panel(100_000)
    data["lat"], data["lon"] = rng.uniform(25, 49, len(data)), rng.uniform(-124, -67, len(data))
    options = {"vcov": "Conley", "coords": ("lat", "lon"), "cutoff": 100}
    return Race(lambda: bh.ols(TERMS, data, **options).se, {})


CASES = [
    Case(
        "Driscoll-Kraay, 1M rows",
        partial(beside_plain, "unit + year", {"vcov": "DK", "time": "year"}),
        {PLAIN: 0.77},
    ),
    Case(
        "Newey-West within units, 1M rows",
        partial(beside_plain, "unit + year", {"vcov": "HAC", "panel": "unit", "time": "year"}),
        {PLAIN: 0.5},
    ),
    Case(
        "Unit trends, 1M rows",
        partial(beside_plain, "unit[year] + year", {"cluster": "state"}),
        {PLAIN: 0.5},
    ),
    Case(
        "Lags, 1M rows",
        partial(
            beside_plain,
            "unit + year",
            {"cluster": "state", "panel": "unit", "time": "year"},
            terms="y ~ lag(x1) + diff(x2) + lead(x3)",
        ),
        {PLAIN: 0.5},
    ),
    Case("Trends of 1M units, 10M rows", many_trends),
    Case("Conley, 100k places at 100 km", places),
]
