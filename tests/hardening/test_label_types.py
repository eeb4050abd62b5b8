"""Labels are coded as integers of several widths. No kernel may depend on which."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose

import betahat as bh
from betahat.numerics import tuning

pytestmark = pytest.mark.filterwarnings("ignore:The covariance had negative eigenvalues")

ROWS, UNITS = 3000, 100
SIZES_OF_LARGE_JOBS = (
    "COMPILED_CELLS",
    "COMPILED_CELLS_OF_MANY",
    "DEFERRED_SUMS",
    "TEXTS_FOR_ARROW",
    "THREADED_CELLS",
)


def text(codes):
    return pd.Series([f"u{code:03}" for code in codes])


# Each keeps the order of the codes.
LABELS = {
    "text": text,
    "category": lambda codes: text(codes).astype("category"),
    "int8": lambda codes: codes.astype(np.int8),
    "uint64": lambda codes: codes.astype(np.uint64),
    "far apart": lambda codes: codes * 10**9,
    "date": lambda codes: np.datetime64("2020-01-01") + codes,
}


def parts(frame):
    return [frame[at : at + 1000] for at in range(0, ROWS, 1000)]


SOURCES = {
    "pandas": lambda frame: frame,
    "pandas parts": parts,
    "polars parts": lambda frame: parts(pl.from_pandas(frame)),
    "arrow parts": lambda frame: parts(pa.Table.from_pandas(frame)),
}
CALLS = (
    lambda data: bh.ols_by("y ~ x", data, by="unit"),
    lambda data: bh.ols_by("y ~ x", data, by="state"),
    lambda data: bh.ols_by("y ~ x + C(half)", data, by=["state", "period"], weights="w"),
    lambda data: bh.rolling("y ~ x", data, 12, by="unit"),
    lambda data: bh.ols("y ~ x * C(state)", data, cluster=["unit", "period"]),
    lambda data: bh.ols("y ~ x + i(period, w) | unit", data, cluster="state"),
    lambda data: bh.ols("y ~ x | unit[w] + period", data, vcov="HC1"),
    lambda data: bh.ols("y ~ x | unit + period", data, vcov="CR2", cluster="state"),
    lambda data: bh.ols("y ~ lag(x)", data, panel="unit", time="t", vcov="HAC", lags=2),
)


def panel(label):
    rng = np.random.default_rng(0)
    t, unit = np.divmod(rng.permutation(ROWS), UNITS)
    codes = {"unit": unit, "state": unit // 10, "period": t // 3, "half": t % 2}
    numbers = {"t": t, "w": rng.uniform(1, 2, ROWS)} | {
        name: rng.normal(size=ROWS) for name in "xy"
    }
    return pd.DataFrame({name: label(each) for name, each in codes.items()} | numbers)


@pytest.fixture(scope="module")
def expected():
    return [call(panel(lambda codes: codes)) for call in CALLS]


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("label", LABELS)
def test_the_type_of_the_labels_changes_no_number(label, source, expected, monkeypatch):
    for name in SIZES_OF_LARGE_JOBS:
        monkeypatch.setattr(tuning, name, 0)
    monkeypatch.setattr(tuning, "MOST_PIECES", 1)
    data = SOURCES[source](panel(LABELS[label]))
    for call, fit in zip(CALLS, expected, strict=True):
        found = call(data)
        assert_allclose(found.coef, fit.coef, 1e-9, 1e-12)
        assert_allclose(found.se, fit.se, 1e-9)
