"""A report beside the fit that it describes. A ratio of 0.2 is five times the fit."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import betahat as bh
from benchmarks.harness import Case, Race

ROWS, PIECES = 20_000_000, 20


def pieces(columns):
    rng = np.random.default_rng(columns)
    for _ in range(PIECES):
        X = rng.standard_normal((columns, ROWS // PIECES))
        y = X.sum(0) + rng.standard_normal(X.shape[1])
        yield pa.table({"y": y} | {f"x{j}": x for j, x in enumerate(X)})


def race(folder, columns, in_memory=False):
    if in_memory:
        data = pa.concat_tables(pieces(columns))
    else:
        data = folder / "rows"
        data.mkdir()
        for index, piece in enumerate(pieces(columns)):
            pq.write_table(piece, data / f"{index:02}.parquet")
    fit = bh.ols("y ~ .", data)

    def report():
        fit.report(folder / "report.html")
        return fit.coef

    return Race(report, {"the fit": lambda: bh.ols("y ~ .", data).coef})


CASES = [
    Case("Report 20M x 10, Parquet", lambda folder: race(folder, 10), {"the fit": 0.2}),
    Case("Report 20M x 3, Parquet", lambda folder: race(folder, 3), {"the fit": 0.2}),
    Case("Report 20M x 3, in memory", lambda folder: race(folder, 3, in_memory=True)),
]
