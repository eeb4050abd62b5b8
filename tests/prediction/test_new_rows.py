"""Rows with no estimate, the weights of new observations, and pandas indexes."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from houses import houses
from numpy.testing import assert_allclose

import betahat as bh
from betahat.numerics import tuning

DATA = houses()
FORMULA = "price ~ bs(area, df=4) + zone"
NEW = DATA[:8].assign(
    zone=["moon", "moon", None, *DATA.zone[3:8]], area=[1e4, *DATA.area[1:7], -5.0]
)
LACKING = [True, True, True, False, False, False, False, True]


def as_file(data, path):
    (data.to_csv if path.suffix == ".csv" else data.to_parquet)(path, index=False)
    return path


@pytest.mark.parametrize(
    "form",
    [
        lambda data, _: data,
        lambda data, _: pl.from_pandas(data).lazy(),
        lambda data, _: (data[at : at + 1] for at in range(len(data))),
        lambda data, folder: as_file(data, folder / "new.csv"),
        lambda data, folder: as_file(data, folder / "new.parquet"),
    ],
)
@pytest.mark.parametrize("call", ["predict", "interval", "ridge"])
def test_rows_with_no_estimate_are_nan_under_one_warning(form, call, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_PIECES", 1)
    fit = bh.moments(FORMULA, DATA).ridge([0.1, 1]) if call == "ridge" else bh.ols(FORMULA, DATA)
    predict = fit.predict_interval if call == "interval" else fit.predict
    with pytest.warns(bh.BetahatWarning) as caught:
        got = np.asarray(predict(form(NEW, tmp_path))).reshape(8, -1)
    (message,) = (str(warning.message) for warning in caught)
    assert message.startswith("3 of the rows have no estimate")
    assert "2 with a value beyond the bounds of bs(area, df=4)" in message
    assert "1 with a level of 'zone' that the fit never saw, such as 'moon'" in message
    assert (np.isnan(got).T == LACKING).all()
    assert_allclose(got[3:7], np.asarray(predict(NEW[3:7])).reshape(4, -1), rtol=1e-13)
    with pytest.raises(bh.BetahatError, match=r"no estimate at .*'moon'.*unseen='nan'"):
        predict(form(NEW[1:5], tmp_path), unseen="error")


def test_a_value_beyond_the_breaks_of_a_cut_is_counted_and_a_missing_one_is_not():
    fit = bh.ols("price ~ cut(area, [0, 99, 900])", DATA)
    new = DATA[:4].assign(area=[50, 901, np.nan, 0])
    with pytest.warns(bh.BetahatWarning, match="2 with a value beyond the bounds of cut"):
        got = fit.predict(new)
    assert_allclose(got, [DATA.price[DATA.area <= 99].mean(), np.nan, np.nan, np.nan])
    with pytest.raises(bh.BetahatError, match="beyond the bounds of cut"):
        fit.predict({"area": 901}, unseen="error")


def test_a_lazy_result_warns_when_it_is_computed():
    lazy = bh.ols(FORMULA, DATA).predict(dd.from_pandas(NEW, npartitions=2, sort=False))
    with pytest.warns(bh.BetahatWarning, match="no estimate") as caught:
        assert lazy.compute(scheduler="sync").isna().tolist() == LACKING
    assert len(caught) == 1


def test_a_fit_predicts_its_own_data_despite_a_singleton():
    data = DATA.assign(zone=["alone", *DATA.zone[1:]])
    fit = bh.ols("price ~ area | zone", data)
    with pytest.warns(bh.BetahatWarning, match="1 with .* singleton, such as 'alone'"):
        assert_allclose(fit.predict(data), fit.fitted(), rtol=1e-12)


def test_an_empty_cell_can_be_refused_and_a_fit_still_refuses_values_past_its_bounds():
    with pytest.warns(bh.BetahatWarning, match="Aliased"):
        fit = bh.ols("price ~ area + twice", DATA.assign(twice=2 * DATA.area))
    with pytest.raises(bh.BetahatError, match=r"row 1 .*aliased 'twice'"):
        fit.predict({"area": [1, 1], "twice": [2, 3]}, unseen="error")
    with pytest.raises(bh.BetahatError, match="unseen='drop' is not known"):
        fit.predict({"area": [1], "twice": [2]}, unseen="drop")
    with pytest.raises(bh.BetahatError, match="covers"):
        bh.ols("price ~ bs(area, df=4, upper_bound=100)", DATA)


@pytest.mark.parametrize("vcov", ["iid", "HC1"])
def test_a_prediction_interval_uses_the_new_rows_weight(vcov, tmp_path):
    bh.ols("price ~ area", DATA, weights="w", vcov=vcov).save(tmp_path / "fit.json")
    fit, bare = bh.load(tmp_path / "fit.json"), DATA[["area"]]
    mean = fit.predict_interval(bare).se
    for new, weights, expected in (
        (DATA, None, DATA.w),
        (as_file(DATA, tmp_path / "new.csv"), None, DATA.w),
        (DATA, 4, 4),
        (DATA, "area", DATA.area),
        (bare, DATA.w, DATA.w),
    ):
        one = fit.predict_interval(new, "prediction", weights=weights)
        assert_allclose(one.se**2, mean**2 + fit.sigma**2 / expected, rtol=1e-12)


def test_a_matrix_takes_its_weights_as_an_array():
    X, w = DATA[["area", "age"]].to_numpy(), DATA.w.to_numpy()
    fit, named = (
        bh.ols(X=X, y=DATA.price, weights=w),
        bh.ols("price ~ area + age", DATA, weights="w"),
    )
    want = named.predict_interval(DATA, "prediction")
    assert_allclose(fit.predict_interval(X, "prediction", weights=w), want, rtol=1e-12)
    with pytest.raises(bh.BetahatError, match="weights=1"):
        fit.predict_interval(X, "prediction")


def test_a_weight_that_is_absent_missing_or_bad(tmp_path):
    fit, new = bh.ols("price ~ area", DATA, weights="w"), DATA[:2]
    odd = fit.predict_interval(new.assign(w=[np.nan, 0]), "prediction")
    assert_allclose(odd.fit, fit.predict(new))
    assert_allclose(odd.upper, [np.nan, np.inf])
    for data, weights, message in (
        (new[["area"]], None, "no 'w'.*weights=1"),
        (new.assign(w=-1), None, "zero or more"),
        (new, 0, "above zero"),
        (new, "zone", "needs numbers"),
        (new, [1, 2, 3], "equally long"),
        (new, new.w[::-1], "different indexes"),
        (as_file(new, tmp_path / "new.csv"), [1, 2], "table in memory"),
    ):
        with pytest.raises(bh.BetahatError, match=message):
            fit.predict_interval(data, "prediction", weights=weights)


@pytest.mark.parametrize("form", [lambda d: d, dict, lambda d: [d[:50], d[50:]]])
def test_frames_by_row_keep_a_pandas_index(form):
    data = DATA.set_index(["zone", "age"], drop=False)
    fit, path = bh.ols("price ~ area", form(data)), bh.moments("price ~ area", data).ridge([1, 2])
    for frame in (fit.predict_interval(form(data)), fit.influence(), path.predict(form(data))):
        pd.testing.assert_index_equal(frame.index, data.index)


def test_x_and_y_keep_their_index_too():
    for X in (DATA[["area", "age"]], DATA.area):
        fit = bh.ols(X=X, y=DATA.price)
        assert fit.influence().index.equals(DATA.index)
        assert fit.predict_interval(X).index.equals(DATA.index)
