"""Parquet and Arrow as pandas, Spark and DuckDB write them, and folders as they are found."""

import gzip
import os
import subprocess
import sys

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from source_helpers import assert_same_fit, values_of

import betahat as bh

RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame({"x": RNG.normal(size=12), "y": RNG.normal(size=12), "g": list("abc") * 4})
CSV = CLEAN.to_csv(index=False)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, content=None):
    os.makedirs(os.path.dirname(name) or ".", exist_ok=True)
    if content is None:
        return CLEAN.to_parquet(name)
    with open(name, "w") as file:
        file.write(content)


@pytest.mark.parametrize(
    "index",
    [
        pd.Index(RNG.permutation(12)),
        pd.Index(RNG.permutation(12), name="id"),
        pd.date_range("2024-01-01", periods=12, name="day"),
        pd.MultiIndex.from_product([list("uvw"), range(4)], names=["firm", None]),
    ],
)
def test_a_stored_index_is_no_regressor(index):
    frame = CLEAN.set_axis(index)
    frame.to_parquet("a.parquet")
    frame.to_feather("a.feather")
    table = pa.table(frame)
    for data in ("a.parquet", "a.feather", table, [table], table.to_reader()):
        assert_same_fit("y ~ .", data, frame)
    assert list(bh.ols(X=pa.table(frame[["x"]]), y=CLEAN.y.values).coef.index)[1:] == ["x"]


def test_an_unnamed_index_is_no_regressor_through_other_libraries():
    CLEAN.set_axis(RNG.permutation(12)).to_parquet("a.parquet")
    dd.from_pandas(CLEAN, 2).to_parquet("dask")
    for data in (pl.read_parquet("a.parquet"), pl.scan_parquet("a.parquet"), "dask"):
        assert_same_fit("y ~ .", data, CLEAN)


def test_a_stored_index_can_be_named():
    clean = CLEAN.assign(t=RNG.permutation(12))
    clean.set_index("t").to_parquet("a.parquet")
    for formula in ("y ~ t", "y ~ . + t"):
        assert_same_fit(formula, "a.parquet", clean)


@pytest.mark.parametrize("encoding", ["DELTA_BYTE_ARRAY", "DELTA_LENGTH_BYTE_ARRAY"])
@pytest.mark.parametrize("held", [pa.string(), pa.large_string(), pa.binary()])
def test_delta_encoded_text(encoding, held):
    table = pa.table({"nested": [{"a": 1, "b": 2}] * 12, "y": CLEAN.y, "h": CLEAN.g})
    table = table.append_column("g", pa.array(CLEAN.g).cast(held))
    options = {"use_dictionary": ["h"], "column_encoding": {"g": encoding}, "row_group_size": 5}
    pq.write_table(table, "a.parquet", **options)
    assert_same_fit("y ~ g", "a.parquet", CLEAN)
    assert values_of("a.parquet", "h") == CLEAN.g.tolist()


@pytest.mark.parametrize("store_schema", [True, False])
def test_int96_timestamps_outside_the_range_of_nanoseconds(store_schema):
    times = np.array(["1500-01-01", "2020-01-01T12:00:00.000001", "9999-12-31"], "M8[us]")
    options = {"use_deprecated_int96_timestamps": True, "store_schema": store_schema}
    pq.write_table(pa.table({"t": times}), "a.parquet", **options)
    assert values_of("a.parquet", "t") == times.tolist()


@pytest.mark.parametrize("frequency", ["M", "Q-MAR", "D", "Y"])
def test_periods_are_dates(frequency):
    periods = pd.Series(pd.period_range("2020", periods=12, freq=frequency)).mask(CLEAN.g == "b")
    frame = CLEAN.assign(p=periods)
    frame.to_parquet("a.parquet")
    frame.to_feather("a.feather")
    for data in ("a.parquet", "a.feather", pa.table(frame), pl.read_parquet("a.parquet")):
        assert values_of(data, "p") == values_of(frame, "p")


def test_periods_are_dates_in_a_process_that_has_not_imported_pandas():
    frame = CLEAN.assign(p=pd.period_range("2020", periods=12, freq="M"))
    frame.to_parquet("a.parquet")
    script = """
import betahat as bh, polars as pl
for data in ("a.parquet", pl.read_parquet("a.parquet")):
    print(bh.ols("y ~ days(p)", data).coef.iloc[1])
"""
    slopes = list(map(float, subprocess.check_output([sys.executable, "-c", script]).split()))
    assert slopes == pytest.approx([bh.ols("y ~ days(p)", frame).coef.iloc[1]] * 2, rel=1e-12)


@pytest.mark.parametrize(
    ("log", "name"),
    [
        ("_delta_log/0.json", "Delta"),
        ("metadata/00001-a.metadata.json", "Iceberg"),
        (".hoodie/hoodie.properties", "Hudi"),
    ],
)
def test_files_inside_a_table_with_a_log_are_refused(log, name):
    write(f"lake/t/{log}", "{}")
    parts = [f"lake/t/data/year=1/{number}.parquet" for number in range(2)]
    for part in parts:
        write(part)
    os.symlink("lake/t/data", "link")
    url = f"file://{os.getcwd()}/lake/t/data"
    for data in ("lake", "lake/t", "lake/t/data/year=1", "lake/**/0.parquet", parts, "link", url):
        with pytest.raises(bh.BetahatError, match=f"lake/t is an? {name} table"):
            bh.ols("y ~ x", data)
    assert_same_fit("y ~ x", parts[0], CLEAN)


def test_a_folder_named_metadata_makes_no_table():
    write("study/metadata/codebook.json", "{}")
    write("study/data/a.parquet")
    assert_same_fit("y ~ x", "study/data", CLEAN)


@pytest.mark.parametrize(
    "backup", ["a.csv~", "a.csv.bak", "a.BAK", "a.csv.orig", "a.csv.~1~", "#a.csv#", "~$a.csv"]
)
def test_backups_are_left_out_of_folders_and_globs(backup):
    write("sales/a.csv", CSV)
    write(f"sales/{backup}", CSV)
    for data in ("sales", "sales/*", f"sales/{backup}", f"file://{os.getcwd()}/sales"):
        if "#" not in data:
            assert_same_fit("y ~ x", data, CLEAN)


def test_a_file_given_twice_counts_once():
    write("sales/a.parquet")
    os.symlink("sales/a.parquet", "link.parquet")
    for other in (
        "sales/a.parquet",
        "./sales/../sales/a.parquet",
        "sales",
        "*/a.*",
        "link.parquet",
    ):
        assert_same_fit("y ~ x", ["sales/a.parquet", other], CLEAN)


@pytest.mark.parametrize("copy", ["a.csv.bak", "a.csv.gz", "a (1).csv", "a - Copy.csv"])
def test_a_copy_beside_its_original_is_refused(copy):
    write("a.csv", CSV)
    with (gzip.open if copy.endswith("gz") else open)(copy, "wt") as file:
        file.write(CSV)
    with pytest.raises(bh.BetahatError, match="is a copy of"):
        bh.ols("y ~ x", ["a.csv", copy])


def test_a_second_download_with_other_rows_is_read():
    write("sales/a.csv", CLEAN[:5].to_csv(index=False))
    write("sales/a (1).csv", CLEAN[5:].to_csv(index=False))
    assert_same_fit("y ~ x", "sales", CLEAN)
