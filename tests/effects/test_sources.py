"""Where the rows come from, and how they are batched, changes nothing."""

import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from panels import assert_same_terms, panel, with_dummies

import betahat as bh
from betahat.numerics import tuning

FORMULA = "y ~ x + kind | worker + plant + year"
DATA = panel(7, rows=600, workers=150)
PIECES = [DATA[start : start + 70] for start in range(0, len(DATA), 70)]


def written(folder, suffix):
    for number, piece in enumerate(PIECES):
        getattr(piece, f"to_{suffix}")(folder / f"{number}.{suffix}", index=False)
    return folder / f"*.{suffix}"


SOURCES = {
    "polars": lambda _: pl.from_pandas(DATA),
    "lazy": lambda _: pl.from_pandas(DATA).lazy(),
    "reader": lambda _: pa.Table.from_pandas(DATA).to_reader(50),
    "generator": lambda _: iter(PIECES),
    "empty pieces": lambda _: [DATA[:0], *PIECES, DATA[:3].assign(x=np.nan)],
    "csv": lambda folder: written(folder, "csv"),
    "parquet": lambda folder: written(folder, "parquet"),
    "text": lambda _: [piece.assign(worker="w" + piece.worker.astype(str)) for piece in PIECES],
    "categories": lambda _: DATA.astype({"worker": "category", "plant": "category"}),
    "sparse ids": lambda _: [piece.assign(worker=2**62 + piece.worker**5) for piece in PIECES],
    "dates": lambda _: DATA.assign(year=pd.to_datetime(DATA.year.astype(str), format="%Y")),
    "mixed types": lambda _: [
        piece.astype({"worker": (np.int16, float, str, np.uint64)[number % 4]})
        for number, piece in enumerate(PIECES)
    ],
}


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.parametrize("held", [True, False])
def test_every_source_gives_the_same_fit(name, held, tmp_path, monkeypatch):
    if not held:
        monkeypatch.setattr(tuning, "HELD_CELLS", 0)
        monkeypatch.setattr(tuning, "DEFERRED_SUMS", 0)
        monkeypatch.setattr(tuning, "TEXTS_FOR_ARROW", 0)
        monkeypatch.setattr(tuning, "DEMEANED_CELLS", 200)
    options = {"cluster": ["worker", "kind"], "weights": "w" if len(name) % 2 else None}
    fit = bh.ols("y ~ x | worker + plant + year", SOURCES[name](tmp_path), **options)
    monkeypatch.undo()
    assert_same_terms(fit, bh.ols("y ~ x | worker + plant + year", DATA, **options), 1e-10)


def test_a_stream_keeps_its_rows_for_later(monkeypatch):
    monkeypatch.setattr(tuning, "DEMEANED_CELLS", 100)
    fit = bh.ols(FORMULA, iter(PIECES))
    oracle = with_dummies("x + kind", ("worker", "plant", "year"), DATA, vcov="HC1")
    assert_same_terms(fit.with_vcov("HC1"), oracle, 1e-9)
    residuals = fit.residuals()
    np.testing.assert_allclose(residuals[~np.isnan(residuals)], oracle.residuals(), atol=1e-9)


def test_any_thread_count_gives_the_same_bits():
    data = panel(rows=900_000, workers=90_000, plants=3000)
    formula = "y ~ x + p | worker + plant + year"
    first, second = (bh.ols(formula, data, cluster="worker", threads=count) for count in (1, 3))
    assert first.coef.equals(second.coef) and first.se.equals(second.se)
    assert abs(first.coef["x"] - 2) < 5 * first.se["x"]


def test_a_small_fit_loads_neither_numba_nor_pandas():
    script = """
import sys, numpy as np, betahat as bh
rng = np.random.default_rng(0)
row = np.arange(2000)
data = {"y": rng.random(2000), "x": rng.random(2000), "a": row // 8, "b": row // 8 + row % 2}
assert bh.ols("y ~ x | a + b", data, cluster="a").model.se[0] > 0
assert not {"numba", "pandas"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("dtype", ["str", object, "category"])
def test_text_ids_that_seldom_repeat(dtype, monkeypatch):
    monkeypatch.setattr(tuning, "THREADED_CELLS", 0)
    data = panel(rows=40_000, workers=30_000)
    data.loc[data.worker % 50 == 0, "x"] = np.nan  # some levels are left with no row
    padding = np.where(data.t % 2, " ", "")
    named = data.assign(worker=("w" + data.worker.astype(str) + padding).astype(dtype))
    fits = [bh.ols("y ~ x | worker + plant", rows, cluster="worker") for rows in (named, data)]
    assert_same_terms(*fits)
    assert fits[0].dropped == fits[1].dropped and fits[0].df_resid == fits[1].df_resid
