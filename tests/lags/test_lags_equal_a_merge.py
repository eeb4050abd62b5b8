"""Lags are what a merge in pandas gives, for any order, gaps, batches and source."""

import random

import numpy as np
import pandas as pd
import pytest
from lag_oracle import firms, merged
from numpy.testing import assert_allclose
from source_helpers import written

import betahat as bh
from betahat.numerics import tuning

pytestmark = pytest.mark.filterwarnings("ignore::betahat.BetahatWarning")

# Each term, and the same from `at(values, k)`.
TERMS = {
    "lag(x)": lambda d, at: at("x", 1),
    "lag(z, 3)": lambda d, at: at("z", 3),
    "lead(x, k=2)": lambda d, at: at("x", -2),
    "lead(size)": lambda d, at: at("size", -1),
    "diff(z)": lambda d, at: d.z - at("z", 1),
    "diff(log(size), 2)": lambda d, at: np.log(d["size"]) - at(np.log(d["size"]), 2),
    "diff(diff(y))": lambda d, at: d.y - 2 * at("y", 1) + at(at("y", 1), 1),
    "lag(lag(z))": lambda d, at: at(at("z", 1), 1),
    "lead(lag(x * z, 2))": lambda d, at: at(at(d.x * d.z, 2), -1),
    "lag(fillna(x, 0))": lambda d, at: at(d.x.fillna(0), 1),
    "fillna(lag(z, 2), 0)": lambda d, at: at("z", 2).fillna(0),
    "lag(g == 'p')": lambda d, at: at(1.0 * (d.g == "p"), 1),
    "lag(g)": lambda d, at: at("g", 1),
    "z:lead(z)": lambda d, at: d.z * at("z", -1),
}
ORDERS = {
    "unit and time": lambda d: d,
    "unit, newest first": lambda d: d.sort_values(["firm", "year"], ascending=False),
    "unit only": lambda d: d.sort_values(["firm", "z"]),
    "time": lambda d: d.sort_values(["year", "z"]),
    "newest first": lambda d: d.sort_values("year", ascending=False),
    "two waves": lambda d: pd.concat([d[d.year < 1996], d[d.year >= 1996]]),
    "shuffled": lambda d: d.sort_values("z"),
}


def parts(data):
    return [data[start : start + 11] for start in range(0, len(data), 11)]


def as_polars(data):
    import polars as pl

    return pl.from_pandas(data).lazy()


SOURCES = {
    "frame": lambda data, _: data,
    "parts": lambda data, _: parts(data),
    "stream": lambda data, _: iter(parts(data)),
    "csv": lambda data, folder: written(data, folder / "data.csv"),
    "parquet": lambda data, folder: written(data, folder / "data.parquet"),
    "query": lambda data, _: as_polars(data),
}


def in_batches(monkeypatch, rows):
    for name in ("FEWEST_BATCH_ROWS", "MOST_BATCH_ROWS"):
        monkeypatch.setattr(tuning, name, rows)
    monkeypatch.setattr(tuning, "THREADED_CELLS", 1)
    monkeypatch.setattr(tuning, "TEXT_CHUNK_BYTES", 90 * rows)
    monkeypatch.setattr(tuning, "TEXT_TAIL_BYTES", 200)


def drawn(seed):
    choose = random.Random(seed).choice
    panel, time = choose(["firm", "firm", None]), choose(["year", "day"])
    data = firms(seed) if panel else firms(seed, 1, 70)
    if panel and seed % 5 == 0:  # few units share a period
        data["year"] += data.firm * 10
    data = ORDERS[choose([*ORDERS])](data).reset_index(drop=True)
    if seed % 2:
        data["firm"] = "f" + data.firm.astype(str)
    if seed % 3 == 0:
        data["firm"] = data.firm.mask(data.index % 17 == 3)
        data[time] = data[time].mask(data.index % 19 == 4)
    terms = random.Random(seed).sample([*TERMS], choose([1, 2, 3]))
    return data, terms, {"panel": panel, "time": time}, choose([*SOURCES]), choose([2, 7, 30])


def by_hand(data, terms, places):
    def at(values, k):
        return merged(data, values, k, **places)

    columns = {f"t{number}": TERMS[term](data, at) for number, term in enumerate(terms)}
    y = data.y if places["panel"] else data.y.mask(data[places["time"]].isna())
    return data.assign(y=y, **columns), "y ~ " + " + ".join(columns)


@pytest.mark.parametrize("seed", range(80))
def test_fits_and_predictions(seed, monkeypatch, tmp_path):
    data, terms, places, source, rows = drawn(seed)
    built, formula = by_hand(data, terms, places)
    want = bh.ols(formula, built, vcov="HC1")
    fitted, predicted = want.fitted(), want.predict(built)
    in_batches(monkeypatch, rows)
    got = bh.ols("y ~ " + " + ".join(terms), SOURCES[source](data, tmp_path), vcov="HC1", **places)
    assert got.nobs == want.nobs
    assert_allclose(np.sort(got.se), np.sort(want.se), 1e-9)
    assert_allclose(got.fitted(), fitted, 1e-9, 1e-12)
    assert_allclose(got.predict(SOURCES[source](data, tmp_path)), predicted, 1e-9, 1e-12)


@pytest.mark.parametrize("seed", range(4))
def test_dask_keeps_the_rows_in_their_partitions(seed):
    dd = pytest.importorskip("dask.dataframe")
    data, terms, places, *_ = drawn(seed)
    built, formula = by_hand(data, terms, places)
    want = bh.ols(formula, built)
    frame = dd.from_pandas(data.set_axis(data.index % 5), 1 + seed % 4, sort=False)
    got = bh.ols("y ~ " + " + ".join(terms), frame, **places)
    assert_allclose(np.sort(got.se), np.sort(want.se), 1e-9)
    shown = got.augment(frame).compute()
    assert_allclose(shown.prediction, want.predict(built), 1e-9, 1e-12)
    assert list(shown) == [*data, "prediction"] and (shown.index == data.index % 5).all()


@pytest.mark.parametrize("order", ORDERS)
def test_ordered_rows_stream_and_others_meet_the_limit(order, monkeypatch):
    data = ORDERS[order](firms(0, 20))
    want = bh.ols("y ~ lag(x) + lead(z)", data, panel="firm", time="day")
    in_batches(monkeypatch, 10)
    monkeypatch.setattr(tuning, "SORTED_ROWS", 50)

    def fit():
        return bh.ols("y ~ lag(x) + lead(z)", iter(parts(data)), panel="firm", time="day")

    if order in ("two waves", "shuffled"):
        with pytest.raises(bh.BetahatError, match=r"more than 50 rows.*by firm and then day"):
            fit()
    else:
        assert_allclose(fit().coef, want.coef, 1e-12)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.parametrize("row", [0, 29, 80])
def test_a_repeated_unit_and_time_is_refused_wherever_it_lies(order, row, monkeypatch):
    data = firms(0)
    twice = ORDERS[order](data.loc[sorted([*data.index, row])])
    in_batches(monkeypatch, 1 + row % 4)
    named = f"firm '{data.firm[row]}' and year {data.year[row]}"
    for source in (twice, iter(parts(twice))):
        with pytest.raises(bh.BetahatError, match=named):
            bh.ols("y ~ lag(x)", source, panel="firm", time="year")
