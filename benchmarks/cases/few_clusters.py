"""CR2, CR3 and the bootstrap, each with its fit, beside betahat's own plain clustered fit."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

import betahat as bh
from benchmarks.harness import Case, Race

FORMULA, PLAIN = "y ~ x1 + x2 + x3 | unit + period", "plain clustered fit"


def panel(rng, units, periods):
    unit, period = np.divmod(rng.permutation(units * len(periods)), len(periods))
    state = unit % 50
    x1, x2, x3, noise = rng.standard_normal((4, len(unit))) + np.sin(state * (1 + period))
    columns = {"y": x1 - 2 * x2 + noise, "x1": x1, "x2": x2, "x3": x3}
    return columns | {"unit": unit, "period": np.asarray(periods)[period], "state": state}


def with_errors(vcov, data):
    fit = bh.ols(FORMULA, data, cluster="state", vcov=vcov)
    return fit.coef, fit.pvalue


def bootstrapped(data):
    fit = bh.ols(FORMULA, data, cluster="state")
    return fit.coef, fit.bootstrap("x3 = 0").interval


CALLS = {
    "CR2": partial(with_errors, "CR2"),
    "CR3": partial(with_errors, "CR3"),
    "bootstrap of 9,999 draws": bootstrapped,
}


def in_memory(call, _folder):
    data = pd.DataFrame(panel(np.random.default_rng(15), 40_000, range(25)))
    return Race(partial(call, data), {PLAIN: lambda: with_errors("CR1", data)[0]})


def large_file(call, folder):
    rng, path = np.random.default_rng(15), folder / "panel.parquet"
    tables = (pa.table(panel(rng, 20_000, range(at, at + 5))) for at in range(0, 50, 5))
    with pq.ParquetWriter(path, (first := next(tables)).schema, use_dictionary=False) as writer:
        for table in (first, *tables) * 50:
            writer.write_table(table)
    return Race(partial(call, path), {})


CASES = [
    *(
        Case(f"Clusters 1M x 3, two effects, {name}", partial(in_memory, call), {PLAIN: 1 / 3})
        for name, call in CALLS.items()
    ),
    *(
        Case(f"Clusters 50M x 3 from Parquet, two effects, {name}", partial(large_file, call))
        for name, call in list(CALLS.items())[1:]
    ),
]
