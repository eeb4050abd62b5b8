"""Predicting from a fit that is already made."""

import betahat as bh
from benchmarks.cases.formulas import frame
from benchmarks.harness import Case, Race


def race(rows):
    import statsmodels.formula.api as smf

    data, formula = frame(rows, 5, levels=5)
    fit, peer = bh.ols(formula, data[:10_000]), smf.ols(formula, data[:10_000]).fit()
    return Race(lambda: fit.predict(data), {"statsmodels": lambda: peer.predict(data)})


CASES = [
    Case(f"Predict, {name} rows", lambda _, rows=rows: race(rows), {"fastest": 1})
    for name, rows in {"100": 100, "10k": 10_000, "1M": 1_000_000}.items()
]
