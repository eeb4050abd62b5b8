"""Files, beside peers that load them whole."""

from functools import partial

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


def beside_polars(data, scan):
    """`scan` takes the polars module, and gives the same rows as a LazyFrame."""

    def polars_ds():
        import polars as pl
        import polars_ds as pds

        fit = scan(pl).select(pds.lin_reg(*TERMS, target="y", add_bias=True))
        return np.roll(fit.collect().item(), 1)

    def polars_with_numpy():
        import polars as pl

        Z = scan(pl).select(pl.lit(1.0), *TERMS, "y").collect().to_numpy()
        products = Z.T @ Z
        return np.linalg.solve(products[:-1, :-1], products[:-1, -1])

    return Race(
        lambda: ours(data), {"polars-ds": polars_ds, "polars with NumPy": polars_with_numpy}
    )


def large_parquet(folder):
    write(path := folder / "rows.parquet", 20_000_000, pyarrow.parquet.ParquetWriter)
    race = beside_polars(path, lambda pl: pl.scan_parquet(path))
    return Race(race.ours, {"polars-ds": race.peers["polars-ds"]})


def large_csv(folder):
    write(path := folder / "rows.csv", 4_000_000, pyarrow.csv.CSVWriter, decimals=6)
    return beside_polars(path, lambda pl: pl.read_csv(path).lazy())


def table(rows):
    """Numbers, and two columns of text that the model does not use."""
    import polars as pl

    rng = np.random.default_rng(rows)
    X = rng.standard_normal((len(TERMS), rows))
    y = np.linspace(-1, 1, len(TERMS)) @ X + rng.standard_normal(rows)
    texts = pl.Series(["Smith, John", 'said "yes" twice', "a plain remark", "Paris, TX"])
    city, note = (texts.gather(codes) for codes in rng.integers(0, len(texts), (2, rows)))
    return pl.DataFrame({"city": city, **dict(zip(TERMS, X, strict=True)), "y": y, "note": note})


def snappy(folder, rows, opened=lambda path: path):
    table(rows).to_pandas().to_parquet(path := folder / "rows.parquet")
    return beside_polars(opened(path), lambda pl: pl.scan_parquet(path))


def lazy_frame(folder):
    import polars as pl

    return snappy(folder, 2_000_000, pl.scan_parquet)


def duckdb_query(_folder):
    import duckdb

    connection = duckdb.connect()
    connection.from_arrow(table(2_000_000).to_arrow()).create("sales")
    query = f"SELECT y, {', '.join(TERMS)} FROM sales WHERE x0 > -1"
    return beside_polars(bh.sql(query, connection), lambda _: connection.sql(query).pl().lazy())


def quoted_csv(folder, rows, name="rows.csv"):
    with pa.output_stream(path := folder / name) as file:
        file.write(table(rows).write_csv(quote_style="non_numeric", float_precision=4).encode())
    return beside_polars(path, lambda pl: pl.read_csv(path, columns=[*TERMS, "y"]).lazy())


def workbook(folder):
    table(30_000).write_excel(path := folder / "rows.xlsx")
    return beside_polars(path, lambda pl: pl.read_excel(path).lazy())


CASES = [
    Case("Parquet 20M x 10", large_parquet, {"fastest": 2}),
    Case("Parquet from pandas, 4M x 10", partial(snappy, rows=4_000_000), {"fastest": 1.5}),
    Case("Parquet from pandas, 300k x 10", partial(snappy, rows=300_000), {"fastest": 1}),
    Case("LazyFrame 2M x 10", lazy_frame, {"fastest": 1}),
    Case("DuckDB query 2M x 10", duckdb_query, {"fastest": 1}),
    Case("CSV 4M x 10", large_csv, {"fastest": 0.9}),
    Case("CSV with quoted text, 2M x 10", partial(quoted_csv, rows=2_000_000), {"fastest": 1.3}),
    Case("CSV with quoted text, 200k x 10", partial(quoted_csv, rows=200_000), {"fastest": 1}),
    Case("Gzip CSV 300k x 10", partial(quoted_csv, rows=300_000, name="a.csv.gz"), {"fastest": 1}),
    Case("Workbook 30k x 10", workbook, {"fastest": 0.9}),
]
