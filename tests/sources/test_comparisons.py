"""A comparison selects the rows that it selects in pandas, from every kind of source."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from source_helpers import assert_same_fit, batches

import betahat as bh
from betahat.formula.binding import restore
from betahat.numerics import tuning


def to_parquet(frame, folder):
    frame.to_parquet(folder / "a.parquet", row_group_size=3)
    return folder / "a.parquet"


def to_csv(frame, folder):
    frame.to_csv(folder / "a.csv")
    return folder / "a.csv"


SOURCES = {
    "pandas": lambda frame, _: frame,
    "arrow-backed": lambda frame, _: pa.table(frame).to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda frame, _: pl.from_pandas(frame),
    "query": lambda frame, _: pl.from_pandas(frame).lazy(),
    "stream": lambda frame, _: iter([frame[:3], frame[3:]]),
    "dask": lambda frame, _: dd.from_pandas(frame, 2),
    "parquet": to_parquet,
}


@pytest.fixture(params=SOURCES)
def held(request, tmp_path):
    return lambda frame: SOURCES.get(request.param, to_csv)(frame, tmp_path)


def assert_selects(condition, frame, expected, held=lambda frame: frame):
    """With a large offset, any row on the wrong side moves the coefficient."""
    frame = frame.assign(y=100.0 * expected + np.sin(np.arange(len(frame))), flag=1.0 * expected)
    complete = frame.dropna()
    got = bh.ols(f"y ~ I({condition})", held(frame), vcov="HC0")
    np.testing.assert_allclose(got.coef, bh.ols("y ~ flag", complete).coef)


DOSES = pd.DataFrame({"dose": np.float32([0.1, 0.2, 0.3, 0.7, np.nan] * 3)})


@pytest.mark.parametrize(
    "condition",
    ["dose <= 0.2", "0.7 <= dose", "dose == 0.3", "0.1 < dose <= 0.3", "abs(dose) * 10 <= 2"],
)
def test_float32_thresholds(held, condition):
    assert_selects(condition, DOSES, DOSES.eval(condition, engine="python"), held)


def test_narrow_floats_in_lists_categories_and_beside_float64():
    expected = (DOSES.dose == 0.1) | (DOSES.dose == 0.3)
    for dtype in ("float16", "float32", "Float32", "category"):
        assert_selects("dose in [0.1, 0.3]", DOSES.astype(dtype), expected)
    wide = DOSES.assign(limit=0.2)
    assert_selects("dose <= limit", wide, wide.dose <= wide.limit)


@pytest.mark.parametrize("zone", ["Europe/Berlin", "America/Los_Angeles", "UTC"])
@pytest.mark.parametrize(
    "limit", ["2024-02-01", "2024-07-01T06:00", "2024-02-01T00:00Z", "2024-02-01T00:00+05:30"]
)
@pytest.mark.parametrize("held", [*SOURCES, "csv"], indirect=True)
def test_a_cut_off_is_in_the_columns_zone(held, zone, limit):
    hours = pd.date_range(limit[:10], periods=40, freq="h", tz=zone) - pd.Timedelta(hours=24)
    frame = pd.DataFrame({"t": pd.Series(hours).mask(hours == hours[1])})
    assert_selects(f"t >= '{limit}'", frame, frame.t >= limit, held)


@pytest.mark.parametrize("dtype", [object, str])
def test_zoned_objects_and_text(dtype):
    times = pd.Series(pd.date_range("2024-01-29", periods=8, tz="Europe/Berlin"))
    frame = pd.DataFrame({"t": times.astype(dtype)})
    assert_selects("'1 Feb 2024' <= t", frame, times >= "2024-02-01")
    assert_selects("t == '2024-02-01'", frame, times == "2024-02-01")


def test_a_cut_off_that_could_be_two_moments_is_refused():
    times = pd.date_range("2024-10-26", periods=72, freq="h", tz="Europe/Berlin")
    frame = pd.DataFrame({"t": times, "y": np.arange(72)})
    with pytest.raises(bh.BetahatError, match="more than one moment"):
        bh.ols("y ~ I(t > '2024-10-27T02:30')", frame)
    parts = [frame[:9], frame[9:].assign(t=times[9:].tz_convert("Asia/Tokyo"))]
    with pytest.raises(bh.BetahatError, match="Asia/Tokyo"):
        bh.ols("y ~ I(t > '2024-10-27')", parts)
    assert_same_fit("y ~ I(t > '2024-10-27T02:30+01:00')", parts, frame)


LABELS = pd.DataFrame(
    {
        "text": ["1", "yes", "no"] * 3,
        "named": pd.Categorical(["no", "yes", "yes"] * 3),
        "coded": pd.Categorical([1, 2, 2] * 3),
        "x": np.arange(9.0),
    }
)


@pytest.mark.parametrize(
    "condition",
    ["text == 1", "1.5 != named", "named in ['no', 1]", "text == x", "named == 1 | x > 6"],
)
def test_text_compared_with_a_number_is_refused(held, condition):
    with pytest.raises(bh.BetahatError, match=r"(text|named) is text and .* is a number"):
        bh.ols(f"x ~ I({condition})", held(LABELS))


def test_categories_of_numbers_are_compared_with_numbers():
    assert_selects("coded == 2", LABELS, LABELS.coded == 2)
    assert_selects("text == '1'", LABELS, LABELS.text == "1")
    with pytest.raises(bh.BetahatError, match="coded is a number"):
        bh.ols("x ~ I(coded == 'two')", LABELS)


@pytest.mark.parametrize("compiled_cells", [0, 10**12])
@pytest.mark.parametrize("order", ["C", "F"])
def test_any_true_byte_counts_as_one(monkeypatch, compiled_cells, order):
    monkeypatch.setattr(tuning, "COMPILED_CELLS", compiled_cells)
    rng = np.random.default_rng(0)
    stored = np.asarray(rng.choice(np.uint8([0, 0, 0, 1, 2, 128, 255]), (1003, 5)), order=order)
    X, y = stored.view(bool), rng.normal(size=1003)
    for gaps in (0, 7):
        y[:gaps] = np.nan
        got, want = (bh.ols(X=each, y=y, vcov="HC1") for each in (X, 1.0 * (stored > 0)))
        np.testing.assert_allclose([got.coef, got.se], [want.coef, want.se], rtol=1e-10)
    named = {"y": y, "a": X[:, 0], "b": X[:, 1]}
    assert_same_fit("y ~ C(a) + I(a == b)", named, named | {"a": stored[:, 0] > 0})


@pytest.mark.parametrize("term", ["I(dose <= 0.2)", "C(t >= '2024-02-01')"])
def test_a_model_of_the_first_edition_keeps_its_thresholds(term):
    times = pd.date_range("2024-01-29", periods=15, tz="Europe/Berlin")
    frame = DOSES.assign(t=times, y=np.arange(15.0) ** 2).dropna()
    plain = frame.assign(dose=frame.dose.astype(float), t=frame.t.dt.tz_convert(None))
    design = restore(bh.ols(f"y ~ {term}", plain).model.design.to_dict() | {"edition": 1})
    request = design.request
    blocks = [design.encode(batches(data, *request.values)[0]) for data in (frame, plain)]
    columns = [b.factors[0].codes if b.factors else b.strips[0].high for b in blocks]
    np.testing.assert_array_equal(*columns)
