"""A stream that is tried again after a refusal gives all its rows, or is refused."""

import gc
import io
import weakref

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from source_helpers import assert_same_fit

import betahat as bh
from betahat.numerics import tuning

RNG = np.random.default_rng(0)
CLEAN = pd.DataFrame({"x": np.arange(60.0), "y": RNG.normal(size=60), "g": list("abc") * 20})
CHUNKS = [CLEAN[:0], *(CLEAN[at : at + 5] for at in range(0, 60, 5))]


class Wrapper:
    def __init__(self):
        self.inner = iter(CHUNKS)

    def __iter__(self):
        return self.inner


STREAMS = {
    "generator": lambda: (chunk for chunk in CHUNKS),
    "list iterator": lambda: iter(CHUNKS),
    "map": lambda: map(pd.DataFrame.copy, CHUNKS),
    "wrapper": Wrapper,
    "read_csv": lambda: pd.read_csv(io.StringIO(CLEAN.to_csv()), chunksize=5),
    "arrow": lambda: pa.table(CLEAN).to_reader(5),
}


@pytest.fixture(params=STREAMS)
def stream(request):
    return STREAMS[request.param]()


def test_refusals_before_the_pass_lose_no_rows(stream):
    for formula, options in [("y ~ xx", {}), ("y ~ x", {"cluster": "gg"}), ("y ~ days(", {})]:
        with pytest.raises(bh.BetahatError):
            bh.ols(formula, stream, **options)
    gc.collect()
    assert_same_fit("y ~ x + g", stream, CLEAN, vcov="HC1")
    with pytest.raises(bh.BetahatError, match="used before"):
        bh.ols("y ~ x", stream)


@pytest.mark.parametrize("formula", ["y ~ log(x)", "g ~ x"])
def test_a_stream_that_was_read_in_part_is_refused(stream, formula, monkeypatch):
    monkeypatch.setattr(tuning, "MOST_BATCH_ROWS", 5)
    with pytest.raises(bh.BetahatError):
        bh.ols(formula, stream, threads=1)
    with pytest.raises(bh.BetahatError, match="first rows are gone"):
        bh.ols("y ~ x", stream)


def test_a_dropped_generator_frees_its_first_frame():
    frames = (CLEAN.copy() for _ in range(2))
    alive = weakref.ref(frames)
    with pytest.raises(bh.BetahatError):
        bh.ols("y ~ xx", frames)
    del frames
    gc.collect()
    assert alive() is None


def test_a_duckdb_relation_is_read_as_often_as_needed():
    connection = duckdb.connect()
    relation = connection.from_df(CLEAN).filter("x > 3")
    with pytest.raises(bh.BetahatError, match="no column 'xx'"):
        bh.ols("y ~ xx", relation)
    assert_same_fit("y ~ x + g", relation, CLEAN[4:], vcov="HC3")
    np.testing.assert_allclose(
        bh.ols("y ~ .", relation).residuals(), bh.ols("y ~ .", CLEAN[4:]).residuals()
    )
    assert connection.sql("SHOW TABLES").fetchall() == []
