"""Every library's columns arrive as the values and the exact labels that they hold."""

import datetime as dt
import random
import subprocess
import sys
import uuid
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.compute as pc
import pytest
from source_helpers import batches, kind_of, labels_of, numbers_of, values_of

from betahat import BetahatError
from betahat.data.batch import Request
from betahat.sources import as_source
from betahat.sources.tables.column import make_batch
from betahat.sources.tables.frames import arrow_frame

BIG = 2**53 + 1
NUMBERS, FLAGS, TEXTS = [1.5, None, -2.0], [True, None, False], ["b", None, "007"]
DAYS = [dt.datetime(2024, 2, 29), None, dt.datetime(1969, 12, 31)]
DATES = [day and day.date() for day in DAYS]
ZONED = pd.Series(DAYS).dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")
DECIMALS = [Decimal("1.50"), None, Decimal("-2")]
GAP = [False, True, False]

COLUMNS = {
    "list": (NUMBERS, "number", NUMBERS),
    "list with NA": ([1.5, pd.NA, -2], "number", NUMBERS),
    "list of Decimal": (DECIMALS, "number", NUMBERS),
    "range": (range(3), "number", [0, 1, 2]),
    "big-endian": (np.array([1.5, np.nan, -2], ">f8"), "number", NUMBERS),
    "one-column matrix": (np.array([[1.5], [np.nan], [-2]]), "number", NUMBERS),
    "masked": (np.ma.array([1, 2, 3], mask=GAP), "number", [1, None, 3]),
    "masked, no mask": (np.ma.array([1, 2, 3]), "number", [1, 2, 3]),
    "pandas Float64": (pd.array(NUMBERS, "Float64"), "number", NUMBERS),
    "pandas UInt8": (pd.array([255, None, 0], "UInt8"), "number", [255, None, 0]),
    "pandas arrow": (pd.array(NUMBERS, "double[pyarrow]"), "number", NUMBERS),
    "pandas sparse": (pd.arrays.SparseArray([1.5, np.nan, -2]), "number", NUMBERS),
    "arrow float16": (
        pa.array(np.array([1.5, 0, -2], "f2"), mask=np.array(GAP)),
        "number",
        NUMBERS,
    ),
    "arrow decimal": (pa.array(DECIMALS), "number", NUMBERS),
    "arrow decimal256": (pa.array(DECIMALS, pa.decimal256(50, 30)), "number", NUMBERS),
    "arrow null": (pa.nulls(3), "number", [None] * 3),
    "arrow runs": (pc.run_end_encode(pa.array(NUMBERS)), "number", NUMBERS),
    "arrow chunks": (pa.chunked_array([[1.5], [], [None, -2.0]]), "number", NUMBERS),
    "polars": (pl.Series(NUMBERS), "number", NUMBERS),
    "polars decimal": (pl.Series(DECIMALS), "number", NUMBERS),
    "polars Int128": (pl.Series([1, None, 3], dtype=pl.Int128), "number", [1, None, 3]),
    "polars null": (pl.Series([None] * 3), "number", [None] * 3),
    "list of bool": (FLAGS, "boolean", FLAGS),
    "pandas boolean": (pd.array(FLAGS, "boolean"), "boolean", FLAGS),
    "arrow bool, offset": (pa.array([False] * 11 + FLAGS)[11:], "boolean", FLAGS),
    "polars bool": (pl.Series(FLAGS), "boolean", FLAGS),
    "list of str": (["b", np.nan, "007"], "text", TEXTS),
    "mixed": ([7, 7.0, "7"], "text", ["7"] * 3),
    "unicode": (np.ma.array(["b", "x", "007"], mask=GAP), "text", TEXTS),
    "bytes": (np.array([b"a", b"b", b"a"]), "text", ["a", "b", "a"]),
    "StringDType": (np.array(TEXTS, np.dtypes.StringDType(na_object=None)), "text", TEXTS),
    "pandas str": (pd.Series(TEXTS), "text", TEXTS),
    "pandas python str": (pd.array(TEXTS, "string[python]"), "text", TEXTS),
    "arrow view": (pa.array(TEXTS, pa.string_view()), "text", TEXTS),
    "arrow binary": (pa.array(TEXTS, pa.large_binary()), "text", TEXTS),
    "arrow uuid": (pa.array([bytes(16)], pa.uuid()), "text", [str(uuid.UUID(int=0))]),
    "polars str": (pl.Series(TEXTS), "text", TEXTS),
    "pandas category": (pd.Categorical(TEXTS), "category", TEXTS),
    "pandas bins": (pd.cut([1, 9], [0, 5, 10]), "category", ["(0, 5]", "(5, 10]"]),
    "pandas category of int": (pd.Categorical([3, None, 1]), "category", [3, None, 1]),
    "arrow dictionary": (pa.array(TEXTS).dictionary_encode("encode"), "category", TEXTS),
    "arrow repeats": (pa.DictionaryArray.from_arrays([0, 1], ["a", "a"]), "category", ["a", "a"]),
    "polars Categorical": (pl.Series(TEXTS, dtype=pl.Categorical), "category", TEXTS),
    "list of date": (DATES, "date", DAYS),
    "list of zoned": (list(ZONED), "date", DAYS),
    "pandas zoned": (ZONED, "date", DAYS),
    "pandas period": (pd.Series(DAYS).dt.to_period("D"), "date", DAYS),
    "arrow date32": (pa.array(DATES), "date", DAYS),
    "arrow date64": (pa.array(DATES, pa.date64()), "date", DAYS),
    "arrow zoned": (pa.array(ZONED), "date", DAYS),
    "polars date": (pl.Series(DATES), "date", DAYS),
}


@pytest.mark.parametrize("case", COLUMNS)
def test_kind_values_and_labels(case):
    column, kind, expected = COLUMNS[case]
    containers = [{"v": column}, iter([{"v": column}]), iter([{"v": column}])]
    if case.startswith("pandas"):
        containers[0] = pd.DataFrame({"v": column})
    assert kind_of(containers[0], "v") == kind
    assert values_of(containers[0], "v") == values_of(containers[1], "v") == expected
    assert labels_of(containers[0], "v") == labels_of(containers[2], "v") == expected
    assert values_of({"v": column[:0]}, "v") == labels_of({"v": column[:0]}, "v") == []


@pytest.mark.parametrize(
    "make",
    [
        list,
        pa.array,
        pl.Series,
        lambda items: pd.array(items, "Int64"),
        lambda items: pa.array(items, pa.decimal128(30, 2)),
        lambda items: [item and Decimal(item) for item in items],
    ],
)
def test_large_integers_stay_apart(make):
    assert labels_of({"id": make([BIG, None, BIG - 1])}, "id") == [BIG, None, BIG - 1]


def test_decimals_that_share_a_float_stay_apart():
    digits = ["0.10000000000000000000000000000001", "0.1", "0.10"]
    for make in (list, pa.array):
        assert labels_of({"v": make([*map(Decimal, digits)])}, "v") == [digits[0], "0.1", "0.1"]


@pytest.mark.parametrize(("digits", "scale"), [(15, 2), (15, 9), (19, 4), (38, 25)])
def test_decimals_are_correctly_rounded(digits, scale):
    draw = random.Random(digits)
    whole = [draw.randrange(1 - 10**digits, 10**digits) for _ in range(500)]
    column = pa.array([Decimal(f"{n}e-{scale}") for n in whole], pa.decimal128(38, scale))
    assert values_of({"v": column[3:]}, "v") == [float(Fraction(n, 10**scale)) for n in whole[3:]]


ORDER = ["low", "unused", "high"]
CATEGORICAL = pd.DataFrame({"v": pd.Categorical(["high", "low"], ORDER)})


@pytest.mark.parametrize(
    "data",
    [
        CATEGORICAL,
        pa.table(CATEGORICAL),
        pl.DataFrame({"v": pl.Series(["high", "low"], dtype=pl.Enum(ORDER))}),
        pa.table({"v": pa.DictionaryArray.from_arrays([2, 0], ORDER, ordered=True)}),
    ],
)
def test_declared_order_is_kept(data):
    labels = batches(data, "v")[0].values["v"]
    assert labels.declared
    assert labels.levels.tolist() == ORDER


def test_accidental_order_is_not_declared():
    for column in (pl.Series(ORDER, dtype=pl.Categorical), pa.array(ORDER).dictionary_encode()):
        assert not batches({"v": column}, "v")[0].values["v"].declared


@pytest.mark.parametrize(
    "make",
    [
        list,
        np.array,
        pl.Series,
        lambda items: pd.Categorical.from_codes(*np.unique(items, return_inverse=True)[::-1]),
        lambda items: [*items[:-1], 7],
        lambda items: pa.chunked_array(
            [pa.array(items[:999]).dictionary_encode(), pa.array(items[999:]).dictionary_encode()]
        ),
    ],
)
def test_long_text_is_coded_alike_in_every_batch(make):
    texts = [f"é\0{row * row // 10**9}" for row in range(300_000)] + ["7"]
    assert values_of({"v": make(texts)}, "v") == texts


@pytest.mark.parametrize(
    ("column", "remedy"),
    [
        (np.array([1j]), "real part"),
        (np.array([1], "m8[s]"), "number of days"),
        ([dt.timedelta(1)], "number of days"),
        (pl.Series([dt.timedelta(1)]), "number of days"),
        (pa.array([[1]]), "column of its own"),
        (np.ones((1, 2)), "column of its own"),
        (["a", [1]], "column of its own"),
        (pa.array([dt.time(1)]), "numbers, dates or text"),
    ],
)
def test_unusable_types_are_refused_only_when_used(column, remedy):
    data = {"odd": column, "x": range(len(column))}
    assert values_of(data, "x")[0] == 0
    with pytest.raises(BetahatError, match=f"'odd' holds .*{remedy}"):
        values_of(data, "odd")


def test_record_batch_conforms_to_the_promised_kinds():
    kinds = as_source(pa.schema({"g": pa.string(), "x": pa.int8()}).empty_table()).kinds(["x", "g"])
    columns = arrow_frame(pa.record_batch({"x": [1.5], "g": [None]})).select(kinds)
    batch = make_batch(columns, 1, Request(("x", "g")), kinds, str)
    assert kinds == {"x": "number", "g": "text"}
    assert (batch.values["x"].tolist(), batch.values["g"].codes.tolist()) == ([1.5], [-1])


def test_names():
    frame = pd.DataFrame([[1, 2, 3, 4]], columns=["twice", "twice", 2020, "income"])
    assert values_of(frame, "2020") == [3]
    with pytest.raises(BetahatError, match="2 columns named 'twice'"):
        values_of(frame, "twice")
    with pytest.raises(BetahatError, match=r"no column 'incme'.*Did you mean 'income'"):
        values_of(frame, "incme")


def test_arrays_as_tables():
    records = np.array([(1, "a"), (2, "b")], [("x", "i4"), ("g", "U1")])
    masked = np.ma.array(records, mask=[(True, False), (False, True)])
    assert values_of(records, "g") == ["a", "b"]
    assert (values_of(masked, "x"), values_of(masked, "g")) == ([None, 2], ["a", None])
    assert values_of(np.array([[1, 2], [3, 4]]), "x2") == [2, 4]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"x": [1, 2, 3], "y": [1, 2]}, "'y' has 2 rows, but 'x' has 3"),
        ({"x": [1], "y": 1}, "'y' is a single int"),
        ({"x": pd.Series([1, 2]), "y": pd.Series([1, 2], [1, 0])}, "different indexes"),
        (np.ones(3), "not a table"),
        (None, "NoneType, which is not a table"),
        ([], "empty list"),
        ([[1, 2]], "Item 0 of the data is a list"),
        (pd.Series([1.0]), "named columns|is a float, not a frame"),
    ],
)
def test_what_is_not_a_table_is_refused(data, message):
    with pytest.raises(BetahatError, match=message):
        values_of(data, "x")


@pytest.mark.parametrize(
    "options", [{"threads": 0}, {"threads": 1.5}, {"threads": True}, {"progress": "yes"}]
)
def test_bad_options_are_refused(options):
    with pytest.raises(BetahatError, match=next(iter(options))):
        as_source({"x": [1]}, **options)


@pytest.mark.parametrize(
    "make", [dict, pl.DataFrame, pa.table, lambda d: pd.DataFrame(d, copy=False)]
)
def test_numbers_are_not_copied(make):
    x = np.arange(2_000_000.0)
    data = make({"x": x})
    parts = batches(data, "x")
    assert len(parts) > 1
    assert all(np.shares_memory(part.values["x"], x) for part in parts)
    assert (numbers_of(data, "x") == x).all()
    assert parts[1].where(5).startswith(f"row {parts[0].size + 5:,} ")
    assert as_source(data).head(Request(("x",)), 3).values["x"].tolist() == [0, 1, 2]


def test_a_small_dict_imports_no_library():
    script = """
import sys
from betahat.data.batch import Request
from betahat.sources import as_source
assert list(as_source({"x": [1], "g": ["a"]}).each(Request(("x", "g")), lambda b: b.size)) == [1]
assert not {"pandas", "pyarrow", "polars", "rich", "numba"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
