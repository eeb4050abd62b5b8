"""One model gives the same fit through every source."""

import io
import sys
from contextlib import closing

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from source_helpers import DRIVERS, POSTGRES_DRIVERS, connect, execute

import betahat as bh
from betahat.numerics import tuning

FORMULA = "y ~ scale(x) + g"
ROWS, PART = 3_000, 700


def make_frame():
    """Levels arrive late and in reverse order, the range of x drifts, and clusters span parts."""
    draw, row = np.random.default_rng(7), np.arange(ROWS)
    level = 3 - draw.integers(0, 1 + row // 800)
    firm = draw.integers(0, 10 + row // 100)
    x = np.round(row / 30 + draw.normal(size=ROWS), 4)
    y = np.round(0.1 * x + level + np.sin(firm) + draw.normal(size=ROWS), 4)
    frame = pd.DataFrame({"y": y, "x": x, "g": np.array(list("abcd"))[level], "firm": firm})
    frame.loc[[5, 1500], "y"] = np.nan
    frame.loc[2999, "g"] = None
    return frame


FRAME = make_frame()
PARTS = [FRAME[start : start + PART] for start in range(0, ROWS, PART)]


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(tuning, "MOST_BATCH_ROWS", 500)
    monkeypatch.setattr(tuning, "THREADED_CELLS", 0)


def check(data):
    """Against dense algebra on the complete rows."""
    fit = bh.ols(FORMULA, data, cluster="firm")
    scaled = (FRAME.x - FRAME.x.mean()) / FRAME.x.std()
    rows = FRAME.assign(x=scaled).dropna()
    X = np.column_stack([np.ones(len(rows)), rows.x, *(rows.g == level for level in "bcd")])
    coef = np.linalg.lstsq(X, rows.y)[0]
    residuals = rows.y - X @ coef
    scores = pd.DataFrame(X * residuals.to_numpy()[:, None]).groupby(rows.firm.to_numpy()).sum()
    (n, k), clusters = X.shape, len(scores)
    moves = scores.to_numpy() @ np.linalg.inv(X.T @ X)
    se = np.sqrt((moves**2).sum(0) * clusters / (clusters - 1) * (n - 1) / (n - k))

    assert list(fit.coef.index) == ["Intercept", "scale(x)", "g[T.b]", "g[T.c]", "g[T.d]"]
    assert fit.nobs == ROWS - 3
    np.testing.assert_allclose(fit.coef, coef, rtol=1e-11)
    np.testing.assert_allclose(fit.se, se, rtol=1e-11)
    np.testing.assert_allclose(fit.residuals(), residuals.reindex(FRAME.index), atol=1e-11)


def as_records():
    records = np.ma.array(FRAME.fillna({"g": ""}).to_records(False, column_dtypes={"g": "U1"}))
    records["g"][FRAME.g.isna().to_numpy()] = np.ma.masked
    return records


IN_MEMORY = {
    "pandas": lambda: FRAME,
    "pandas, nullable": FRAME.convert_dtypes,
    "pandas, Arrow": lambda: FRAME.convert_dtypes(dtype_backend="pyarrow"),
    "pandas, objects": lambda: FRAME.astype(object),
    "polars": lambda: pl.from_pandas(FRAME),
    "polars, Categorical": lambda: pl.from_pandas(FRAME).cast({"g": pl.Categorical}),
    "polars, lazy": lambda: pl.from_pandas(FRAME).lazy(),
    "Arrow": lambda: pa.table(FRAME),
    "Arrow stream": lambda: pa.table(FRAME).to_reader(PART),
    "dict": lambda: FRAME.to_dict("list"),
    "structured": as_records,
    "list": lambda: PARTS,
    "generator": lambda: (part for part in PARTS),
}


@pytest.mark.parametrize("source", IN_MEMORY)
def test_in_memory(source):
    check(IN_MEMORY[source]())


def write_partitions(path):
    for number, part in enumerate(PARTS):
        (folder := path / f"part={number}").mkdir(parents=True)
        part.iloc[:, :: (-1) ** number].to_parquet(folder / "rows.parquet", index=False)


def write_csv_folder(path):
    path.mkdir()
    for number, part in enumerate(PARTS):
        part.iloc[:, :: (-1) ** number].to_csv(path / f"{number}.csv", index=False)


def write_npy(path):
    records = as_records().data
    records["y"][FRAME.g.isna().to_numpy()] = np.nan  # the format has no missing text
    np.save(path, records)


FILES = {
    "a.parquet": lambda path: pq.write_table(pa.table(FRAME), path, row_group_size=100),
    "one-group.parquet": FRAME.to_parquet,
    "partitions": write_partitions,
    "a.feather": FRAME.to_feather,
    "a.arrows": pl.from_pandas(FRAME).write_ipc_stream,
    "a.dta": FRAME.to_stata,
    "a.npy": write_npy,
    "a.csv": lambda path: FRAME.to_csv(path, index=False),
    "a.tsv": lambda path: FRAME.to_csv(path, index=False, sep="\t"),
    "a.csv.gz": lambda path: FRAME.to_csv(path, index=False),
    "csv-folder": write_csv_folder,
    "a.xlsx": lambda path: FRAME.to_excel(path, index=False),
}


@pytest.mark.parametrize("name", FILES)
def test_files(tmp_path, name):
    FILES[name](tmp_path / name)
    check(tmp_path / name)


def test_standard_input(monkeypatch):
    content = io.BufferedReader(io.BytesIO(FRAME.to_csv(index=False).encode()))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(content))
    check("-")


@pytest.mark.parametrize("driver", DRIVERS + POSTGRES_DRIVERS)
def test_sql(driver):
    values = ", ".join(
        "(" + ", ".join("NULL" if pd.isna(cell) else repr(cell) for cell in row) + ")"
        for row in FRAME.itertuples()
    )
    with closing(connect(driver)) as connection:
        execute(connection, "CREATE TEMP TABLE t (i INT, y FLOAT8, x FLOAT8, g TEXT, firm INT)")
        execute(connection, f"INSERT INTO t VALUES {values}")
        check(bh.sql("SELECT * FROM t ORDER BY i", connection))
