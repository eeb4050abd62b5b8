"""What is particular to Spark: its types and names, its lack of order, and staged merges."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from engine_helpers import assert_close, assert_same_fit, panel

import betahat as bh
from betahat.data.batch import Request
from betahat.data.fold import Fold
from betahat.sources import as_source

DATA = panel()
TABLE = pa.Table.from_pandas(DATA)


def test_types_and_names_that_spark_would_parse(spark):
    def gaps(values, type, step):
        return pa.array([None if at % step == 3 else v for at, v in enumerate(values)], type)

    start = datetime.datetime(2020, 1, 1, tzinfo=datetime.UTC)
    table = pa.table(
        {
            "y": TABLE["y"],
            "unit.price": gaps([Decimal(int(t)) / 100 for t in DATA.t], pa.decimal128(12, 2), 17),
            "sale day": gaps([start.date() + datetime.timedelta(n) for n in DATA.firm], None, 19),
            "a`b": gaps([start + datetime.timedelta(hours=n) for n in DATA.year], None, 23),
            "x": gaps(DATA["count"], pa.int16(), 29),
            "X": gaps(DATA.z > 0, pa.bool_(), 31),
            "*": gaps(DATA.region, pa.string(), 37),
            "prediction": pa.array([[1, 2]] * len(DATA)),
        }
    )
    frame = spark.createDataFrame(table.rename_columns(list("abcdefgh"))).toDF(*table.column_names)
    formula, options = "y ~ `unit.price` + days(`sale day`) + x + X + `*`", {"cluster": "a`b"}
    expected = bh.ols(formula, table, **options)
    assert_same_fit(bh.ols(formula, frame, **options), expected)

    predicted = expected.predict(frame)
    assert predicted.columns == [*table.column_names, "prediction_"]
    assert predicted.schema.fields[:-1] == frame.schema.fields
    rows = predicted.toArrow()
    assert rows["unit.price"].equals(table["unit.price"])
    assert rows["a`b"].to_pylist() == table["a`b"].to_pylist()
    assert rows["prediction_"].null_count == np.isnan(expected.predict(table)).sum()
    assert_close(rows["prediction_"].to_numpy(), expected.predict(table))
    with pytest.raises(bh.BetahatError, match="'prediction' holds array<bigint>"):
        bh.ols("y ~ prediction", frame)


def test_large_states_merge_in_order_across_stages_and_empty_partitions(spark):
    def start(batch):
        ids = batch.values["id"].tolist()
        return ids, bytes(17 << 20 if ids[0] == 0 else 0)

    frame = spark.range(0, 660, 1, 66).where("id < 30 or id >= 620")
    fold = Fold(start, lambda a, b: (a[0] + b[0], a[1] + b[1]))
    ids, ballast = as_source(frame).run(Request(("id",)), fold)
    assert ids == [*range(30), *range(620, 660)]
    assert len(ballast) == 17 << 20


def test_arrow_batches_are_joined_and_cut_evenly(spark):
    frame = spark.range(0, 300_000, 1, 1)
    assert list(as_source(frame).each(Request(("id",)), lambda b: b.size)) == [262_144, 37_856]
    fit = bh.ols("y ~ id", {"y": [1, 3, 5], "id": [0, 1, 2]})
    assert fit.predict(frame).where("abs(prediction - 2 * id - 1) < 1e-6").count() == 300_000


def test_augment_and_score(spark):
    data, fit = DATA[["y", "x", "region"]].dropna(), bh.ols("y ~ x + region", DATA)
    data = data.assign(region=["new", *data.region[1:]])
    frame = spark.createDataFrame(data)
    with pytest.warns(bh.BetahatWarning, match="1 of the rows"):
        score, want = fit.score(frame), fit.augment(data, residuals=True)
    got = fit.augment(frame, residuals=True).toPandas()
    assert list(got) == list(want) and score.nobs == len(data) - 1
    assert_close(got.residual, want.residual)
    assert_close(score.mae, want.residual.abs().mean())


def test_a_refusal_stops_the_job(spark, tmp_path):
    def noting(records):
        for record in records:
            (tmp_path / str(record["id"][0])).touch()
            yield record

    frame = spark.range(-1, 199, 1, 200).mapInArrow(noting, "id long")
    with pytest.raises(bh.BetahatError, match=r"^'id' is -1 at row 0 of partition 0 "):
        bh.ols("id ~ 1", frame, weights="id")
    assert len(list(tmp_path.iterdir())) < 100


def test_rows_have_no_order_without_time(spark):
    fit = bh.ols("y ~ x", spark.createDataFrame(TABLE))
    with pytest.raises(bh.BetahatError, match=r"has no order. Pass time="):
        fit.with_vcov("HAC")
    finding = fit.diagnose()["Durbin-Watson"]
    assert np.isnan(finding.statistic)
    assert "has no order" in finding.meaning


def test_a_frame_that_changes_is_refused(spark):
    frame = spark.range(100).selectExpr("id", "unix_micros(current_timestamp()) + id AS now")
    with pytest.raises(bh.BetahatError, match=r"column 'now' has other values.*localCheckpoint"):
        bh.ols("id ~ center(now)", frame)


def test_a_stream_is_refused(spark):
    with pytest.raises(bh.BetahatError, match="stream, which has no end"):
        bh.ols("value ~ 1", spark.readStream.format("rate").load())


def test_a_subset_and_terms_made_from_expressions(spark):
    formula = "y ~ i(year, z > 0) + cut(x, [-inf, 0, inf]) + fillna(region, 'none')"
    options = {"subset": "firm > 2", "weights": "1 / (1 + z^2)", "cluster": "firm^year"}
    expected = bh.ols(formula, TABLE, **options)
    assert_same_fit(bh.ols(formula, spark.createDataFrame(TABLE), **options), expected)


def test_seasons_are_in_the_sessions_time_zone(spark):
    moments = pd.date_range("2024-03-09", periods=len(DATA), freq="7h", tz="UTC")
    table = pa.table({"y": TABLE["y"], "at": pa.array(moments.as_unit("us"))})
    before = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "America/New_York")
    try:
        got = bh.ols("y ~ weekday(at)", spark.createDataFrame(table))
    finally:
        spark.conf.set("spark.sql.session.timeZone", before)
    assert_close(got.coef, bh.ols("y ~ weekday(at, zone='America/New_York')", table).coef)
