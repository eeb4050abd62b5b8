"""Typed files give their rows in order, in bounded batches, or are refused by name."""

import datetime as dt
import subprocess
import sys

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from source_helpers import BATCHES, batches, kind_of, labels_of, numbers_of, values_of

from betahat import BetahatError
from betahat.data.batch import Request
from betahat.sources import as_source, read
from betahat.sources.files.listing import list_files

FRAME = pd.DataFrame({"x": np.arange(500) / 4, "g": [f"g{row % 7}" for row in range(500)]})


def write_ipc(new):
    def write(frame, path):
        table = pa.table(frame)
        with new(str(path), table.schema) as writer:
            writer.write_table(table, max_chunksize=100)

    return write


WRITERS = {
    "parquet": lambda frame, path: frame.to_parquet(path),
    "feather": write_ipc(pa.ipc.new_file),
    "arrows": write_ipc(pa.ipc.new_stream),
    "dta": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
    "npy": lambda frame, path: np.save(path, frame.to_records(False, column_dtypes={"g": "U2"})),
}


def write(path, frame=FRAME):
    path.parent.mkdir(parents=True, exist_ok=True)
    WRITERS[path.suffix[1:]](pd.DataFrame(frame), path)
    return path


@pytest.fixture(params=WRITERS)
def path(request, tmp_path):
    return tmp_path / f"data.{request.param}"


def test_round_trip_with_or_without_a_suffix(path):
    assert values_of(write(path), "x") == FRAME.x.tolist()
    assert sum(batch.size for batch in batches(path)) == len(FRAME)
    assert values_of(path.rename(path.with_suffix("")), "g") == FRAME.g.tolist()


def test_no_rows_is_one_empty_batch(path):
    assert [batch.size for batch in batches(write(path, FRAME[["x"]][:0]), "x")] == [0]


@pytest.mark.parametrize("kept", [0, 0.1, 0.6, 0.95])
def test_truncated_file_is_refused_by_name(path, kept):
    content = write(path).read_bytes()
    path.write_bytes(content[: int(len(content) * kept)])
    with pytest.raises(BetahatError, match=f"{path.name} cannot be read as .*truncated"):
        batches(path, "x", "g")


def test_stream_cut_between_batches_is_refused(tmp_path):
    path = write(tmp_path / "cut.arrows")
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(BetahatError, match="truncated"):
        batches(path, "x")


def test_damaged_page_is_refused_by_name(tmp_path):
    path = tmp_path / "flipped.parquet"
    FRAME.to_parquet(path, write_page_checksum=True, compression=None)
    content = bytearray(path.read_bytes())
    content[500] ^= 1
    path.write_bytes(content)
    with pytest.raises(BetahatError, match=r"flipped\.parquet cannot be read"):
        batches([write(tmp_path / "good.parquet"), path], "x")


def test_files_combine_by_name(path):
    first = write(path, {"x": np.array([1, 2], "i2"), "y": [0.5, 1.5]})
    second = write(path.with_stem("more"), {"z": [0], "y": [7], "x": [2.5]})
    assert values_of([first, second], "x") == [1, 2, 2.5]
    assert labels_of([second, first], "y") == [7, 0.5, 1.5]
    assert batches([first, second], "x")[0].where(2) == f"row 1 of {second}"
    with pytest.raises(BetahatError, match=f"no column 'z' in .*{first.name}"):
        values_of([second, first], "z")


def test_a_changed_file_is_refused_but_can_be_fitted_again(path):
    lazy, request = read(path), Request(("x",))
    write(path)
    source = as_source(lazy)
    source.run(request, BATCHES)
    write(path, FRAME[:400])
    with pytest.raises(BetahatError, match=f"has changed.*{path.name}"):
        source.run(request, BATCHES)
    assert len(values_of(lazy, "x")) == 400


def test_column_that_starts_null(tmp_path):
    write(tmp_path / "a.parquet", {"g": [None, None]})
    write(tmp_path / "b.parquet", {"g": ["u"]})
    write(tmp_path / "c.parquet", {"g": [np.nan]})
    assert values_of(tmp_path, "g") == [None, None, "u", None]
    write(tmp_path / "d.parquet", {"g": [np.nan, 1.5]})
    with pytest.raises(BetahatError, match=r"'g' holds numbers at row 2 of .*d\.parquet, '1\.5'"):
        values_of(tmp_path, "g")


@pytest.mark.parametrize("row_group_size", [300, 100_000, 2_000_000])
def test_any_row_group_size_gives_even_batches(tmp_path, row_group_size):
    x = np.arange(1_200_000)
    levels = pa.array([f"g{level}" for level in range(12)])
    table = pa.table({"x": x, "g": levels.take(x // 100_000)})
    pq.write_table(table, tmp_path / "a.parquet", row_group_size=row_group_size)
    parts = batches(tmp_path, "x", "g")
    assert all(100_000 < part.size <= 2**18 for part in parts[:-1])
    assert parts[-1].size <= 2**18
    assert [part.size for part in batches(tmp_path, "x", threads=1)] == [p.size for p in parts]
    assert (np.concatenate([part.values["x"] for part in parts]) == x).all()
    for part in parts:
        labels, row = part.values["g"], part.values["x"][-1]
        assert labels.levels[labels.codes[-1]] == f"g{row // 100_000}"
        assert part.where(part.size - 1).startswith(f"row {row + 1:,} of")
    assert as_source(tmp_path).rows == len(x)


def test_declared_order_survives_a_file(tmp_path):
    order, rows = ["low", "mid", "high"], ["high", "high", "mid", "low"]
    ordered = pd.DataFrame({"g": pd.Categorical(rows, order)})
    enum = pl.DataFrame({"g": pl.Series(rows, dtype=pl.Enum(order))})
    ordered.to_parquet(tmp_path / "pandas.parquet", row_group_size=1)
    ordered.to_feather(tmp_path / "pandas.feather")
    ordered.to_stata(tmp_path / "pandas.dta")
    enum.write_parquet(tmp_path / "polars.parquet", row_group_size=1)
    enum.write_ipc(tmp_path / "polars.arrow")
    for path in tmp_path.iterdir():
        labels = batches(path, labels=["g"])[0].labels["g"]
        assert (labels.declared, labels.levels.tolist()) == (True, order), path.name
        assert labels_of(path, "g") == rows


def test_matrix_file_and_memory_map(tmp_path):
    matrix = np.asfortranarray(np.arange(600_000.0).reshape(-1, 2))
    np.save(path := tmp_path / "matrix.npy", matrix)
    for data in (path, np.load(path, mmap_mode="r")):
        assert (numbers_of(data, "x2") == matrix[:, 1]).all()


def test_pickled_objects_are_never_loaded(tmp_path):
    np.save(path := tmp_path / "objects.npy", np.array([[1, "a"]], object))
    with pytest.raises(BetahatError, match="Python objects"):
        values_of(path, "x1")


@pytest.fixture
def lake(tmp_path):
    root = tmp_path / "run=1"
    folders = [
        "year=2020/city=S%C3%A3o%20Paulo/code=007/day=2020-02-29",
        "year=2021/city=__HIVE_DEFAULT_PARTITION__/code=7/day=2021-01-01",
    ]
    for number, folder in enumerate(folders):
        write(root / folder / "part.parquet", {"x": [number]})
        for clutter in ("_SUCCESS", ".part.parquet.crc", "part.crc"):
            (root / folder / clutter).write_text("")
    write(root / "_temporary" / "part.parquet", {"x": [9]})
    return root


@pytest.mark.parametrize("scheme", ["", "file://"])
@pytest.mark.parametrize("pattern", ["", "/", "/**/*.parquet", "/year=202*", "/*/*/*/*/*"])
def test_folders_globs_and_urls_with_partitions(lake, scheme, pattern):
    data = f"{scheme}{lake.as_posix()}{pattern}"
    assert as_source(data).columns == ("x", "year", "city", "code", "day")
    assert values_of(data, "x") == [0, 1]
    assert values_of(data, "year") == [2020, 2021]
    assert values_of(data, "city") == ["São Paulo", None]
    assert values_of(data, "code") == ["007", "7"]
    assert values_of(data, "day") == [dt.datetime(2020, 2, 29), dt.datetime(2021, 1, 1)]
    assert kind_of(data, "year") == "number"


def test_ways_to_name_files(tmp_path, monkeypatch):
    paths = [write(tmp_path / name, {"x": [n]}) for n, name in enumerate(["a[1].dta", "b.dta"])]
    monkeypatch.setenv("HOME", str(tmp_path))
    assert values_of("~/a[1].dta", "x") == [0]
    assert values_of(paths[::-1], "x") == [1, 0]
    assert values_of(tmp_path.glob("*.dta"), "x") == [0, 1]
    assert list_files(list_files(tmp_path)) == list_files(paths)


def test_bad_paths(tmp_path):
    write(tmp_path / "sales.parquet")
    write(tmp_path / "sales.dta")
    for data, message in [
        (tmp_path / "sale.parquet", "no file .*Did you mean 'sales.parquet'"),
        (tmp_path / "none" / "a.parquet", "folder .* does not exist"),
        (tmp_path / "*.arrow", "No data files"),
        (tmp_path / "sales.*", "is Stata, but .* is Parquet"),
        (f"{tmp_path.as_uri()}/none.parquet", "no file"),
        (read(tmp_path / "sales.parquet", sep=";"), "sep= is for text"),
        (read(3), "A path is text or a Path"),
    ]:
        with pytest.raises(BetahatError, match=message):
            as_source(data)


@pytest.mark.parametrize("suffix", ["parquet", "feather"])
def test_arrow_formats_do_not_import_pandas(tmp_path, suffix):
    frame = FRAME.assign(c=FRAME.g.astype("category"), b=True, d=dt.date(2020, 1, 1))
    frame.loc[0, ["x", "g", "d"]] = None
    script = """
import sys
from betahat.data.batch import Request
from betahat.sources import as_source
source = as_source(sys.argv[1])
assert list(source.each(Request(source.columns, source.columns), lambda b: b.size)) == [500]
assert "pandas" not in sys.modules
"""
    subprocess.run(
        [sys.executable, "-c", script, write(tmp_path / f"a.{suffix}", frame)], check=True
    )
