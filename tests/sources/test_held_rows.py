"""A fit of several passes reads a small file or table once, and keeps none of it afterwards."""

import gc
import weakref

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from text_reading import shrink_chunks

import betahat as bh
from betahat.data.batch import Request
from betahat.formula.design import FormulaDesign
from betahat.numerics import tuning
from betahat.sources import as_source
from betahat.sources.files.source import FileSource


@pytest.fixture(params=["csv", "csv.gz", "parquet"])
def path(request, tmp_path, monkeypatch):
    shrink_chunks(monkeypatch, compiled=False)
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(500, 2)), columns=["x", "y"])
    path = tmp_path / f"rows.{request.param}"
    (frame.to_parquet if request.param == "parquet" else frame.to_csv)(path, index=False)
    return path


def test_holding_saves_a_reading_and_changes_no_bit(path, monkeypatch):
    readings, pieces = [], FileSource.pieces
    monkeypatch.setattr(FileSource, "pieces", lambda *args: readings.append(1) or pieces(*args))
    held = bh.ols("y ~ x", path, vcov="HC3")
    assert len(readings) == 1
    monkeypatch.setattr(tuning, "HELD_FILE_CELLS", 700)
    assert bh.ols("y ~ x", path, vcov="HC3").se.equals(held.se)
    assert len(readings) == 3


def test_held_rows_know_their_place_until_they_are_let_go(path):
    source, request = as_source(path).find(["x"]), Request(("x",))
    with source.holding(request):
        first, second = (list(source.each(request, lambda batch: batch)) for _ in range(2))
    assert second[-1].values["x"] is first[-1].values["x"]
    assert [batch.where(3) for batch in second] == [batch.where(3) for batch in first]
    column = weakref.ref(second[-1].values["x"])
    del first, second
    gc.collect()
    assert column() is None


@pytest.mark.parametrize("writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_held_rows_of_an_uncompressed_file_keep_no_other_column(tmp_path, writer):
    values = np.random.default_rng(0).normal(size=(40, 20_000))
    labels = pa.array(["a", "b"] * 10_000).dictionary_encode()
    table = pa.table({f"x{at}": column for at, column in enumerate(values)} | {"g": labels})
    with writer(path := str(tmp_path / "wide.arrow"), table.schema) as file:
        file.write_table(table)
    source, request = as_source(path).find(["x3", "g"]), Request(("x3", "g"))
    before = pa.total_allocated_bytes()
    with source.holding(request):
        batches = list(source.each(request, lambda batch: batch))
        assert pa.total_allocated_bytes() - before < 3 * values[3].nbytes
    assert np.array_equal(np.concatenate([each.values["x3"] for each in batches]), values[3])


def test_batches_that_each_copy_a_long_list_of_categories_are_not_held(tmp_path, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_BATCH_ROWS", 128)
    monkeypatch.setattr(tuning, "HELD_FILE_CELLS", 10_000)
    frame = pd.DataFrame({"firm": pd.Categorical([f"firm {at}" for at in range(2_000)])})
    frame.to_feather(path := tmp_path / "firms.feather")
    source, request = as_source(path).find(["firm"]), Request(labels=("firm",))
    with source.holding(request):
        levels = list(source.each(request, lambda batch: weakref.ref(batch.labels["firm"].levels)))
        gc.collect()
        assert len(levels) > 10
        assert not any(each() is not None for each in levels)


def test_a_small_table_is_encoded_once_for_all_the_passes_of_a_fit(monkeypatch):
    rng = np.random.default_rng(0)
    table = {"x": rng.uniform(1, 2, 60), "y": rng.normal(size=60), "g": np.array([*"abc"] * 20)}
    encodings, encode = [], FormulaDesign.encode
    monkeypatch.setattr(FormulaDesign, "encode", lambda *args: encodings.append(1) or encode(*args))
    fit = bh.ols("y ~ log(x) + g", table, vcov="HC3")
    assert len(encodings) == 1
    assert fit.with_vcov("HC3").se.equals(fit.se)
    table["g"][:] = table["g"][::-1].copy()
    with pytest.raises(bh.BetahatError, match="'g' has other values"):
        fit.with_vcov("HC1")
