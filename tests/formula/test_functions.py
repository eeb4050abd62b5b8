"""Calendar functions, fillna, isna and cut give the columns that pandas does."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import betahat as bh


def sales(rows=400):
    rng = np.random.default_rng(0)
    data = pd.DataFrame(rng.normal(size=(rows, 2)), columns=["y", "z"])
    hours = pd.to_timedelta(rng.integers(0, 30_000, rows), "h")
    data["at"] = (pd.Timestamp("1968-06-01", tz="UTC") + hours).tz_convert("America/New_York")
    data["x"], data["age"] = data.z.where(rng.random(rows) > 0.2), rng.integers(0, 90, rows)
    data["g"] = rng.choice(np.array(["a", "b", None]), rows)
    data.loc[5, "at"] = pd.NaT
    return data


DATA = sales()
CLOCK = DATA["at"].dt
SAME = {
    "month(at)": ("C(v)", CLOCK.month),
    "quarter(at)": ("C(v)", CLOCK.quarter),
    "weekday(at)": ("C(v)", CLOCK.day_of_week),
    "hour(at)": ("C(v)", CLOCK.hour),
    "year(at)": ("v", CLOCK.year),
    "C(month(at), Treatment('Jun'))": ("C(v, Treatment(6))", CLOCK.month),
    "i(quarter(at), z, ref='Q4')": ("i(v, z, ref=4)", CLOCK.quarter),
    "hour(at, zone='Asia/Tokyo')": ("C(v)", CLOCK.tz_convert("Asia/Tokyo").dt.hour),
    "I(weekday(at) in ['Sat', 'Sun'])": ("I(v > 4)", CLOCK.day_of_week),
    "I(month(at) > 6) + sin(hour(at))": (
        "I(v // 24 > 6) + sin(v % 24)",
        CLOCK.month * 24 + CLOCK.hour,
    ),
    "fillna(x, 0) + isna(x)": ("v + I(v == 0)", DATA.x.fillna(0)),
    "fillna(x^2, z)": ("v", (DATA.x**2).fillna(DATA.z)),
    "fillna(g, 'none')": ("v", DATA.g.fillna("none")),
    "I(fillna(g, 'a') == 'a') + isna(g)": ("I(v != 'b') + I(v == 'none')", DATA.g.fillna("none")),
    "factor(isna(at) | age > 50)": ("v", DATA["at"].isna() | (DATA.age > 50)),
    "cut(age, [0, 18, 65, inf])": ("v", pd.cut(DATA.age, [0, 18, 65, np.inf])),
    "cut(age, [5, 18, 65], right=False)": ("v", pd.cut(DATA.age, [5, 18, 65], right=False)),
    "I(cut(x, [-1, 0, 1], labels=['lo', 'hi']) == 'hi')": (
        "I(v > 0)",
        DATA.x.where(DATA.x.abs() < 1),
    ),
    "ln(age + 1)": ("v", np.log(DATA.age + 1)),
}


@pytest.mark.filterwarnings("ignore:.* beyond the bounds of cut")
@pytest.mark.parametrize("terms", SAME)
def test_it_equals_a_column_made_by_pandas_and_predicts_when_saved(terms, tmp_path):
    by_hand, values = SAME[terms]
    want = bh.ols(f"y ~ {by_hand}", DATA.assign(v=values))
    bh.ols(f"y ~ {terms}", iter([DATA[:7], DATA[7:]])).save(tmp_path / "fit.json")
    got = bh.load(tmp_path / "fit.json")
    assert_allclose(got.coef, want.coef, rtol=1e-8)
    assert_allclose(got.predict(DATA), want.fitted(), rtol=1e-8)


@pytest.mark.parametrize("kind", ["parquet", "csv", "text", "polars", "dask"])
def test_dates_are_in_the_columns_zone_from_every_source(kind, tmp_path):
    data = DATA.assign(at=CLOCK.tz_convert("+09:00") if kind in ("csv", "text") else DATA["at"])
    want = bh.ols("y ~ C(h) + C(d)", data.assign(h=data["at"].dt.hour, d=data["at"].dt.day_of_week))
    if kind in ("parquet", "csv"):
        getattr(data, f"to_{kind}")(source := tmp_path / f"data.{kind}", index=False)
    elif kind == "text":
        source = data.assign(at=data["at"].map(pd.Timestamp.isoformat, na_action="ignore"))
    elif kind == "polars":
        source = pytest.importorskip("polars").from_pandas(data)
    else:
        source = pytest.importorskip("dask.dataframe").from_pandas(data, 3)
    assert_allclose(bh.ols("y ~ hour(at) + weekday(at)", source).coef, want.coef, rtol=1e-8)


@pytest.mark.parametrize(
    "terms", ["hour(at) + weekday(at)", "I(at >= '2024-03-10T12:00')", "I(at == '2024-03-11')"]
)
def test_offsets_that_change_within_a_file_give_each_row_its_own_clock(tmp_path, terms):
    hours = pd.date_range("2024-03-07", periods=200, freq="h", tz="America/New_York")
    typed = pd.DataFrame({"at": hours.insert(9, pd.NaT), "y": np.sin(np.arange(201))})
    typed = typed.sample(frac=1, random_state=0)
    typed.to_csv(path := tmp_path / "data.csv", index=False)
    for data in (path, pd.read_csv(path)):
        assert_allclose(bh.ols(f"y ~ {terms}", data).coef, bh.ols(f"y ~ {terms}", typed).coef)


def test_groups_keep_the_clocks_and_the_day_order_of_the_whole(tmp_path):
    hours = pd.date_range("2024-03-01", periods=200, freq="5h", tz="America/New_York")
    typed = pd.DataFrame({"at": hours, "y": np.sin(np.arange(200)), "g": np.arange(200) // 50})
    typed["d"] = hours.tz_localize(None).normalize()
    written = typed.assign(at=hours.astype(str), d=hours.strftime("%d/%m/%Y"))
    for at in range(5):
        written[at * 40 : at * 40 + 40].to_csv(tmp_path / f"{at}.csv", index=False)
    for data, term in (
        (tmp_path, "sin(hour(at)) + I(at < '2024-03-10T12:00')"),
        (written, "days(d)"),
    ):
        with warnings.catch_warnings(action="ignore"):  # the cut-off is aliased in most groups
            got, want = (
                bh.ols_by(f"y ~ {term}", each, by="g", vcov="HC1") for each in (data, typed)
            )
        assert_allclose(got.se, want.se)


def test_one_moment_with_two_offsets_needs_a_zone():
    times = ["2024-01-01T12:00+01:00", "2024-01-01T13:00+02:00", "2024-01-01T15:00+02:00"]
    with pytest.raises(bh.BetahatError, match="zone="):
        bh.ols("y ~ hour(at)", {"at": times, "y": [1, 2, 4]})
    assert bh.ols("y ~ hour(at, zone='UTC')", {"at": times, "y": [1, 2, 4]}).rank == 2


def test_labels_are_right_past_the_first_piece_of_a_batch():
    many = pd.concat([DATA] * 50)
    formula = "y ~ I(cut(age, [0, 40, 99]) == '(0, 40]'):fillna(x, 1) + I(month(at) == 'May')"
    assert_allclose(bh.ols(formula, many).coef, bh.ols(formula, DATA).coef)


def test_levels_read_well():
    fit = bh.ols("y ~ quarter(at) + cut(age, [-inf, 18, 65.5])", DATA)
    levels = [name.partition(")[T.")[2][:-1] for name in fit.coef.index[1:]]
    assert levels == ["Q2", "Q3", "Q4", "(18, 65.5]"]


@pytest.mark.parametrize(
    ("terms", "words"),
    [
        ("month(age)", "needs dates"),
        ("I(weekday(at) >= 5)", "one of 'Mon'"),
        ("I(month(at) == 'June')", "none of 'Jan'"),
        ("hour(at, zone='Nowhere')", "not a time zone"),
        ("fillna(log(x), 0)", "undefined"),
        ("fillna(x, 'none')", "mostly numbers"),
        ("fillna(g, z)", "one label"),
        ("log(cut(age, [0, 9]))", "needs a number"),
    ],
)
def test_refusals(terms, words):
    with pytest.raises(bh.BetahatError, match=words):
        bh.ols(f"y ~ {terms}", DATA)


def test_losing_most_rows_names_the_columns_and_fillna():
    data = DATA[["y", "z"]].assign(
        alley=DATA.g.where(DATA.age < 20), pool=DATA.x.where(DATA.age > 70)
    )
    with pytest.raises(bh.BetahatError, match=r"missing in 'fence', 'alley', 'pool'.*fillna"):
        bh.ols("y ~ .", data.assign(fence=np.nan))
    with pytest.warns(bh.BetahatWarning, match=r"missing in 'pool'.*fillna"):
        bh.ols("y ~ pool", data)
