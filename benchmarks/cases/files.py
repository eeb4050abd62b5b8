"""Files, beside peers that load them whole."""

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

import betahat as bh
from benchmarks.harness import Case, Race

TERMS = [f"x{j}" for j in range(10)]
FORMULA = "y ~ " + " + ".join(TERMS)
_PIECE = 250_000


def write(path, rows, writer, decimals=None):
    rng = np.random.default_rng(0)
    schema = pa.schema(dict.fromkeys([*TERMS, "y"], pa.float64()))
    with writer(path, schema) as file:
        for _ in range(rows // _PIECE):
            columns = rng.standard_normal((11, _PIECE))
            columns[-1] += np.linspace(-1, 1, 10) @ columns[:-1]
            columns = columns if decimals is None else columns.round(decimals)
            file.write(pa.table(list(columns), schema=schema))
    del columns
    pa.default_memory_pool().release_unused()


def ours(path):
    fit = bh.ols(FORMULA, path)
    return fit.coef, fit.se


def parquet(folder):
    path = folder / "rows.parquet"
    write(path, 20_000_000, pyarrow.parquet.ParquetWriter)

    def polars_ds():
        import polars as pl
        import polars_ds as pds

        fit = pl.scan_parquet(path).select(pds.lin_reg(*TERMS, target="y", add_bias=True))
        return np.roll(fit.collect().item(), 1)

    return Race(lambda: ours(path), {"polars-ds": polars_ds})


def csv(folder):
    path = folder / "rows.csv"
    write(path, 4_000_000, pyarrow.csv.CSVWriter, decimals=6)

    def polars_with_numpy():
        import polars as pl

        Z = pl.read_csv(path).select(pl.lit(1.0), *TERMS, "y").to_numpy()
        products = Z.T @ Z
        return np.linalg.solve(products[:-1, :-1], products[:-1, -1])

    return Race(lambda: ours(path), {"polars with NumPy": polars_with_numpy})


CASES = [
    Case("Parquet 20M x 10", parquet, {"fastest": 2}),
    Case("CSV 4M x 10", csv, {"fastest": 0.9}),
]
