"""The user's table with predictions beside it, and errors out of sample."""

import sqlite3

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from houses import houses
from numpy.testing import assert_allclose
from sklearn import metrics

import betahat as bh
from betahat.numerics import tuning

TRAIN, NEW = houses(), houses(40, seed=1)
NEW = NEW.assign(
    zone=["moon", None, *NEW.zone[2:]],
    price=[np.nan, 1, np.nan, *NEW.price[3:]],
    code=[f"{at:03}" for at in range(40)],
)
FIT = bh.ols("price ~ area + zone", TRAIN)
pytestmark = pytest.mark.filterwarnings("ignore:.*no estimate:betahat.BetahatWarning")


def expected():
    bounds = FIT.predict_interval(NEW, "prediction", 0.8).rename(columns={"fit": "prediction"})
    return NEW.join(bounds).assign(residual=NEW.price - bounds.prediction)


def in_sqlite(data, _):
    connection = sqlite3.connect(":memory:")
    data.to_sql("houses", connection, index=False)
    return bh.sql("SELECT * FROM houses", connection)


def in_file(write, name):
    return lambda data, folder: write(data, folder / name, index=False) or folder / name


FORMS = {
    "pandas": (lambda d, _: d, pd.DataFrame, lambda t: t),
    "polars": (lambda d, _: pl.from_pandas(d), pl.DataFrame, lambda t: t.to_pandas()),
    "lazy": (
        lambda d, _: pl.from_pandas(d).lazy(),
        pl.LazyFrame,
        lambda t: t.collect().to_pandas(),
    ),
    "arrow": (lambda d, _: pa.table(dict(d)), pa.Table, lambda t: t.to_pandas()),
    "reader": (
        lambda d, _: pa.table(dict(d)).to_reader(7),
        pa.RecordBatchReader,
        lambda t: t.read_pandas(),
    ),
    "dask": (lambda d, _: dd.from_pandas(d, 3, sort=False), dd.DataFrame, lambda t: t.compute()),
    "list": (lambda d, _: [d[:9], d[9:]], list, pd.concat),
    "records": (lambda d, _: d.to_dict("records"), pd.DataFrame, lambda t: t),
    "stream": (lambda d, _: iter([d[:9], d[9:]]), pd.DataFrame, lambda t: t),
    "csv": (in_file(pd.DataFrame.to_csv, "a.csv"), pd.DataFrame, lambda t: t),
    "parquet": (in_file(pd.DataFrame.to_parquet, "a.parquet"), pd.DataFrame, lambda t: t),
    "sql": (in_sqlite, pd.DataFrame, lambda t: t),
}


@pytest.mark.parametrize("form", FORMS)
def test_augment_gives_back_the_same_kind_of_table(form, tmp_path):
    make, kind, to_pandas = FORMS[form]
    table = FIT.augment(make(NEW, tmp_path), residuals=True, interval="prediction", level=0.8)
    assert isinstance(table, kind)
    got, want = to_pandas(table), expected()
    if form not in ("pandas", "dask", "list"):
        want = want.reset_index(drop=True)
    texts = dict.fromkeys(("zone", "code"), "str")
    pd.testing.assert_frame_equal(got.astype(texts), want.astype(texts), rtol=1e-12)


def test_a_lazy_frame_is_not_run_and_can_be_queried_further():
    runs = []
    lazy = pl.from_pandas(NEW).lazy().map_batches(lambda frame: runs.append(1) or frame)
    query = FIT.augment(lazy).filter(pl.col("prediction") > 150).select("code")
    assert not runs
    assert query.collect()["code"].to_list() == NEW.code[FIT.predict(NEW) > 150].tolist()


def test_added_names_tell_the_scale_and_never_replace_a_column():
    logged, new = bh.ols("log(price) ~ area", TRAIN), NEW[["area", "price"]]
    assert list(logged.augment(new, residuals=True))[2:] == ["prediction_log", "residual_log"]
    assert list(logged.augment(logged.augment(new, scale="response"), scale="response"))[2:] == [
        "prediction",
        "prediction_",
    ]
    assert list(new) == ["area", "price"]
    with pytest.raises(bh.BetahatError, match="no column 'price'"):
        logged.augment(new[["area"]], residuals=True)


def test_tidy_names_its_terms_for_other_libraries():
    assert pl.from_pandas(FIT.tidy(), include_index=True)["term"].to_list() == [*FIT.coef.index]


@pytest.mark.parametrize("form", ["pandas", "list", "dask", "csv"])
@pytest.mark.parametrize("weights", [None, "w"])
def test_score_equals_scikit_learns(form, weights, tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_PIECES", 1)
    fit, usable = bh.ols("price ~ area + zone", TRAIN, weights=weights), NEW[3:]
    with pytest.warns(bh.BetahatWarning, match="1 of the rows .* are left out"):
        score = fit.score(FORMS[form][0](NEW, tmp_path))
    pair, by = (usable.price, fit.predict(usable)), {"sample_weight": usable.get(weights)}
    kinds = metrics.root_mean_squared_error, metrics.mean_absolute_error, metrics.r2_score
    assert_allclose([score.rmse, score.mae, score.r2], [of(*pair, **by) for of in kinds], 1e-12)
    assert (score.nobs, score.weights) == (37, weights)
    unseen = "a level of 'zone' that the fit never saw"
    assert score.dropped == {unseen: 1, "missing price": 1, "missing zone": 1}


def test_score_on_its_own_rows_is_the_fits_r2_at_any_scale():
    for unit in (1, 1e200, 1e-200):
        data = TRAIN.assign(price=(TRAIN.price + 1e6) * unit, n=TRAIN.age % 3)
        fit = bh.ols("price ~ area", data, weights="1 / area", frequency="n")
        assert (fit.score(data).r2, fit.score(data).nobs) == (pytest.approx(fit.r2), fit.nobs)
    assert fit.score(data, weights=1).weights is None


def test_score_of_a_matrix_and_refusals():
    X, y = TRAIN[["area", "age"]].to_numpy(), TRAIN.price.to_numpy()
    fit = bh.ols(X=X, y=y)
    assert fit.score(X, y).r2 == pytest.approx(fit.r2)
    assert np.isnan(fit.score(X, y * 0 + 0.1).r2)
    for call, message in (
        (lambda: fit.score(X), r"score\(X, y\)"),
        (lambda: fit.augment(X), "call predict"),
        (lambda: FIT.score(NEW[:2]), "no row to score.*1 for missing zone"),
        (lambda: FIT.score(NEW, unseen="error"), "no estimate"),
    ):
        with pytest.raises(bh.BetahatError, match=message):
            call()
