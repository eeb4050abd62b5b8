"""Predicting from a fit that is already made."""

from functools import partial

import numpy as np

import betahat as bh
from benchmarks.cases.formulas import frame
from benchmarks.harness import Case, Race


def race(rows):
    import statsmodels.formula.api as smf

    data, formula = frame(rows, 5, levels=5)
    fit, peer = bh.ols(formula, data[:10_000]), smf.ols(formula, data[:10_000]).fit()
    return Race(lambda: fit.predict(data), {"statsmodels": lambda: peer.predict(data)})


def one_record(folder, formula):
    """From a loaded model. statsmodels is given arrays, which it reads faster than a frame."""
    import statsmodels.formula.api as smf

    data, _ = frame(10_000, 5, levels=5)
    bh.ols(formula, data).save(folder / "model.json")
    fit, peer = bh.load(folder / "model.json"), smf.ols(formula, data).fit()
    record = data.iloc[0].to_dict()
    columns = {name: np.array([value]) for name, value in record.items()}
    return Race(lambda: fit.predict(record), {"statsmodels": lambda: peer.predict(columns)})


CASES = [
    Case(f"Predict, {name} rows", lambda _, rows=rows: race(rows), {"fastest": 1})
    for name, rows in {"100": 100, "10k": 10_000, "1M": 1_000_000}.items()
] + [
    Case(f"Predict one record, {name}", partial(one_record, formula=formula), {"fastest": 10})
    for name, formula in {
        "plain terms": "y ~ x0 + x1 + x2 + x3 + x4 + g",
        "with a spline": "y ~ bs(x0, df=5) + np.exp(x1) + x2 + g",
        "with a natural spline": "y ~ cr(x0, df=5) + x1 + x2 - 1",
    }.items()
]
