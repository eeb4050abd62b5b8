"""Any source, batching, thread count or size gives the same groups and windows."""

import pickle
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from group_helpers import assert_promise, quietly, sample

import betahat as bh
from betahat.numerics import tuning


def pieces(data, count):
    return [data.iloc[rows] for rows in np.array_split(np.arange(len(data)), count)]


def written(data, path):
    data.to_csv(path, index=False) if path.suffix == ".csv" else data.to_parquet(path)
    return path


SOURCES = {
    "polars": lambda data, _: pl.from_pandas(data),
    "lazy": lambda data, _: pl.from_pandas(data).lazy(),
    "arrow": lambda data, _: pa.Table.from_pandas(data),
    "single rows": lambda data, _: [data[:0], *pieces(data, 300)],
    "generator": lambda data, _: iter(pieces(data, 7)),
    "csv": lambda data, folder: written(data, folder / "a.csv"),
    "parquet": lambda data, folder: written(data, folder / "a.parquet"),
}


@pytest.mark.parametrize("kind", SOURCES)
@pytest.mark.parametrize("formula", ["y ~ a + epoch", "y ~ a + f"])
def test_every_source(kind, formula, tmp_path):
    data = sample(300, groups=2, gaps=True)[["y", "a", "epoch", "f", "g", "year"]]
    data["k"] = np.where(data.year % 2, "odd", "even")
    groups = bh.ols_by(formula, SOURCES[kind](data, tmp_path), by=["k", "g"])
    assert list(groups) == [("even", 0), ("even", 1), ("odd", 0), ("odd", 1)]
    fit = bh.ols(formula, data.query("k == 'odd' and g == 0"))
    assert_promise(groups.coef.loc["odd", 0], groups.se.loc["odd", 0], fit)
    own = groups["odd", 0]
    assert_promise(own.coef, own.se, fit)
    if kind != "generator":
        np.testing.assert_allclose(own.residuals(), fit.residuals(), atol=1e-12)
        for options in ({"vcov": "HC3"}, {"cluster": "year"}, {"vcov": "HAC"}):
            np.testing.assert_allclose(own.with_vcov(**options).se, fit.with_vcov(**options).se)
    elif "f" not in formula:
        with pytest.raises(bh.BetahatError, match="only once"):
            own.residuals()
    windows = quietly(bh.rolling, formula, SOURCES[kind](data, tmp_path), 50, by="k")
    pd.testing.assert_frame_equal(windows.coef, quietly(bh.rolling, formula, data, 50, by="k").coef)


@pytest.mark.parametrize("count", [3, 2000, 70_000])
def test_large_groups_have_the_same_bits_on_any_threads(count, monkeypatch):
    monkeypatch.setattr(tuning, "DEFERRED_SUMS", 1000)
    data, formula = sample(420_000, groups=count, gaps=True), "y ~ a + epoch"
    one, two = (quietly(bh.ols_by, formula, data, "g", weights="w", threads=t) for t in (1, 3))
    pd.testing.assert_frame_equal(one.se, two.se, check_exact=True)
    pd.testing.assert_frame_equal(one.coef, two.coef, check_exact=True)
    assert one.nobs.sum() + sum(one.dropped.values()) == len(data)
    for label in one.coef.index[[0, len(one) // 2, -1]]:
        fit = quietly(bh.ols, formula, data[data.g == label], weights="w")
        assert_promise(one.coef.loc[label], one.se.loc[label], fit)
        assert quietly(one.get, label).dropped == fit.dropped


@pytest.mark.parametrize("window", [25, 90_000, None])
def test_long_series_have_the_same_bits_on_any_threads(window, monkeypatch):
    monkeypatch.setattr(tuning, "WINDOW_TAIL_BYTES", 2**22)
    data, formula = sample(200_000), "y ~ a + epoch"
    one, two = (bh.rolling(formula, data, window, threads=t) for t in (1, 3))
    pd.testing.assert_frame_equal(one.coef, two.coef, check_exact=True)
    for row in (99_999, 131_071, 131_072, 199_999):
        fit = bh.ols(formula, data[: row + 1].tail(window or len(data)))
        assert_promise(one.coef.iloc[row], one.se.iloc[row], fit)


def test_a_long_sum_of_repeated_values_still_shows_an_alias():
    a = np.resize([0.1, 0.7, 0.3], 400_000)
    data = {"a": a, "b": 3 * a, "y": np.sin(np.arange(len(a))), "g": np.zeros(len(a))}
    assert quietly(bh.rolling, "y ~ a + b", data, None).coef.b.isna().all()
    assert quietly(bh.ols_by, "y ~ a + b", data, "g").coef.b.isna().all()


def test_results_survive_a_pickle():
    data = sample(100, groups=2)
    groups, windows = bh.ols_by("y ~ a", data, by="g"), bh.rolling("y ~ a", data, 9)
    residuals = groups[1].residuals()
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(groups))[1].residuals(), residuals)
    pd.testing.assert_frame_equal(pickle.loads(pickle.dumps(windows)).coef, windows.coef)


def test_a_groups_fit_can_be_saved_and_updated(tmp_path):
    data = sample(100, groups=2)
    bh.ols_by("y ~ a + epoch", data, by="g")[1].save(tmp_path / "fit.json")
    both = bh.load(tmp_path / "fit.json").update(data[data.g == 0])
    assert_promise(both.coef, both.se, bh.ols("y ~ a + epoch", data))


def test_small_jobs_import_neither_numba_nor_pandas():
    script = """if True:
        import sys, numpy as np, betahat as bh
        values = np.random.default_rng(0).normal(size=(3, 500))
        data = dict(zip("yab", values), g=np.arange(500) % 9)
        bh.ols_by("y ~ a + b", data, by="g").models.fits.summary, bh.rolling("y ~ a + b", data, 50)
        print([name for name in ("numba", "pandas") if name in sys.modules])"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
